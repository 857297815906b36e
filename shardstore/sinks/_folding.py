"""Folds a run of events into the net change to each key of a store. No I/O."""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress, repeat
from operator import is_, itemgetter
from typing import Any, NamedTuple

from shardstore import Commit, Delta, Store, Undo
from shardstore.sinks._windows import is_closed

Reader = Callable[[list[Any]], list[Any]]


class KeyChanges(NamedTuple):
    """Of one store. `created` and `deleted` compare the start of the run with its end.

    `values` may be in their stored form. `read` makes some of them fit to use, just before they are.
    """

    values: dict[str, Any]
    created: set[str]
    deleted: list[str]
    gone: list[str]  # the deleted ones, and those that came and went
    writes: int
    read: Reader = list


class Folds:
    """One run of events. A store is folded once, however many tables it fills."""

    def __init__(self, events: Sequence[Commit | Undo]) -> None:
        self.events = events
        self._known: dict[tuple[str, bool], KeyChanges] = {}

    def of(self, store: Store[Any], keep_closed: bool = False) -> KeyChanges:
        """With `keep_closed`, a key that its window drops counts as still there."""
        if (store.name, keep_closed) not in self._known:
            self._known[store.name, keep_closed] = self._folded(store, keep_closed)
        return self._known[store.name, keep_closed]

    def _folded(self, store: Store[Any], keep_closed: bool) -> KeyChanges:
        if keep_closed:
            deltas = [delta for event in self.events for delta in _without_drops(store, event)]
            return _net(*(list(map(itemgetter(at), deltas)) for at in (2, 3, 4)))
        keys, olds, news, read = Commit._stored(self.events, store.name)
        return _net(keys, olds, news)._replace(read=read)


def _net(keys: list[str], olds: list[Any], news: list[Any]) -> KeyChanges:
    values = dict(zip(keys, news, strict=True))
    created, deleted, gone = set(compress(keys, map(is_, olds, repeat(None)))), [], []
    if any(map(is_, news, repeat(None))):
        # A key may have been deleted before it was created, so only its first change tells.
        firsts = dict(zip(reversed(keys), reversed(olds), strict=True))
        gone = [key for key, value in values.items() if value is None]
        deleted = [key for key in gone if firsts[key] is not None]
        created = {key for key in created if firsts[key] is None and values[key] is not None}
        for key in gone:
            del values[key]
    return KeyChanges(values, created, deleted, gone, len(keys))


def _without_drops(store: Store[Any], event: Commit | Undo) -> Iterable[Delta[Any]]:
    deltas = event.deltas(store.name)
    if isinstance(event, Undo):
        # A key that comes back may have a row, or none if it closed before the store kept closed keys.
        return (one._replace(old_value=one.new_value) if one.operation == "create" else one for one in deltas)
    # No handler can touch a closed period of such a store, so any delete there is a drop.
    windows, clock = store.windows, event.clock
    return (one for one in deltas if one.operation != "delete" or not is_closed(one.key, windows, clock))
