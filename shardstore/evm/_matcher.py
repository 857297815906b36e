"""Applies filters to a chain's logs, and keeps the children of their factories. It does no I/O."""

from collections.abc import Container, Iterable, Sequence

from shardstore.evm._filter import Factory, Filter, Topics
from shardstore.evm._log import Log


def has_topics(topics: Sequence[str], wanted: Sequence[Container[str] | None]) -> bool:
    if len(wanted) == 1 and wanted[0] is not None:
        return bool(topics) and topics[0] in wanted[0]
    if len(topics) < len(wanted):
        return False
    return not wanted or all(
        some is None or topic in some for topic, some in zip(topics, wanted, strict=False)
    )


def creations(factory: Factory) -> Filter:
    """The factory's own logs that a source gives."""
    return Filter(factory.address, factory.event)


def children_in(factory: Factory, logs: Iterable[Log]) -> list[str]:
    """The contracts that these logs create, in order."""
    children: list[str] = []
    for created in factory.event.decode([log for log in logs if log.address in factory.address]):
        named = created.args[factory.field]
        children += [named] if isinstance(named, str) else named
    return children


class Children:
    """One factory's children. `born` has the block that first named each, and is in that order."""

    def __init__(self) -> None:
        self.born: dict[str, int] = {}

    def add(self, number: int, addresses: Iterable[str]) -> None:
        for address in addresses:
            self.born.setdefault(address, number)

    def drop_from(self, number: int) -> None:
        while self.born and next(reversed(self.born.values())) >= number:
            self.born.popitem()


class Matcher:
    """Give `select` each block in chain order. Without factories it keeps nothing, and any order will do."""

    def __init__(self, filters: Iterable[Filter]) -> None:
        self.children: dict[Factory, Children] = {}
        self._rules: list[tuple[Container[str] | None, list[frozenset[str] | None]]] = []
        for one in filters:
            if not isinstance(one.address, Factory):
                self._add_rule(one.address and frozenset(one.address), one.topics)
                continue
            if one.address not in self.children:
                self.children[one.address] = Children()
                self._add_rule(frozenset(one.address.address), creations(one.address).topics)
            self._add_rule(self.children[one.address].born, one.topics)

    def _add_rule(self, addresses: Container[str] | None, topics: Topics) -> None:
        self._rules.append((addresses, [None if some is None else frozenset(some) for some in topics]))

    def select(self, number: int, logs: Sequence[Log]) -> list[Log]:
        """The block's logs that match any filter. A number that comes again orphans the blocks from it on."""
        for factory, children in self.children.items():
            children.drop_from(number)
            children.add(number, children_in(factory, logs))
        return [log for log in logs if self._matches(log)]

    def _matches(self, log: Log) -> bool:
        for addresses, topics in self._rules:
            if (addresses is None or log.address in addresses) and has_topics(log.topics, topics):
                return True
        return False
