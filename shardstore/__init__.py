"""Exact, reorg-safe state for blockchain indexers."""

from shardstore._model.clock import Clock
from shardstore._model.store import Store
from shardstore._model.window import Window
from shardstore.errors import *  # noqa: F403

__all__ = ["Clock", "Store", "Window"]
