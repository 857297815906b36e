"""Applies writes to a sorted map: the hot loop."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from shardstore._core.batch import Part
from shardstore._core.changes import Changes, Outcome
from shardstore._core.policies import sum_of_same_size, updated
from shardstore._core.schema import ADD, DELETE_PREFIX, SET_IF_NOT_EXISTS
from shardstore._core.sorted_map import SortedMap, Sweep
from shardstore._model.checks import shown
from shardstore.errors import LimitError

if TYPE_CHECKING:
    from mypy_extensions import i64


def apply_part(target: SortedMap, part: Part, drops: list[Any] | None) -> Outcome:
    """Stops at the first write that fails. What it did until then is in the changes, to be rolled back."""
    keys_before, size_before = len(target.values), target.size
    count = len(part.keys)
    changes = Changes(part.keys, [None] * count, [None] * count, {})
    if drops is not None:
        for place, segment, closed in drops:
            _keep_sweep(changes, place, target.drop_window(segment, closed))
    failed_at, failure = _apply_writes(target, part, changes)
    outcome = Outcome(count, len(target.values) - keys_before, target.size - size_before, failed_at, failure)
    outcome.changes = changes
    outcome.appends = target.schema.appends
    return outcome


def _apply_writes(target: SortedMap, part: Part, changes: Changes) -> tuple[int, str]:
    values, kind = target.values, target.schema.kind
    verbs, keys, operands = part.verbs, part.keys, part.operands
    olds, news = changes.olds, changes.news
    count: i64 = len(keys)
    at: i64 = 0
    try:
        for at in range(count):
            verb: i64 = verbs[at]
            key = keys[at]
            if verb == DELETE_PREFIX:
                _keep_sweep(changes, at, target.remove_prefix(key))
                continue
            old = values.get(key)
            operand = operands[at]
            new = sum_of_same_size(kind, old, operand) if verb == ADD and old is not None else None
            if new is not None:
                values[key] = new
            elif verb == SET_IF_NOT_EXISTS and old is not None:
                continue
            else:
                new = updated(kind, verb, old, operand)
                if new is not old:
                    target.replace(key, old, new)
            olds[at] = old
            news[at] = new
    except LimitError as error:
        return at, f"key {shown(keys[at])}: {error}"
    return -1, ""


def _keep_sweep(changes: Changes, place: int, sweep: Sweep | None) -> None:
    if sweep is not None:
        changes.sweeps[place] = sweep


def revert(target: SortedMap, steps: list[Changes]) -> Changes:
    """Take back `steps`, which are the latest, oldest first. Returns what that changed."""
    first_olds: dict[str, object] = {}
    for changes in steps:
        changes.note_first_olds(first_olds, [])
    keys: list[str] = []
    reverted = Changes(keys, [], [], {})
    for key, restored in first_olds.items():
        current = target.values.get(key)
        if restored is not current:
            target.replace(key, current, restored)
            keys.append(key)
            reverted.olds.append(current)
            reverted.news.append(restored)
    return reverted
