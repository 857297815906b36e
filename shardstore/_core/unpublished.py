"""What one store's keys held before the steps that are applied but not yet published."""

from shardstore._core.changes import Changes


class Unpublished:
    """One dict for each step, so that publishing some steps leaves the work done for the others."""

    def __init__(self) -> None:
        self.next_seq = 0
        self._seqs: list[int] = []
        self._olds: list[dict[str, object]] = []

    def add(self, seq: int, changes: Changes) -> None:
        olds: dict[str, object] = {}
        changes.note_first_olds(olds, [])
        self._seqs.append(seq)
        self._olds.append(olds)
        self.next_seq = seq + 1

    def publish(self, published: int) -> None:
        while self._seqs and self._seqs[0] <= published:
            self._seqs.pop(0)
            self._olds.pop(0)

    def get(self, key: str, live: dict[str, object]) -> object:
        for olds in self._olds:
            if key in olds:
                return olds[key]
        return live.get(key)
