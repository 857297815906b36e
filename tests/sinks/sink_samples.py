"""Texts and values at the edges of what a sink must keep."""

from decimal import Decimal

HOSTILE = [
    "'); DROP TABLE counts; --",
    "a\0b",
    "a␀b",
    "a␛␀b",
    "␛",
    "\\x00",
    "%_?$1",
    "é:😀:",
    ":",
    " ",
    "007",
]
VALUES = {
    "int64": [0, -(2**63), 2**63 - 1],
    "bigint": [0, -5, 2**63, -(2**200) - 5, 10**4000 - 1],
    "float64": [0.0, 0.1, 3.0, 5e-324, -1.7976931348623157e308],
    "bigdecimal": [Decimal(text) for text in ("0", "0.3", "-1e-3999", "1e3999", "1" * 40 + "." + "7" * 60)],
    "string": ["", "1e3", *HOSTILE],
    "bytes": [b"", b"\0", bytes(range(256))],
    "record": [{}, [], {"a": [1, None, True, 0.5, {"b": "c'\""}]}],
}
