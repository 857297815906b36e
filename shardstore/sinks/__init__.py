"""Keeps a database's stores in SQLite or PostgreSQL tables, exactly once. See docs/sinks.md."""

from shardstore.sinks._opening import open

__all__ = ["open"]
