"""Single values of a log, in the spellings that nodes, exporters and spreadsheets give them.

Each function returns the one normal form, or raises `BadValue`. None of them guesses.
"""

import codecs
import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

TOPICS_MAX = 4
NEEDS_ETH_ABI = (
    'needs eth-abi. Run `pip install eth-abi`, or `pip install ".[abi]"` in shardstore\'s checkout.'
)
INTEGER_MAX = 2**63 - 1
ADDRESS_PADDING = "0x" + "00" * 12

_HEX = re.compile(r"(0x|\\x)?([0-9a-f]*)")
_DECIMAL = re.compile(r"[0-9]{1,30}(\.[0-9]{1,30})?(e[+-]?[0-9]{1,3})?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([,.' _])[0-9]{3}(\1[0-9]{3}){0,6}")
_TOPIC_PUNCTUATION = re.compile(r"HexBytes|[\s,;|'\"()\[\]{}]+")
# How Python prints bytes, which is what a data frame of web3.py's logs writes.
_PRINTED_BYTES = re.compile(r"""b('|")((?:\\x[0-9a-f]{2}|\\[\\'tnr]|(?!\1)[ -\[\]-~])*+)\1""")
_PRINTED_HEX = re.compile(r"""HexBytes\(['"](\w*)['"]\)""")
_TOPICS_CHARACTERS_MAX = 10_000
_NULLS = frozenset({"", "null", "none", "nan", "\\n", "<nil>"})
_FLAGS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_SPREADSHEET = "Export the file again, and do not save it from a spreadsheet."

_USUAL_TIME = re.compile(r"(2\d{3}-\d\d-\d\d[ T]\d\d:\d\d:\d\d)(?:Z| UTC)?")
_TIME = re.compile(
    r"(?P<date>.+?)(?:,? +|t)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?"
    r" *(?P<half>[ap]m)? *(?:z|\+?utc|gmt)? *(?P<offset>[+-]\d\d(?::?\d\d)?)?(?: utc)?"
)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:cut]: n for n, name in enumerate(_MONTHS.split(), 1) for cut in (3, 4, None)}
# Seconds reach this in the year 5138; milliseconds passed it in 1973.
_SECONDS_MAX = 10**11


class BadValue(ValueError):
    """What is wrong with a value and how to mend it, as the end of a sentence about that value."""


def shown(value: object) -> str:
    if isinstance(value, list | tuple | dict):
        return f"(a {type(value).__name__} of {len(value)} items)"
    if isinstance(value, int) and value.bit_length() > 256:
        return f"(an integer of {value.bit_length()} bits)"
    text = repr(value[:200] if isinstance(value, str | bytes) else value)
    return text if len(text) <= 80 else f"{text[:50]}...{text[-12:]}"


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in _NULLS
    return value is None or value == b"" or value != value


def integer(value: object) -> int:
    if isinstance(value, str):
        value = _written_integer(unicodedata.normalize("NFKC", value).strip().lower())
    elif isinstance(value, float | Decimal) and abs(float(value)) < 2**53 and value == int(value):
        value = int(value)
    if type(value) is not int or not 0 <= value <= INTEGER_MAX:
        raise BadValue("is not a whole number from 0 to 2^63 - 1. Correct it.")
    return value


def _written_integer(text: str) -> int | None:
    if text.startswith("0x"):
        # Etherscan writes zero as a bare 0x.
        return int("0" + text[2:], 16) if len(text) <= 66 and _HEX.fullmatch(text) else None
    if grouped := _GROUPED.fullmatch(text):
        if text[-4:] in (".000", ",000") and not grouped[2]:
            raise BadValue("may have a decimal mark or a thousands mark. Write plain digits.")
        if grouped[1] != "." or grouped[2]:
            return int(text.replace(grouped[1], ""))
    if not _DECIMAL.fullmatch(text := text.replace(",", ".")):
        return None
    number = Decimal(text)
    if number and int(number.as_tuple().exponent) > 0:
        raise BadValue(f"was rounded, and its last digits are lost. {_SPREADSHEET}")
    return int(number) if number == int(number) else None


def _printed_as_hex(match: re.Match[str]) -> str:
    return "0x" + codecs.decode(match[2], "unicode_escape").encode("latin-1").hex()


def _hex_digits(value: object) -> str:
    if isinstance(value, str) and value.endswith(("'", '"', ")")):
        if printed := _PRINTED_BYTES.fullmatch(value.strip()):
            return _printed_as_hex(printed)[2:]
        if printed := _PRINTED_HEX.fullmatch(value.strip()):
            value = printed[1]
    if isinstance(value, bytes):
        # Some Parquet writers keep hex text in binary columns. No raw hash or word is all such text.
        if len(value) in (20, 32) or not re.fullmatch(rb"0x(?:[0-9a-fA-F]{32,}|)", value):
            return value.hex()
        value = value.decode()
    text = value.strip().lower() if isinstance(value, str) else "?"
    match = _HEX.fullmatch(text)
    # Without its prefix, short hex cannot be told from a number that a spreadsheet made of it.
    if match and (match[1] or len(text) >= 40):
        return match[2]
    if isinstance(value, int | float) or _DECIMAL.fullmatch(text.replace(",", ".")):
        raise BadValue(f"is a number, perhaps rounded, where hex text belongs. {_SPREADSHEET}")
    raise BadValue("is not hex text. Write 0x and hex digits.")


def _hex_text(value: object, size: int) -> str:
    digits = _hex_digits(value)
    if len(digits) != 2 * size:
        raise BadValue(f"has {len(digits)} hex digits, not {2 * size}. It is cut off or damaged: correct it.")
    return "0x" + digits


def address(value: object) -> str:
    return _hex_text(value, 20)


def word(value: object) -> str:
    """A hash or a topic."""
    return _hex_text(value, 32)


def data(value: object) -> bytes:
    if value is None or value == "":
        return b""
    digits = _hex_digits(value)
    if len(digits) % 2:
        raise BadValue("has an odd number of hex digits. It is cut off or damaged: correct it.")
    return bytes.fromhex(digits)


def topics(value: object) -> tuple[str, ...]:
    """A list, or its text in JSON, Python, NumPy or PostgreSQL style, or joined by commas."""
    if value is None:
        return ()
    if isinstance(value, str):
        if len(value) > _TOPICS_CHARACTERS_MAX:
            raise BadValue(f"is too long for a log's topics, which are at most {TOPICS_MAX}. Correct it.")
        value = re.sub(rf"\b{_PRINTED_BYTES.pattern}", _printed_as_hex, value)
        items = [item for item in _TOPIC_PUNCTUATION.split(value.replace("\\\\", "\\")) if item]
    elif isinstance(value, list | tuple):
        items = list(value)
    else:
        raise BadValue("is not a list of topics. Correct it.")
    while items and is_blank(items[-1]):
        items.pop()
    if len(items) > TOPICS_MAX:
        raise BadValue(f"holds {len(items)} topics, but a log has at most {TOPICS_MAX}. Correct it.")
    for item in items:
        try:
            word(item)
        except BadValue as error:
            raise BadValue(f"holds {shown(item)}, which {error}") from None
    return tuple(map(word, items))


def flag(value: object) -> bool:
    known = _FLAGS.get(str(value).strip().lower()) if isinstance(value, str | int) else None
    if known is None:
        raise BadValue("is neither true nor false. Correct it.")
    return known


def timestamp(value: object) -> int:
    """Unix seconds, from seconds or a finer unit, or from a date and time, which is UTC unless it says."""
    if isinstance(value, float | Decimal | datetime):
        value = str(value)
    if isinstance(value, bytes):
        # As big-endian seconds, bytes that start with a digit would be a time before the year 2001.
        is_text = re.fullmatch(rb"[0-9][ -~]*|[ -~]{9,}", value)
        value = value.decode() if is_text else int.from_bytes(value)
    if isinstance(value, str):
        if usual := _USUAL_TIME.fullmatch(value):
            try:
                return int(datetime.fromisoformat(usual[1] + "Z").timestamp())
            except ValueError:
                raise _unreadable_time() from None
        text = value.strip().lower()
        if len(text) <= 64 and (match := _TIME.fullmatch(text)):
            return _written_time(match)
        if fraction := re.fullmatch(r"([0-9]+)[.,]([0-9]+)", text):
            if len(fraction[1]) > 8:
                value = fraction[1]
            elif fraction[2].strip("0"):
                raise BadValue(f"looks like a spreadsheet's day number, not Unix seconds. {_SPREADSHEET}")
        elif re.search("[0-9a-z][-/:]", text.replace("e-", "")):
            raise _unreadable_time()
    seconds = integer(value)
    while seconds >= _SECONDS_MAX:
        seconds //= 1000
    return seconds


def _unreadable_time() -> BadValue:
    return BadValue(
        "is not a full date and time. Write Unix seconds, or a time like 2024-01-05 13:00:23 UTC."
    )


def _written_time(match: re.Match[str]) -> int:
    if match["second"] is None:
        raise BadValue(f"has lost its seconds. {_SPREADSHEET}")
    hour = int(match["hour"])
    if match["half"] and hour <= 12:
        hour = hour % 12 + 12 * (match["half"] == "pm")
    offset = (match["offset"] or "+00").replace(":", "")
    shift = int(offset[:3]) * 3600 + int(offset[0] + (offset[3:] or "0")) * 60
    year, month, day = _date(match["date"])
    with suppress(ValueError, OverflowError):
        moment = datetime(year, month, day, hour, int(match["minute"]), int(match["second"]), tzinfo=UTC)
        if (seconds := int(moment.timestamp()) - shift) >= 0:
            return seconds
    raise _unreadable_time()


def _date(text: str) -> tuple[int, int, int]:
    parts = [part for part in re.split(r"[-/., ]+", text) if part]
    months = [_MONTH_NUMBERS[part] for part in parts if part in _MONTH_NUMBERS]
    numbers = [int(part) for part in parts if part.isdecimal()]
    if len(parts) != 3 or len(months) + len(numbers) != 3 or len(months) > 1 or max(numbers) < 1000:
        raise _unreadable_time()
    if months:
        return max(numbers), months[0], min(numbers)
    first, second, third = numbers
    if first >= 1000:
        return first, second, third
    if "." in text or first > 12:
        return third, second, first
    if second > 12 or first == second:
        return third, first, second
    raise BadValue("may have the day or the month first. Write dates like 2024-01-05, or Unix seconds.")
