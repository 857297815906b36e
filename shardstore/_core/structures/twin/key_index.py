"""An ordered set of keys, in leaves that are sorted only when split or ranged over."""

from bisect import bisect_left, bisect_right, insort

from shardstore._core.shards.ranges import prefix_end

_LEAF_KEYS_MAX = 512
_INSERTS_CHEAPER_THAN_SORT = 24


class _Leaf:
    """The first `ordered` keys are sorted; later ones are as they came."""

    def __init__(self, keys: list[str]) -> None:
        self.keys = keys
        self.ordered = len(keys)

    def in_order(self) -> list[str]:
        keys = self.keys
        loose = len(keys) - self.ordered
        if loose > _INSERTS_CHEAPER_THAN_SORT:
            keys.sort()
        elif loose:
            for key in [keys.pop() for _ in range(loose)]:
                insort(keys, key)
        self.ordered = len(keys)
        return keys


class KeyIndex:
    """Leaf n holds the keys from `bounds[n - 1]` up to, but without, `bounds[n]`."""

    def __init__(self) -> None:
        self.leaves: list[_Leaf] = [_Leaf([])]
        self.bounds: list[str] = []

    def add(self, key: str) -> None:
        """`key` must be absent."""
        at = bisect_right(self.bounds, key)
        leaf = self.leaves[at]
        leaf.keys.append(key)
        if len(leaf.keys) > _LEAF_KEYS_MAX:
            keys = leaf.in_order()
            half = len(keys) // 2
            self.leaves[at] = _Leaf(keys[:half])
            self.leaves.insert(at + 1, _Leaf(keys[half:]))
            self.bounds.insert(at, keys[half])

    def remove(self, key: str) -> None:
        """`key` must be present."""
        at = bisect_right(self.bounds, key)
        leaf = self.leaves[at]
        keys = leaf.in_order()
        keys.pop(bisect_left(keys, key))
        leaf.ordered -= 1
        self._drop_empty(at, at + 1)

    def remove_prefix(self, prefix: str) -> list[str]:
        """Remove the keys that start with `prefix`, and return them in order."""
        removed: list[str] = []
        first = bisect_right(self.bounds, prefix)
        at = first
        while True:
            leaf = self.leaves[at]
            keys = leaf.in_order()
            low: int = bisect_left(keys, prefix)
            if low < len(keys) and keys[low].startswith(prefix):
                end = prefix_end(prefix)
                high: int = len(keys) if end is None else bisect_left(keys, end)
                removed.extend(keys[low:high])
                del keys[low:high]
                leaf.ordered = len(keys)
            if at == len(self.bounds) or not self.bounds[at].startswith(prefix):
                break
            at += 1
        if removed:
            self._drop_empty(first, at + 1)
        return removed

    def ascending(self, start: str, stop: str | None, count: int) -> list[str]:
        """The first `count` keys with `start <= key < stop`."""
        found: list[str] = []
        at = bisect_right(self.bounds, start)
        while len(found) < count:
            keys = self.leaves[at].in_order()
            is_last = at == len(self.bounds) or (stop is not None and self.bounds[at] >= stop)
            low: int = 0 if found else bisect_left(keys, start)
            high: int = bisect_left(keys, stop) if is_last and stop is not None else len(keys)
            found.extend(keys[low : min(high, low + count - len(found))])
            if is_last:
                break
            at += 1
        return found

    def descending(self, start: str, stop: str | None, count: int) -> list[str]:
        """The last `count` keys with `start <= key < stop`, the highest first."""
        found: list[str] = []
        at: int = len(self.bounds) if stop is None else bisect_left(self.bounds, stop)
        while len(found) < count:
            keys = self.leaves[at].in_order()
            is_last = at == 0 or self.bounds[at - 1] <= start
            low: int = bisect_left(keys, start) if is_last else 0
            high: int = len(keys) if found or stop is None else bisect_left(keys, stop)
            run = keys[max(low, high - count + len(found)) : high]
            run.reverse()
            found.extend(run)
            if is_last:
                break
            at -= 1
        return found

    def _drop_empty(self, first: int, end: int) -> None:
        """Only a sole leaf may be empty."""
        if end == first + 1 and self.leaves[first].keys:
            return
        kept = [at for at in range(first, end) if self.leaves[at].keys]
        floors = ["", *self.bounds[: end - 1]] if first == 0 else self.bounds[first - 1 : end - 1]
        self.leaves[first:end] = [self.leaves[at] for at in kept]
        kept_floors = [floors[at - first] for at in kept]
        if first > 0:
            self.bounds[first - 1 : end - 1] = kept_floors
        elif kept:
            self.bounds[: end - 1] = kept_floors[1:]
        else:
            del self.bounds[:end]
        if not self.leaves:
            self.leaves.append(_Leaf([]))
