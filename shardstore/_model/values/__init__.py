"""Values: which there are, how they are checked and packed, and what each verb makes of them.

A value in its stored form is immutable: an `int`, `float`, `Decimal`, `str`, `bytes` (a record is its
packed bytes) or `Appended`. `None` always means that a key is absent.
"""
