"""All that the engine needs to know of one store, worked out once."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

from shardstore._core.presenting import presenters
from shardstore._model.store import Store, shape_of
from shardstore._model.values.appended import Appended
from shardstore._model.values.limits import VALUE_BYTES_MAX, too_large
from shardstore._model.values.policies import APPEND, DELETE, DELETE_PREFIX, POLICIES, VERBS
from shardstore._model.values.typed_records import Convert, builder, flattener
from shardstore._model.values.value_types import BIGDECIMAL, VALUE_TYPES, checked_bigdecimal


class Schema:
    """One that is not `limited` replays the log: what was accepted once must not be refused later.

    `checked` gives a caller's value in its stored form. `present` turns a stored value into what a caller
    gets, and `present_once` does so for values that are unlikely to be read again; either is `None` where
    the stored value will do.
    """

    def __init__(
        self, store: Store[Any], index: int, limited: bool = True, build: Convert | None = None
    ) -> None:
        self.store = store
        self.index = index
        self.name = store.name
        self.seed = zlib.crc32(store.name.encode())
        self.limited = limited
        self.max_bytes = store.max_bytes if limited else None
        self.policy = policy = POLICIES[store.policy]
        self.value_type = value_type = VALUE_TYPES[store.value_type]
        self.verbs = frozenset([*policy.verbs, DELETE, DELETE_PREFIX])
        self.appends = APPEND in self.verbs
        self.shape = shape = shape_of(store)
        if build is None and shape is not None and shape.record_type is not None:
            build = builder(shape)
        self.present, self.present_once = presenters(value_type, build, self.appends)
        self.checked: Callable[[object], object] = value_type.checked
        if shape is not None:
            self.flatten = flatten = flattener(shape)
            self.checked = lambda value: value_type.checked(flatten(value))
        elif value_type is BIGDECIMAL and policy.computes:
            self.checked = partial(checked_bigdecimal, cut=True)
        self._summed: Any = value_type.summed
        # The same, as native/batch.h reads it.
        self.flags = value_type.number | policy.computes << 3 | (shape is not None) << 4
        self.flags |= sum(256 << verb for verb in self.verbs)

    def updated(self, verb: int, old: object, operand: object) -> object:
        """The value after a write, or `None` if the key is gone. `LimitError` on overflow."""
        if old is None:
            return VERBS[verb].first(operand)
        new = VERBS[verb].next(old, operand, self._summed)
        if type(new) is Appended and new.size > VALUE_BYTES_MAX and self.limited:
            raise too_large()
        return new


def schemas_of(stores: tuple[Store[Any], ...], limited: bool = True) -> list[Schema]:
    return [Schema(store, index, limited) for index, store in enumerate(stores)]
