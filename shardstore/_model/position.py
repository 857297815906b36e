"""The text that names an event."""

import os


def new_epoch() -> str:
    """Each opening draws one, so even a restored backup never reuses a position."""
    return os.urandom(8).hex()


def position_text(epoch: str, seq: int) -> str:
    return f"{epoch}-{seq}"
