"""Why a node is not ready."""

import re
from typing import Literal, NamedTuple

from shardstore.errors import ShardstoreError

State = Literal["failing", "rebuilding", "starting", "catching_up", "finished", "live", "serving"]

_URL = re.compile(r"(\w{0,20})://([^\s/?#]*)([^\s?#]*)(\S*)")
_KEY_IN_A_HOST = re.compile(r"\w{20,}")
_SCHEMES_OF_PLACES = ("postgresql", "postgres", "sqlite", "unix")  # whose path is a name, and no key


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
    return _URL.sub(_without_secrets, str(error))[:1000]


def _without_secrets(url: re.Match[str]) -> str:
    scheme, login_and_host, path, options = url.groups()
    host = login_and_host.rpartition("@")[2]
    if "@" in path + options:  # a password that is not percent-encoded may reach this far
        return f"{scheme}://..."
    if scheme.lower() in _SCHEMES_OF_PLACES:
        return f"{scheme}://{host}{path}"
    return f"{scheme}://{_KEY_IN_A_HOST.sub('...', host)}"
