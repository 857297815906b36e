"""The node's TOML file."""

import os
import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
)

from shardstore._api.opening import DEFAULT_SHARDS
from shardstore._core.shards.routing import SHARDS_MAX
from shardstore._model.checks import shown
from shardstore._model.sizes import size_in_bytes
from shardstore._model.store import DEFAULT_MAX_BYTES, Store
from shardstore._model.window import Window
from shardstore._node.address import Address, parse_address
from shardstore._node.health.source import STALL_SECONDS
from shardstore._node.origins import checked_origin
from shardstore._node.protocol import READ_FRAME_BYTES_MAX
from shardstore._pipeline.runner import WORKERS_MAX
from shardstore.errors import InputError, ShardstoreError

_FILE_BYTES_MAX = 1 << 20


def _from_file(path: str, info: ValidationInfo) -> str:
    return os.path.join((info.context or {})["folder"], os.path.expanduser(path))


def _as_size(given: object) -> object:
    try:
        return size_in_bytes(given) if isinstance(given, str) else given
    except InputError:
        return given  # which is then refused with its place


Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
Texts = Text | Annotated[list[Text], Field(min_length=1)]
FilePath = Annotated[Text, AfterValidator(_from_file)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Positive = Annotated[int, Field(ge=1, lt=2**63)]
Amount = Annotated[float, Field(gt=0, le=1e9)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class WindowSection(Section):
    segment: str
    seconds: int
    keep: int = 1


class StoreSection(Section):
    policy: str
    value_type: str
    windows: list[WindowSection] = []
    max_bytes: Count | Literal["none"] = DEFAULT_MAX_BYTES
    keep_closed: bool = False
    keep_history: bool = False


class TlsSection(Section):
    certificate_file: FilePath
    key_file: FilePath | None = None


class HttpSection(Section):
    listen: Text = "tcp://127.0.0.1:7421"
    cors_origins: list[Annotated[str, AfterValidator(checked_origin)]] = []


class Limits(Section):
    frame_bytes: Annotated[int, Field(ge=READ_FRAME_BYTES_MAX, le=1 << 30)] = 64 << 20
    queued_bytes: Positive = 128 << 20
    connections: Positive = 512
    handles: Positive = 256
    idle_seconds: Amount = 300.0


class SourceSection(Section):
    url: Texts | None = None
    url_env: Texts | None = None  # so that a key or password stays out of the file
    files: list[FilePath] = []
    address: Text | list[Text] | None = None
    topics: list[str | list[str]] | None = None
    first_block: Count | Literal["latest"] | None = None
    last_block: Count | None = None
    confirmations: Count | Literal["safe", "finalized"] | None = None
    cache: FilePath | None = None
    requests_per_second: Amount | None = None
    concurrency: Positive | None = None
    poll_seconds: Amount | None = None
    rpc: Texts | None = None
    rpc_env: Texts | None = None


class SinkSection(Section):
    url: Text | None = None
    url_env: Text | None = None
    keep_closed: bool = False
    prefix: str = ""


class Document(Section):
    listen: Text = "tcp://127.0.0.1:7420"
    path: FilePath | None = None
    shards: Annotated[int, Field(ge=1, le=SHARDS_MAX)] = DEFAULT_SHARDS
    placement: Literal["processes", "tasks"] = "processes"
    undo_blocks: Count | None = None  # as the folder has it
    memory_bytes: Annotated[Positive, BeforeValidator(_as_size)] | None = None
    token_file: FilePath | None = None
    read_token_file: FilePath | None = None
    pipeline: FilePath | None = None
    workers: Annotated[int, Field(ge=0, le=WORKERS_MAX)] = 0
    stall_seconds: Amount = STALL_SECONDS
    stores: dict[str, StoreSection] = {}
    tls: TlsSection | None = None
    http: HttpSection | None = None
    limits: Limits = Limits()
    source: SourceSection | None = None
    sinks: list[SinkSection] = []


class Config:
    """A parsed file. Its methods raise errors that name the file and the key."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.folder = str(file.absolute().parent)
        try:
            self.document = Document.model_validate(self._toml(), context={"folder": self.folder})
        except ValidationError as invalid:
            problems = sorted(invalid.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
            raise self.mistake(*_explained(problems[0])) from None

    def mistake(self, key: str, what: object) -> InputError:
        return InputError(f"{self.file}: {key}: {what}")

    def address(self, key: str, text: str) -> Address:
        try:
            return parse_address(text, self.folder)
        except InputError as error:
            raise self.mistake(key, error) from None

    def with_memory(self, memory_bytes: int | None) -> "Config":
        """A flag takes the place of the file's key."""
        if memory_bytes is not None:
            self.document = self.document.model_copy(update={"memory_bytes": memory_bytes})
        return self

    def stores(self) -> list[Store[Any]]:
        stores = []
        for name, section in self.document.stores.items():
            try:
                windows = [Window(one.segment, one.seconds, one.keep) for one in section.windows]
                limit = None if section.max_bytes == "none" else section.max_bytes
                stores.append(
                    Store(
                        name,
                        section.policy,
                        section.value_type,
                        windows=windows,
                        max_bytes=limit,
                        keep_closed=section.keep_closed,
                        keep_history=section.keep_history,
                    )
                )
            except ShardstoreError as error:
                raise self.mistake(f"stores.{name}", error) from None
        return stores

    def sink_url(self, at: int) -> str:
        key, section = f"sinks[{at}]", self.document.sinks[at]
        for url in self.urls(key, "url", section.url, section.url_env):
            return url
        raise self.mistake(key, "give one of url and url_env.")

    def urls(self, table: str, key: str, urls: Texts | None, variables: Texts | None) -> list[str]:
        """Those of a key, or of the environment variables that its twin `key_env` names."""
        if urls and variables:
            raise self.mistake(table, f"give one of {key} and {key}_env.")
        for name in _listed(variables):
            if name not in os.environ and not name.isidentifier():
                raise self.mistake(f"{table}.{key}_env", f"this must name a variable. Give a URL as {key}.")
            if not os.environ.get(name):
                raise self.mistake(f"{table}.{key}_env", f"the variable {name} is not set. Export it.")
        return _listed(urls) or [os.environ[name] for name in _listed(variables)]

    def _toml(self) -> dict[str, Any]:
        try:
            with self.file.open("rb") as stream:
                raw = stream.read(_FILE_BYTES_MAX + 1)
            if len(raw) > _FILE_BYTES_MAX:
                raise InputError(f"{self.file} is over 1 MiB, so it is no config. Name a TOML file.")
            text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
            return tomllib.loads(re.sub(r"\r\n?", "\n", text))
        except OSError as error:
            raise InputError(
                f"{self.file}: {error.strerror}. Name a TOML file, as config/node.toml."
            ) from None
        except UnicodeError:
            raise InputError(f"{self.file} is not UTF-8 text. Save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{self.file} is not valid TOML: {error}. Correct that line.") from None


def _listed(texts: Texts | None) -> list[str]:
    return [texts] if isinstance(texts, str) else texts or []


_SECTIONS: dict[object, type[Section]] = {
    "tls": TlsSection,
    "http": HttpSection,
    "limits": Limits,
    "source": SourceSection,
    "sinks": SinkSection,
}
_SECRETS = ("url", "url_env", "rpc", "rpc_env")
_ALTERNATIVES = {
    "max_bytes": 'a number of bytes, or "none"',
    "memory_bytes": 'a number of bytes, or a size in quotes such as "512MiB"',
    "address": "an address in quotes, or a list of them",
    "topics": "a list, of topics in quotes or lists of them",
    "first_block": 'a block\'s number, or "latest"',
    "confirmations": 'a number of blocks, "safe" or "finalized"',
    **dict.fromkeys(_SECRETS, "text in quotes, or a list of such"),
}


def _explained(problem: Any) -> tuple[str, str]:
    """The key, and what to do. Values are not repeated where they may be secrets."""
    place = list(problem["loc"])
    either = None
    if problem["type"] not in ("extra_forbidden", "missing") and place[0] in ("source", "stores"):
        depth = 2 if place[0] == "source" else 3
        if len(place) > depth and (either := _ALTERNATIVES.get(place[depth - 1])):
            del place[depth:]  # pydantic appends the alternative that it tried
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    if problem["type"] == "missing":
        return key, "this key is missing. Add it."
    if key == "sinks":
        return key, "there may be several. Start each with [[sinks]], in double brackets."
    if problem["type"] != "extra_forbidden":
        wanted = "Input should be a table" if "dict" in problem["msg"] else problem["msg"]
        wanted = wanted.removeprefix("Value error, ")
        wanted = f"it should be {either}" if either else wanted
        is_secret = place[-1] in _SECRETS or "://" in str(problem["input"])
        given = "" if is_secret else f", not {shown(problem['input'])}"
        return key, f"{wanted.replace('Input', 'it')}{given}. Correct it."
    if place[-1] in ("token", "read_token"):
        return (
            key,
            f"a token is not kept in this file. Use {place[-1]}_file or SHARDSTORE_{place[-1].upper()}.",
        )
    section = Document if len(place) == 1 else _SECTIONS.get(place[0])
    known = list((section or (StoreSection if len(place) == 3 else WindowSection)).model_fields)
    if close := get_close_matches(str(place[-1]).lower(), known, 1):
        return key, f"there is no such key. Did you mean {close[0]}?"
    if place[-1] in Document.model_fields:
        return key, "this key belongs at the top. Move it above the first [table]."
    return key, f"there is no such key. Use one of {', '.join(known)}."
