"""Folds a run of events into the net change to each key of a store. No I/O."""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from shardstore import Commit, Delta, Store, Undo
from shardstore.sinks._windows import is_closed


class KeyChanges(NamedTuple):
    """Of one store. `created` and `deleted` compare the start of the run with its end."""

    values: dict[str, Any]
    created: set[str]
    deleted: list[str]
    gone: list[str]  # the deleted ones, and those that came and went
    writes: int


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
        keys: list[str] = []
        olds: list[Any] = []
        news: list[Any] = []
        for event in self.events:
            _, own_keys, own_olds, own_news = event.deltas(store.name)._as_stored()
            keys += own_keys
            olds += own_olds
            news += own_news
        changes = _net(keys, olds, news)
        # Only now, since most values were replaced within the run.
        return changes._replace(values=self.events[0].deltas(store.name)._readable(changes.values))


def _net(keys: list[str], olds: list[Any], news: list[Any]) -> KeyChanges:
    values = dict(zip(keys, news, strict=True))
    firsts = dict(zip(reversed(keys), reversed(olds), strict=True))
    absent = {key for key, old in firsts.items() if old is None}
    gone = [key for key, value in values.items() if value is None]
    deleted = [key for key in gone if key not in absent]
    for key in gone:
        del values[key]
    absent.difference_update(gone)
    return KeyChanges(values, absent, deleted, gone, len(keys))


def _without_drops(store: Store[Any], event: Commit | Undo) -> Iterable[Delta[Any]]:
    """No handler can touch a closed period of such a store, so any delta there is a drop or its undoing."""
    for clock, share in event._by_block() if isinstance(event, Undo) else [(event.clock, event)]:
        for delta in share.deltas(store.name):
            if delta.ordinal or delta.operation == "update" or not is_closed(delta.key, store.windows, clock):
                yield delta
            elif delta.operation == "create":  # its row is missing if it closed before the store kept any
                yield delta._replace(old_value=delta.new_value)
