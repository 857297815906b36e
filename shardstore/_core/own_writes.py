"""What a key would hold if the writes buffered so far were applied."""

from bisect import bisect_left

from shardstore._core.buffer import WriteBuffer
from shardstore._core.policies import updated
from shardstore._core.schema import DELETE_PREFIX
from shardstore.errors import LimitError


class _Folded:
    """A key's value after the buffer's first `calls` calls, the last of which to touch it had `ordinal`."""

    def __init__(self, value: object, calls: int, ordinal: int) -> None:
        self.value = value
        self.calls = calls
        self.ordinal = ordinal


class OwnWrites:
    """Goes on from the last answer for a key, so reading after every write stays linear."""

    def __init__(self, buffer: WriteBuffer) -> None:
        self._buffer = buffer
        self._calls = buffer.calls
        self._indexed = 0
        self._indexed_keys = 0
        self._calls_by_key: dict[str, list[int]] = {}
        self._calls_by_prefix: dict[str, list[int]] = {}
        self._prefix_lengths: set[int] = set()
        self._folded: dict[str, _Folded] = {}

    def value(self, key: str, before: object) -> object:
        buffer, made = self._buffer, self._calls
        self._catch_up()
        folded = self._folded.get(key)
        calls = self._calls_touching(key, 0 if folded is None else folded.calls)
        if not calls:
            return before if folded is None else folded.value
        value = before
        if folded is not None:
            if made.ordinals[calls[0]] >= folded.ordinal:
                value = folded.value
            else:
                calls = self._calls_touching(key, 0)
        try:
            for call in calls:
                value = updated(buffer.schema.kind, made.verbs[call], value, made.operands[call])
        except LimitError as error:
            raise buffer.located(error, key) from None
        self._folded[key] = _Folded(value, self._indexed, made.ordinals[calls[-1]])
        return value

    def _catch_up(self) -> None:
        calls = self._calls
        for call in range(self._indexed, len(calls.verbs)):
            is_prefix = calls.verbs[call] == DELETE_PREFIX
            index = self._calls_by_prefix if is_prefix else self._calls_by_key
            for _ in range(calls.counts[call]):
                key = calls.keys[self._indexed_keys]
                self._indexed_keys += 1
                index.setdefault(key, []).append(call)
                if is_prefix:
                    self._prefix_lengths.add(len(key))
        self._indexed = len(calls.verbs)

    def _calls_touching(self, key: str, first: int) -> list[int]:
        """In rule order."""
        calls = _from(self._calls_by_key.get(key), first)
        for length in self._prefix_lengths:
            if length <= len(key):
                calls.extend(_from(self._calls_by_prefix.get(key[:length]), first))
        if len(calls) > 1:
            calls.sort()
            calls.sort(key=self._calls.ordinals.__getitem__)
        return calls


def _from(calls: list[int] | None, first: int) -> list[int]:
    return [] if calls is None else calls[bisect_left(calls, first) :]
