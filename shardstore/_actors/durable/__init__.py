"""Keeping a database in a folder: the journal, snapshots and recovery."""
