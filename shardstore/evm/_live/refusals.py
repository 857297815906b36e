"""What a provider's error means. Codes do not tell: -32000 and -32005 each stand for nearly anything.

An error that is not recognised is still outlasted. It only costs more requests.
"""

import re
from enum import Enum, auto

from shardstore.errors import InputError


class Cause(Enum):
    EXECUTION = auto()
    """The contract failed. This is the call's answer, and no fault of the node."""
    NULL_ROUND = auto()
    """The chain has no block of this number, and never will."""
    MISSING = auto()
    """The backend lacks the block or its state: it lags, is on another branch, or has pruned it."""
    RATE = auto()
    OUTAGE = auto()
    LONG_BATCH = auto()
    LONG_LIST = auto()
    TOO_LARGE = auto()
    UNKNOWN = auto()


class Refused(Exception):
    """The node declined a request. A smaller or a later one may succeed. `code` is JSON-RPC's, if any."""

    def __init__(self, problem: str, cause: Cause = Cause.UNKNOWN, code: object = None) -> None:
        super().__init__(problem)
        self.cause = cause
        self.code = code


class Unsettled(Exception):
    """The node's answers do not fit together: it lags, or its chain changed between two calls."""


class Denied(InputError):
    """The URL or its key is rejected."""


_EXECUTION = re.compile(
    r"revert|invalid.?(fe)?opcode|opcode.*not (found|defined)|invalid.?jump|bad (instruction|jump)"
    r"|out.?of.?(gas|offset)|stack.?(underflow|overflow|limit)|return data out of bounds|gas uint64 overflow"
    r"|vm exception|evm error:? ?(opcode|notactivated|memory)",
    re.I,
)
# In order: the first that matches decides.
_WORDINGS = {
    Cause.NULL_ROUND: r"null round",
    Cause.RATE: r"rate.?limit|request rate|too many requests|per second|throughput|request (count|limit)"
    r"|/second",
    Cause.OUTAGE: r"no backend|no healthy",
    Cause.MISSING: r"prun|unknown block|(block|header|hash|resource|receipts?)\b.{0,90}not (found|available)"
    r"|missing trie|(historical )?state.{0,90}(not |un)available|archive|not currently canonical"
    r"|(beyond|after|greater than|ahead of).{0,20}(head|latest|last accepted)|BlockOutOfRange",
    Cause.LONG_BATCH: r"batch",
    Cause.LONG_LIST: r"^(?!.*(range|results|response)).*(max|limit|many|exceed|more than).{0,30}"
    r"(addresses|topics)",
    Cause.TOO_LARGE: r"range|more than|too (many|large|big|wide)|max(imum)? results|size exceeded",
}
_PATTERNS = {cause: re.compile(wording, re.I) for cause, wording in _WORDINGS.items()}


def cause_of(method: str, status: int, code: object, message: str) -> Cause:
    # A contract chooses its revert's words, so they must not be read as the provider's.
    if method == "eth_call" and code is not None and (code == 3 or _EXECUTION.search(message)):
        return Cause.EXECUTION
    if 429 in (status, code):
        return Cause.RATE
    if code == -32011:
        return Cause.OUTAGE
    if code == 12 and method == "eth_getBlockByNumber":
        return Cause.NULL_ROUND
    for cause, pattern in _PATTERNS.items():
        if pattern.search(message):
            return cause
    if method == "eth_call" and code == -32015:  # Nethermind's "VM execution error"
        return Cause.EXECUTION
    return Cause.TOO_LARGE if status == 413 else Cause.UNKNOWN
