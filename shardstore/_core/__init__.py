"""The store itself: synchronous, without I/O, and compiled by mypyc when the package is built.

Stored values are immutable: `int`, `float`, `Decimal`, `str`, `bytes` (a record is its packed
bytes) and `Appended`. `None` always means that a key is absent.
"""
