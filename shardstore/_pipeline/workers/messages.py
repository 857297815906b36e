"""What a parent and its workers tell each other. They are pickled, and never pass over a node's sockets.

The user's code and data are inside them as bytes, so that a message can always be read.
"""

import pickle
from typing import Any, Literal, NamedTuple

from shardstore._actors.bundling import Net
from shardstore._core.blocks.forecast import Turn
from shardstore._core.shards.ranges import KeyRange
from shardstore._omissions import Omission
from shardstore._pipeline.profile import Costs
from shardstore._pipeline.workers.shipping import SourceFile

Parcels = dict[str, bytes]  # as in `Ahead`


class Load(NamedTuple):
    """The first task. Each module is pickled with its store and that store's index."""

    files: dict[str, SourceFile]
    modules: dict[str, bytes]


class Loaded(NamedTuple):
    """By module: the digest of its handler as the worker has it, or why it could not be loaded."""

    digests: dict[str, str]
    failures: dict[str, str]


class StageSpec(NamedTuple):
    """Modules that run together. `copies` are the stores that they hold, which may take `memory_bytes`.

    For each `netted` store they give a `Net` of the parent's number of `shards`, and deflate its batches.
    """

    id: int
    modules: tuple[str, ...]
    exports: frozenset[str]
    copies: frozenset[str]
    netted: frozenset[str]
    shards: int
    memory_bytes: int
    timed_one_in: int


class RunTask(NamedTuple):
    """The stage's next blocks. The parent's readers see every job up to `published_seq`."""

    stage: StageSpec
    blocks: list[tuple[Any, Turn, Parcels]]
    published_seq: int


class PieceTask(NamedTuple):
    """A pickled piece of a file, for a stage without copies. Blocks under `skip_below` are duplicates."""

    stage: StageSpec
    piece: bytes
    skip_below: int


class Forget(NamedTuple):
    stage_id: int


class Halt(NamedTuple):
    """Why a worker did not finish its block number `at`. `name` is of a module or an input, if known."""

    at: int
    kind: Literal["raised", "unsendable", "reads own store", "changed a global", "unanswered"]
    name: str | None
    reason: str


class Made(NamedTuple):
    """Of one block. Only a block of a piece has a `clock`, and only a duplicate lacks `parcels`."""

    parcels: Parcels | None
    omissions: list[Omission]
    clock: Any = None


class Done(NamedTuple):
    """`waits` are the seconds that went on asking for each store's keys."""

    blocks: list[Made]
    halt: Halt | None
    nets: dict[int, Net]
    costs: Costs
    seconds: float
    waits: dict[str, float]
    memory_bytes: int


class AskKeys(NamedTuple):
    store: int
    keys: list[str]


class AskPage(NamedTuple):
    store: int
    wanted: KeyRange
    size: int


class Answer(NamedTuple):
    """To the worker's one open question: packed values or a packed page. `None` if the read failed."""

    packed: bytes | None


Task = Load | RunTask | PieceTask | Forget
Question = AskKeys | AskPage


def framed(message: object) -> bytes:
    return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
