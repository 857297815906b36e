"""Pickles events and results for another process."""

import copyreg
import io
import pickle
from collections.abc import Iterable
from typing import NoReturn


class Unsendable(Exception):
    def __init__(self, name: str, cause: BaseException) -> None:
        super().__init__(f"{type(cause).__name__}: {cause}")
        self.name = name


def _refuse(value: object) -> NoReturn:
    raise pickle.PicklingError(f"a handler may recognise a {type(value).__name__} by `is`, but not its copy")


class Wrapper:
    def __init__(self, unique_types: Iterable[type]) -> None:
        self._buffer = io.BytesIO()
        self._pickler = pickle.Pickler(self._buffer, pickle.HIGHEST_PROTOCOL)
        self._pickler.dispatch_table = copyreg.dispatch_table | dict.fromkeys(unique_types, _refuse)

    def parcel(self, name: str, value: object) -> bytes:
        try:
            self._pickler.dump(value)
            return self._buffer.getvalue()
        except Exception as error:
            raise Unsendable(name, error) from None
        finally:
            self._pickler.clear_memo()
            self._buffer.seek(0)
            self._buffer.truncate()


def opened(name: str, parcel: bytes) -> object:
    try:
        return pickle.loads(parcel)
    except Exception as error:
        raise Unsendable(name, error) from None
