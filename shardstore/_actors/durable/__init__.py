"""Keeping a database in a folder: the journal, flushes and recovery."""
