"""Runs a pipeline in a plain test, with no event loop, folder or node."""

from shardstore.testing._logs import log
from shardstore.testing._result import Result
from shardstore.testing._running import run

__all__ = ["Result", "log", "run"]
