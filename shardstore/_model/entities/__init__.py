"""Entities: tables made of keys that share a pattern. Nothing here does I/O.

An `Entity` is a declaration. Its `EntityLayout` is what it means among a database's stores: the columns, and
which keys fill them. Sinks, exports and tests all make their rows by that.
"""
