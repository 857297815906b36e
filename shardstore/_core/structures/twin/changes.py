"""The change log: what one step did to one store. It is the source of deltas, and the undo record too."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from itertools import repeat
from typing import Any

from shardstore._core.presenting import Presenter, presented
from shardstore._core.structures.hooks import ELSEWHERE, Counts, ordinal_to_read
from shardstore._core.structures.twin.batch import Batch
from shardstore._model.values.limits import ORDINAL_MAX
from shardstore._model.values.policies import DELETE, DELETE_PREFIX, SET_IF_NOT_EXISTS

Columns = tuple[list[int], list[str], list[Any], list[Any]]


class Changes:
    """Change n took `keys[n]` from `olds[n]` to `news[n]`, at `ordinals[n]`.

    The first `dropped` of them closed windows. `growth` is in bytes.
    """

    def __init__(self, ordinals: list[int], keys: list[str], olds: list[Any], news: list[Any], /) -> None:
        self._ordinals, self._keys, self._olds, self._news = ordinals, keys, olds, news
        self._places: dict[str, list[int]] | None = None
        self._counts: list[Counts] = []
        self.dropped = 0
        self.growth = 0

    def __len__(self) -> int:
        return len(self._keys)

    def merged(self) -> Changes:
        """Itself. The changes of remote shards have this method too, and do more in it."""
        return self

    def columns(self) -> Columns:
        """The caller must not change them."""
        return self._ordinals, self._keys, self._olds, self._news

    def removed(self) -> list[str]:
        """The key of each change that deleted one."""
        return [key for key, new in zip(self._keys, self._news, strict=True) if new is None]

    def counts(self) -> list[Counts]:
        """Each shard's growth, if these changes were made or restored by `ShardMaps`."""
        return self._counts

    def set_counts(self, counts: list[Counts]) -> None:
        """Only for the twin's `ShardMaps`."""
        self._counts = counts
        self.growth = sum([own.bytes for own in counts])

    def value_at(self, ordinal: Any, key: object) -> Any:
        """The key's value once all changes up to `ordinal` are made, or `ELSEWHERE` if it has none."""
        if type(ordinal) is not int or not 0 <= ordinal <= ORDINAL_MAX:
            ordinal = ordinal_to_read(ordinal)
        places = self._places_of(key)
        if places is None:
            return ELSEWHERE
        made = bisect_right(places, ordinal, key=self._ordinals.__getitem__)
        return self._news[places[made - 1]] if made else self._olds[places[0]]

    @staticmethod
    def value_before(steps: list[Changes], key: object) -> Any:
        """The key's value before all of `steps`, or `ELSEWHERE` if none of them changed it."""
        for step in steps:
            if (places := step._places_of(key)) is not None:
                return step._olds[places[0]]
        return ELSEWHERE

    def deltas(self, kind: type[Any], present: Presenter | None, start: int, stop: int) -> list[Any]:
        """A run of the changes, as named tuples of the given kind."""
        ordinals, keys, olds, news = (column[start:stop] for column in self.columns())
        operations = [
            "create" if old is None else "delete" if new is None else "update"
            for old, new in zip(olds, news, strict=True)
        ]
        fields = zip(
            operations, ordinals, keys, presented(present, olds), presented(present, news), strict=True
        )
        return list(map(tuple.__new__, repeat(kind), fields))  # no Python frame runs for a delta

    def picked(self, places: Iterable[int]) -> Changes:
        listed = list(places)
        ordinals, keys, olds, news = ([column[at] for at in listed] for column in self.columns())
        return Changes(ordinals, keys, olds, news)  # type: ignore[arg-type]

    def with_segment(self, index: int, names: frozenset[str]) -> Changes:
        """Those whose key has one of `names` as its segment at `index`."""
        if index == 0:
            return self.picked([at for at, key in enumerate(self._keys) if key.partition(":")[0] in names])
        return self.picked(
            at
            for at, segments in enumerate(map(str.split, self._keys, repeat(":")))
            if -len(segments) <= index < len(segments) and segments[index] in names
        )

    @staticmethod
    def inverse(steps: list[Changes]) -> Changes:
        """What takes back each of `steps` in turn."""
        inverse = Changes([], [], [], [])
        for step in steps:
            inverse._ordinals += step._ordinals[::-1]
            inverse._keys += step._keys[::-1]
            inverse._olds += step._news[::-1]
            inverse._news += step._olds[::-1]
        return inverse

    def by_write(self, batch: Batch) -> tuple[list[Any], list[Any], list[tuple[int, int, int]]]:
        """The old and the new value of each write of the batch that made these changes, and its sweeps.

        Both values are `None` for a write that made no change of its own. A sweep is the number of a
        `delete_prefix` that removed something, and the range of the changes that it made.
        """
        olds: list[Any] = []
        news: list[Any] = []
        sweeps = []
        at = self.dropped
        for ordinal, verb, keys, _ in batch.calls(0):
            for key in keys:
                first = at
                while at < len(self._keys) and self._is_made_by(at, ordinal, verb, key):
                    at += 1
                    if verb != DELETE_PREFIX:
                        break
                is_own = at > first and verb != DELETE_PREFIX
                if at > first and not is_own:
                    sweeps.append((len(olds), first, at))
                olds.append(self._olds[first] if is_own else None)
                news.append(self._news[first] if is_own else None)
        return olds, news, sweeps

    def _is_made_by(self, at: int, ordinal: int, verb: int, key: str) -> bool:
        """If this write could have made the next change, no later write could have made it instead."""
        if self._ordinals[at] != ordinal:
            return False
        if verb == DELETE_PREFIX:
            return self._news[at] is None and self._keys[at].startswith(key)
        if verb == DELETE:
            return self._news[at] is None and self._keys[at] == key
        return verb != SET_IF_NOT_EXISTS or (self._olds[at] is None and self._keys[at] == key)

    def _places_of(self, key: object) -> list[int] | None:
        if self._places is None:
            self._places = {}
            for at, own in enumerate(self._keys):
                self._places.setdefault(own, []).append(at)
        return self._places.get(key) if type(key) is str else None
