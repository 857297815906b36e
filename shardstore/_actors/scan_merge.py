"""Merges the shards' pages of a scan into one order."""

from bisect import bisect_left

from shardstore._actors.engine import Entries, KeyRange


class ShardRun:
    """One shard's side of a scan: entries not yet yielded, in ascending order, and the range not yet read."""

    def __init__(self, shard: int, wanted: KeyRange) -> None:
        self.shard = shard
        self.rest: KeyRange | None = wanted
        self.keys: list[str] = []
        self.values: list[object] = []
        self.frontier = ""
        self._wanted = wanted

    def fill(self, keys: list[str], values: list[object], resume: str | None) -> None:
        wanted = self._wanted
        self.keys, self.values = (keys[::-1], values[::-1]) if wanted.reverse else (keys, values)
        if resume is None:
            self.rest = None
        else:
            self.frontier = resume
            self.rest = wanted._replace(stop=resume) if wanted.reverse else wanted._replace(start=resume)

    def take(self, frontier: str | None) -> Entries:
        keys, values, reverse = self.keys, self.values, self._wanted.reverse
        cut = (0 if reverse else len(keys)) if frontier is None else bisect_left(keys, frontier)
        below, above = (keys[:cut], values[:cut]), (keys[cut:], values[cut:])
        self.keys, self.values = below if reverse else above
        return above if reverse else below


def merge_ready(runs: list[ShardRun], reverse: bool) -> Entries:
    """Take the entries that no shard's unread keys can come before."""
    frontiers = [run.frontier for run in runs if run.rest is not None]
    frontier = (max if reverse else min)(frontiers, default=None)
    taken = [entries for run in runs if (entries := run.take(frontier))[0]]
    if len(taken) == 1:
        keys, values = taken[0]
        return (keys[::-1], values[::-1]) if reverse else (keys, values)
    merged: dict[str, object] = {}
    for keys, values in taken:
        merged.update(zip(keys, values, strict=True))
    keys = sorted(merged, reverse=reverse)
    return keys, [merged[key] for key in keys]
