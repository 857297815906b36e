"""Exact, reorg-safe state for blockchain indexers: the store model of Substreams, for asyncio."""

from shardstore import errors, key
from shardstore._api.block import Block
from shardstore._api.database import Database
from shardstore._api.deltas import Delta, Deltas
from shardstore._api.events import Commit, Undo
from shardstore._api.opening import open
from shardstore._api.reader import Reader
from shardstore._api.reading import read
from shardstore._api.table import Table, View
from shardstore._api.writer import Writer
from shardstore._core.structures import COMPILED
from shardstore._model.clock import Clock
from shardstore._model.entities.declaration import Entity
from shardstore._model.store import Store
from shardstore._model.values.shapes import Int64
from shardstore._model.window import Window
from shardstore._node.connect import connect
from shardstore._pipeline.pipeline import Pipeline
from shardstore._pipeline.runner import RunResult
from shardstore.errors import (
    BlockError,
    DuplicateBlockError,
    ForkError,
    HistoryError,
    InputError,
    LimitError,
    ShardstoreError,
    StateError,
    UnavailableError,
    WriteError,
)

__all__ = [
    "COMPILED",
    "Block",
    "BlockError",
    "Clock",
    "Commit",
    "Database",
    "Delta",
    "Deltas",
    "DuplicateBlockError",
    "Entity",
    "ForkError",
    "HistoryError",
    "InputError",
    "Int64",
    "LimitError",
    "Pipeline",
    "Reader",
    "RunResult",
    "ShardstoreError",
    "StateError",
    "Store",
    "Table",
    "UnavailableError",
    "Undo",
    "View",
    "Window",
    "WriteError",
    "Writer",
    "connect",
    "errors",
    "key",
    "open",
    "read",
]
