"""Pickles events and results for another process."""

import copyreg
import io
import pickle
from collections.abc import Iterable
from typing import NoReturn

_FILLED_SET = pickle.EMPTY_SET + pickle.MEMOIZE + pickle.MARK
_FROZEN_SET = pickle.FROZENSET + pickle.MEMOIZE


class Unsendable(Exception):
    def __init__(self, name: str, cause: BaseException) -> None:
        super().__init__(f"{type(cause).__name__}: {cause}")
        self.name = name


def _refuse(value: object) -> NoReturn:
    raise pickle.PicklingError(f"a handler may recognise a {type(value).__name__} by `is`, but not its copy")


def _refuse_set(value: object) -> NoReturn:
    raise pickle.PicklingError("a set's copy may have another order, so give a sorted list")


def _subclasses(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [one for child in children for one in (child, *_subclasses(child))]


class Wrapper:
    def __init__(self, unique_types: Iterable[type]) -> None:
        self._buffer = io.BytesIO()
        self._pickler = pickle.Pickler(self._buffer, pickle.HIGHEST_PROTOCOL)
        refused = dict.fromkeys(unique_types, _refuse)
        refused |= dict.fromkeys(_subclasses(set) + _subclasses(frozenset), _refuse_set)
        self._pickler.dispatch_table = copyreg.dispatch_table | refused

    def parcel(self, name: str, value: object) -> bytes:
        try:
            self._pickler.dump(value)
            self._check_for_sets(parcel := self._buffer.getvalue())
            return parcel
        except Exception as error:
            raise Unsendable(name, error) from None
        finally:
            self._pickler.clear_memo()
            self._buffer.seek(0)
            self._buffer.truncate()

    def _check_for_sets(self, parcel: bytes) -> None:
        """Pickle has no hook for plain sets. Their opcodes are quick to find, but may be a string's bytes."""
        if _FILLED_SET in parcel or _FROZEN_SET in parcel:
            for _, one in self._pickler.memo.copy().values():
                if type(one) in (set, frozenset) and len(one) > 1:
                    _refuse_set(one)


def opened(name: str, parcel: bytes) -> object:
    try:
        return pickle.loads(parcel)
    except Exception as error:
        raise Unsendable(name, error) from None
