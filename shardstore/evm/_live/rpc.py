"""JSON-RPC calls to one URL, which outlast a provider's passing troubles."""

import asyncio
import logging
import math
import random
import re
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

import httpx

from shardstore._system.source_report import SourceReport, current_report
from shardstore.errors import UnavailableError
from shardstore.evm._live.endpoint import Endpoint
from shardstore.evm._live.json_bodies import Call, reply_to, request_body
from shardstore.evm._live.limit import Limit
from shardstore.evm._live.refusals import Cause, Denied, Refused, cause_of
from shardstore.evm._live.tasks import together
from shardstore.evm._logging import report

REPLY_BYTES_MAX = 256 * 2**20
BATCH_CALLS_MAX = 100
BACK_OFF_SECONDS_MAX = 30
RETRY_AFTER_SECONDS_MAX = 600
WARNING_SECONDS = 600
# A URL that has never answered is more likely mistyped than down.
_FIRST_CONTACT_RETRIES = 2
_RETRIES_BEFORE_FAILOVER = 2
# Requests bunch on their way, so they leave a little slower than is allowed.
_SHARE_OF_RATE = 0.9
_BATCHES_PER_SECOND_MIN = 20
_METHOD_NOT_FOUND = -32601
_ANSWERS = (Cause.EXECUTION, Cause.NULL_ROUND, Cause.MISSING)
_PASSING = (Cause.RATE, Cause.OUTAGE)


@dataclass(frozen=True, slots=True)
class Manners:
    """How hard to press a provider, and how long to bear with it."""

    concurrency: int
    poll_seconds: float
    timeout_seconds: float
    retries: int
    requests_per_second: float | None

    def back_off_seconds(self, failures: int) -> float:
        """Doubles with each failure. The jitter keeps concurrent calls from returning together."""
        seconds = min(self.poll_seconds * 2.0 ** min(failures - 2, 30), BACK_OFF_SECONDS_MAX)
        return seconds * random.uniform(0.75, 1)


class Need(Enum):
    """What becomes of a request that keeps failing."""

    REQUIRED = auto()
    """It is tried until the retries are spent."""
    SHRINKABLE = auto()
    """It counts as refused, since the caller can ask for less."""
    OPTIONAL = auto()
    """It counts as refused, even where the method is not allowed."""


class _Trouble(Refused):
    """A failure that the same request may not meet again."""

    is_timeout = False
    wait_seconds = 0.0


def _retry_after_seconds(response: httpx.Response) -> float:
    text = response.headers.get("retry-after", "")
    seconds = 0.0
    with suppress(ValueError, OverflowError):
        is_number = re.fullmatch(r"[0-9.]+", text)
        seconds = float(text) if is_number else parsedate_to_datetime(text).timestamp() - time.time()
    return min(max(seconds, 0), RETRY_AFTER_SECONDS_MAX)


def _is_unanswered(result: object) -> bool:
    return isinstance(result, Refused) and result.cause not in _ANSWERS


def _plain_results(replies: list[Any], count: int) -> list[Any] | None:
    """Those of a batch that is answered in order, and without any error."""
    with suppress(KeyError, TypeError):
        results = [
            one["result"]
            for number, one in enumerate(replies, 1)
            if type(given := one["id"]) is int and given == number and "error" not in one
        ]
        return results if len(results) == len(replies) == count else None
    return None


class Rpc:
    """`has_spare` says whether another URL could take over, so that this one need not be waited for."""

    def __init__(
        self, endpoint: Endpoint, client: httpx.AsyncClient, manners: Manners, has_spare: Callable[[], bool]
    ) -> None:
        self.endpoint = endpoint
        self.manners = manners
        self.has_spare = has_spare
        self.report = endpoint.report_in(current_report() or SourceReport())
        rate = manners.requests_per_second
        most = BATCH_CALLS_MAX if rate is None else min(BATCH_CALLS_MAX, int(rate // _BATCHES_PER_SECOND_MIN))
        self.batch = Limit(max(1, most), max(1, most))
        self._client = client
        self._slots = asyncio.Semaphore(manners.concurrency)
        self._turn = asyncio.Lock()
        self._quiet_until = 0.0
        self._has_answered = False
        self._warned_at: dict[str, float] = {}

    def warn(self, event: str, **facts: Any) -> None:
        """One warning for a trouble that lasts. Its repeats are `INFO`."""
        now = time.monotonic()
        is_news = now - self._warned_at.get(event, -math.inf) > WARNING_SECONDS
        if is_news:
            self._warned_at[event] = now
        report(logging.WARNING if is_news else logging.INFO, event, node=str(self.endpoint), **facts)

    async def pause(self, failures: int) -> None:
        await asyncio.sleep(self.manners.back_off_seconds(failures))

    async def call(self, method: str, *params: Any, need: Need = Need.REQUIRED) -> Any:
        """The result. Raises `Refused`, `Denied`, or `UnavailableError` when the retries are spent."""
        return (await self._retried([(method, params)], need))[0]

    async def call_many(
        self, calls: Sequence[Call], need: Need = Need.REQUIRED, *, as_one: bool = False
    ) -> list[Any]:
        """Each call's result or `Refused`. With `as_one`, a batch counts only if all of it is answered."""
        results: list[Any] = [None] * len(calls)
        waiting = deque(range(len(calls)))

        async def send(places: list[int]) -> None:
            some = [calls[at] for at in places]
            try:
                answers = await self._retried(some, need if len(some) == 1 else Need.SHRINKABLE, as_one)
            except Refused as refusal:
                if len(some) > 1:
                    self.batch.refused(len(some), refusal.cause is Cause.LONG_BATCH)
                    waiting.extend(places)
                    return
                results[places[0]] = refusal
                return
            failures = []
            for at, answer in zip(places, answers, strict=True):
                results[at] = answer
                if _is_unanswered(answer):
                    waiting.append(at)
                    failures.append(answer.cause)
            if Cause.LONG_BATCH in failures or 2 * len(failures) > len(some):
                self.batch.refused(len(some), Cause.LONG_BATCH in failures)
            else:
                self.batch.served(len(some))
            if Cause.RATE in failures:
                await self.pause(1)

        while waiting:
            wave: list[list[int]] = []
            while waiting and len(wave) < self.manners.concurrency:
                wave.append([waiting.popleft() for _ in range(min(len(waiting), self.batch.size))])
            await together(map(send, wave))
        return results

    async def _retried(self, calls: Sequence[Call], need: Need, as_one: bool = False) -> list[Any]:
        """Of a batch, at least one call is answered."""
        failures = 0
        while True:
            try:
                return await self._reported(calls, need, as_one)
            except _Trouble as caught:
                trouble = caught.with_traceback(None)
            # From here on no exception is in hand, so none that holds the URL is chained to ours.
            failures += 1
            self._quiet_until = max(self._quiet_until, time.monotonic() + trouble.wait_seconds)
            # A batch may be more than a whole second's allowance, and would then never pass.
            may_be_size = trouble.cause not in _PASSING or (trouble.cause is Cause.RATE and len(calls) > 1)
            is_for_caller = may_be_size and (need is not Need.REQUIRED or trouble.code is not None)
            is_repeated = failures > min(1, self.manners.retries) or trouble.is_timeout
            is_for_caller &= self._has_answered or len(calls) > 1
            if is_for_caller and is_repeated:
                raise Refused(str(trouble), trouble.cause, trouble.code)
            method = calls[0][0]
            if failures > self._retries(trouble):
                raise UnavailableError(
                    f"{method} failed {failures} times at {self.endpoint}, last with: {trouble}. "
                    "Check the URL and the provider's status and limits, then run again."
                )
            seconds = max(trouble.wait_seconds, self.manners.back_off_seconds(failures))
            facts = {"problem": str(trouble), "method": method, "seconds": round(seconds, 2)}
            if trouble.cause is Cause.RATE:
                self.warn("waiting out a rate limit", **facts, remedy="Set requests_per_second below it.")
            elif is_for_caller:
                report(logging.DEBUG, "retrying a call", **facts)
            else:
                self.warn("retrying a call", **facts)
            await asyncio.sleep(seconds)

    async def _reported(self, calls: Sequence[Call], need: Need, as_one: bool) -> list[Any]:
        """A revert, or a refusal of too wide a range, is an answer and no error."""
        try:
            results = self._results(calls, need, as_one, *await self._exchange(calls))
        except (_Trouble, Denied) as failure:
            self.report.failed(str(failure))
            raise
        except Refused:
            self.report.answered()
            raise
        self.report.answered()
        return results

    def _retries(self, trouble: _Trouble) -> int:
        retries = self.manners.retries
        if self.has_spare():
            is_slow = trouble.is_timeout or trouble.wait_seconds > self.manners.back_off_seconds(3)
            return 0 if is_slow else min(retries, _RETRIES_BEFORE_FAILOVER)
        return retries if self._has_answered else min(retries, _FIRST_CONTACT_RETRIES)

    async def _take_turn(self, calls: int) -> None:
        """Providers count each call of a batch. Their request to wait is for all calls, too."""
        async with self._turn:
            while (seconds := self._quiet_until - time.monotonic()) > 0:
                await asyncio.sleep(seconds)
            if rate := self.manners.requests_per_second:
                self._quiet_until = time.monotonic() + calls / (rate * _SHARE_OF_RATE)

    async def _exchange(self, calls: Sequence[Call]) -> tuple[httpx.Response, bytes]:
        async with self._slots:
            await self._take_turn(len(calls))
            try:
                with self.report.requesting():
                    async with asyncio.timeout(self.manners.timeout_seconds):
                        return await self._send(calls)
            except TimeoutError:
                trouble = _Trouble(f"no reply in {self.manners.timeout_seconds:g} s")
                trouble.is_timeout = True
            except (httpx.HTTPError, OSError) as error:
                cause = Cause.OUTAGE if isinstance(error, httpx.ConnectError) else Cause.UNKNOWN
                trouble = _Trouble(self.endpoint.scrubbed(f"{type(error).__name__} {error}"), cause)
        raise trouble

    async def _send(self, calls: Sequence[Call]) -> tuple[httpx.Response, bytes]:
        parts, size = [], 0
        request = self.endpoint.request(self._client, request_body(calls))
        async with aclosing(await self._client.send(request, stream=True)) as response:
            async for part in response.aiter_bytes():
                parts.append(part)
                if (size := size + len(part)) > REPLY_BYTES_MAX:
                    problem = f"the reply is too large, over {REPLY_BYTES_MAX // 2**20} MiB"
                    raise Refused(problem, Cause.TOO_LARGE)
        return response, b"".join(parts)

    def _results(
        self, calls: Sequence[Call], need: Need, as_one: bool, response: httpx.Response, content: bytes
    ) -> list[Any]:
        reply = reply_to(calls, content)
        method, status = calls[0][0], response.status_code
        if len(calls) > 1 and isinstance(reply, list):
            if status == 200 and (plain := _plain_results(reply, len(calls))):
                self._has_answered = True
                return plain
            by_id = {str(one.get("id")): one for one in reply if isinstance(one, dict)}
            results = [
                self._result(call[0], by_id.get(str(number)), response)
                for number, call in enumerate(calls, 1)
            ]
            failures = list(filter(_is_unanswered, results))
            if not failures or (len(failures) < len(calls) and not as_one):
                self._has_answered = True
                return results
            # An error may come without an id, and then stands for the whole batch.
            stated = [one for one in reply if isinstance(one, dict) and one.get("error")]
            refusal = self._result(method, stated[0], response) if stated else failures[0]
        else:
            reply = reply[0] if isinstance(reply, list) and reply else reply
            refusal = self._result(method, reply, response)
            if not isinstance(refusal, Refused):
                if len(calls) > 1:
                    raise _Trouble("the reply to a batch is not a list")
                self._has_answered = True
                return [refusal]
        code, cause = refusal.code, refusal.cause
        is_denied = status == 401 or (status in (402, 403, 404, 405) and code is None) or 300 <= status < 400
        if cause is not Cause.RATE and (is_denied or code == _METHOD_NOT_FOUND):
            if len(calls) > 1 or need is Need.OPTIONAL:
                raise Refused(str(refusal), Cause.UNKNOWN, code)
            raise Denied(f"{self.endpoint} does not allow {method}: {refusal}. Check the URL and its key.")
        self._has_answered |= cause is not Cause.UNKNOWN and cause is not Cause.OUTAGE
        if cause is not Cause.UNKNOWN and cause not in _PASSING:
            raise refusal
        trouble = _Trouble(str(refusal), cause, code)
        trouble.is_timeout = status in (408, 504, 524) or bool(re.search("time(d )?out", str(refusal), re.I))
        trouble.wait_seconds = _retry_after_seconds(response)
        raise trouble

    def _result(self, method: str, reply: Any, response: httpx.Response) -> Any:
        """One call's result, or its `Refused`."""
        status = response.status_code
        error = reply.get("error") if isinstance(reply, dict) else None
        if error is None and status == 200:
            if isinstance(reply, dict) and "result" in reply:
                return reply["result"]
            return Refused("the reply is cut off, or is not JSON-RPC")
        if not isinstance(error, dict):
            words = reply.get("message") if isinstance(reply, dict) else None
            error = {"message": error or words or response.reason_phrase}
        code, data = error.get("code"), error.get("data")
        message = (
            f"{error.get('message')}: {data}" if data and isinstance(data, str) else error.get("message")
        )
        message = str(message)[:1000]
        problem = self.endpoint.scrubbed(message)
        problem += f" (HTTP {status})" if code is None else f" (code {self.endpoint.scrubbed(code)})"
        return Refused(problem, cause_of(method, status, code, message), code)
