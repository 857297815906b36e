"""What this package needs of `evm`, which is built on it, and so is named and not imported."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, cast


class EvmSide(Protocol):
    def is_source(self, source: object) -> bool:
        """Whether it is an `evm.Source`."""

    def by_options(self, locations: Sequence[str], history: Any, **options: Any) -> Any:
        """The source of a pipeline that declares none."""

    def check_node(self, urls: object, options: Mapping[str, Any]) -> None:
        """Raises `InputError` unless they name a node, and say how to use it."""

    def filters_of(self, address: Any, topics: Any) -> object:
        """As an `evm.Source` would hold them."""

    def plain_form(self, value: object) -> object:
        """What one of `evm`'s objects means, for a fingerprint. `None` if it counts by name."""


def evm_side() -> EvmSide:
    return cast(EvmSide, importlib.import_module("shardstore.evm._for_pipelines"))
