"""The sinks' log."""

from shardstore._system.log import logger

log = logger("shardstore.sinks")
