"""Which keys a store's windows have closed, judged from the declaration and a clock."""

from collections.abc import Iterable

from shardstore import Clock, Window
from shardstore._model.window import period_id

# A window's segment and the id of one of its periods.
Period = tuple[str, int]


def current_periods(windows: Iterable[Window], timestamp: int | None) -> set[Period]:
    return set() if timestamp is None else {(one.segment, timestamp // one.seconds) for one in windows}


def is_closed(key: str, windows: Iterable[Window], clock: Clock) -> bool:
    segment, _, rest = key.partition(":")
    for window in windows:
        if window.segment == segment and clock.timestamp is not None:
            number = period_id(rest.partition(":")[0])
            return number is not None and number <= window.id(clock) - window.keep
    return False


def closes_any(windows: Iterable[Window], first: Clock, last: Clock) -> bool:
    """Whether a period that was current at `first` is closed at `last`."""
    if first.timestamp is None or last.timestamp is None:
        return True
    return any(window.id(last) - window.id(first) >= window.keep for window in windows)
