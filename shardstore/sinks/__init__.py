"""Keeps a database's entities and stores in SQLite or PostgreSQL tables, exactly once. See docs/sinks.md."""

from shardstore.sinks._opening import open

__all__ = ["open"]
