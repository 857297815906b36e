"""What the pipeline's package asks of this one. It fits that package's protocol `EvmSide`."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardstore.errors import InputError
from shardstore.evm._event import Event
from shardstore.evm._filter import Factory, Filter
from shardstore.evm._follow import follow
from shardstore.evm._read_logs import read_logs
from shardstore.evm._source import Source


def is_source(source: object) -> bool:
    return isinstance(source, Source)


def by_options(locations: Sequence[str], history: Any, **options: Any) -> Any:
    urls = [location for location in locations if "://" in location]
    if len(urls) == len(locations):
        return follow(urls, history=history, **options)
    if urls:
        raise InputError("a URL cannot be combined with files. Run the files first, then the URL.")
    address = options.pop("address", None)
    if options.get("confirmations") == 0:
        del options["confirmations"]
    if options:
        verb = "is" if len(options) == 1 else "are"
        raise InputError(f"{' and '.join(options)} {verb} for a URL. Files are read whole.")
    addresses = [address] if isinstance(address, str) else address or [None]
    if len(addresses) > 1:
        raise InputError("for files, the address fills in for a missing column. Give one at most.")
    return read_logs(*locations, address=addresses[0])


def check_node(urls: Any, options: Mapping[str, Any]) -> None:
    follow(urls, **options)


def filters_of(address: Any, topics: Any) -> object:
    return (Filter(address, topics=topics),)


def plain_form(value: object) -> object:
    if isinstance(value, Event):
        return value._declaration.written()
    if isinstance(value, Factory):
        return value.address, value.event, value.field
    if isinstance(value, Filter):
        return value.address, value.topics
    if isinstance(value, Source):
        return frozenset(value.filters), value.first_block
    return None
