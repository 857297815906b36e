"""The limits of docs/model.md. The native structures repeat some, and a test compares the two."""

from shardstore.errors import LimitError

KEY_BYTES_MAX = 32_768
VALUE_BYTES_MAX = 10 * 1024 * 1024
NUMBER_DIGITS_MAX = 4_000
RECORD_LEVELS_MAX = 64
ORDINAL_MAX = 2**64 - 1


def too_large() -> LimitError:
    return LimitError(f"the value is larger than {VALUE_BYTES_MAX >> 20} MiB. Spread it over several keys.")


def too_many_digits() -> LimitError:
    return LimitError(f"the number has more than {NUMBER_DIGITS_MAX:,} digits. Round or scale it.")
