"""A request's parameters, checked."""

from typing import Any

from starlette.requests import Request

from shardstore._actors.startup import Running
from shardstore._model.checks import shown
from shardstore._model.store import Store
from shardstore.errors import InputError

LIMIT_DEFAULT = 100
LIMIT_MAX = 1000


class Query:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.path: str = request.scope["path"]
        self.given = request.query_params

    def required(self, name: str) -> str:
        values = self.given.getlist(name)
        if len(values) != 1:
            raise InputError(f"give the parameter {name} once, as in ?{name}=...")
        return values[0]

    def store(self, served: Running) -> Store[Any]:
        return served.engine.schema(self.required("store")).store

    def limit(self) -> int:
        limit = self.number("limit")
        if limit is not None and not 1 <= limit <= LIMIT_MAX:
            raise InputError(f"limit must be from 1 to {LIMIT_MAX}.")
        return limit or LIMIT_DEFAULT

    def flag(self, name: str) -> bool:
        text = self.given.get(name, "false")
        if text not in ("true", "false"):
            raise InputError(f"{name} must be true or false, not {shown(text)}.")
        return text == "true"

    def number(self, name: str) -> int | None:
        text = self.given.get(name)
        if text is not None and not (text.isascii() and text.isdigit() and len(text) < 20):
            raise InputError(f"{name} must be a whole number, not {shown(text)}.")
        return None if text is None else int(text)
