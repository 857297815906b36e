"""Why a node is not ready."""

import re
from typing import Literal, NamedTuple

from shardstore.errors import ShardstoreError

State = Literal["failing", "rebuilding", "starting", "catching_up", "finished", "live", "serving"]


class Reason(NamedTuple):
    """Anyone may read `summary`, so it is made of our own words and numbers. `detail` needs the token."""

    state: State
    summary: str
    detail: str | None = None

    def in_full(self) -> str:
        return f"{self.summary}: {self.detail}" if self.detail else self.summary


def error_text(error: BaseException) -> str:
    """A user's code may put anything into a message, such as a URL with its key."""
    if not isinstance(error, ShardstoreError):
        return f"{type(error).__name__}; the log has the rest"
    return re.sub(r"(://)(?:\S*@)?", r"\1", re.sub(r"(https?://[^\s/?]*)[/?]\S*", r"\1", str(error)))[:1000]
