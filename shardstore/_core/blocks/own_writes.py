"""What a key would hold if the writes buffered so far were applied."""

from bisect import bisect_left
from typing import NamedTuple

from shardstore._core.structures import Batch
from shardstore._core.structures.hooks import located
from shardstore._model.values.policies import DELETE_PREFIX
from shardstore.errors import LimitError


class _Folded(NamedTuple):
    """A key's value after the batch's first `calls` calls, the last of which to touch it had `ordinal`."""

    value: object
    calls: int
    ordinal: int


class OwnWrites:
    """Goes on from the last answer for a key, so reading after every write stays linear."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._ordinals: list[int] = []
        self._writes: list[tuple[int, object]] = []
        self._calls_by_key: dict[str, list[int]] = {}
        self._calls_by_prefix: dict[str, list[int]] = {}
        self._prefix_lengths: set[int] = set()
        self._folded: dict[str, _Folded] = {}

    def value(self, key: str, before: object) -> object:
        self._catch_up()
        folded = self._folded.get(key)
        calls = self._calls_touching(key, 0 if folded is None else folded.calls)
        if not calls:
            return before if folded is None else folded.value
        value = before
        if folded is not None:
            if self._ordinals[calls[0]] >= folded.ordinal:
                value = folded.value
            else:
                calls = self._calls_touching(key, 0)
        try:
            for call in calls:
                verb, operand = self._writes[call]
                value = self._batch.schema.updated(verb, value, operand)
        except LimitError as error:
            raise located(self._batch, error, key) from None
        self._folded[key] = _Folded(value, len(self._writes), self._ordinals[calls[-1]])
        return value

    def _catch_up(self) -> None:
        known = len(self._writes)
        for call, (ordinal, verb, keys, operand) in enumerate(self._batch.calls(known), known):
            self._ordinals.append(ordinal)
            self._writes.append((verb, operand))
            index = self._calls_by_key
            if verb == DELETE_PREFIX:
                index = self._calls_by_prefix
                self._prefix_lengths.update(map(len, keys))
            for key in keys:
                index.setdefault(key, []).append(call)

    def _calls_touching(self, key: str, first: int) -> list[int]:
        """In the order that they apply."""
        calls = _from(self._calls_by_key.get(key), first)
        for length in self._prefix_lengths:
            if length <= len(key):
                calls.extend(_from(self._calls_by_prefix.get(key[:length]), first))
        if len(calls) > 1:
            calls.sort()
            calls.sort(key=self._ordinals.__getitem__)
        return calls


def _from(calls: list[int] | None, first: int) -> list[int]:
    return [] if calls is None else calls[bisect_left(calls, first) :]
