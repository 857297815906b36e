"""JSON-RPC calls over HTTP, which outlast a provider's passing troubles."""

import asyncio
import json
import logging
import random
import re
import time
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from shardstore.errors import InputError, UnavailableError
from shardstore.evm._live.endpoint import Endpoint
from shardstore.evm._logging import report

REPLY_BYTES_MAX = 256 * 2**20
BACK_OFF_SECONDS_MAX = 30
RETRY_AFTER_SECONDS_MAX = 600
# A URL that has never answered is more likely mistyped than down.
_FIRST_CONTACT_RETRIES = 2
_METHOD_NOT_FOUND = -32601
# Codes do not tell a rate limit from a range limit: -32005 stands for both.
_RATE_LIMIT = re.compile(
    r"rate.?limit|request rate|too many requests|per second|throughput|request (count|limit)|/second", re.I
)


@dataclass(frozen=True, slots=True)
class Patience:
    poll_seconds: float
    timeout_seconds: float
    retries: int

    def back_off_seconds(self, failures: int) -> float:
        """Doubles with each failure. The jitter keeps concurrent calls from returning together."""
        seconds = min(self.poll_seconds * 2.0 ** min(failures - 2, 30), BACK_OFF_SECONDS_MAX)
        return seconds * random.uniform(0.75, 1)


class Refused(Exception):
    """The node declined a request. A smaller or a later one may succeed."""


class _Trouble(Exception):
    """A failure that the same request may not meet again."""

    def __init__(self, message: str, *, is_overload: bool = False, wait_seconds: float = 0) -> None:
        super().__init__(message)
        self.is_overload = is_overload
        self.wait_seconds = wait_seconds


def _retry_after_seconds(response: httpx.Response) -> float:
    text = response.headers.get("retry-after", "")
    seconds = 0.0
    with suppress(ValueError, OverflowError):
        is_number = re.fullmatch(r"[0-9.]+", text)
        seconds = float(text) if is_number else parsedate_to_datetime(text).timestamp() - time.time()
    return min(max(seconds, 0), RETRY_AFTER_SECONDS_MAX)


def _request(number: int, method: str, params: Sequence[Any]) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


class Rpc:
    def __init__(self, endpoint: Endpoint, client: httpx.AsyncClient, patience: Patience, width: int) -> None:
        self.endpoint = endpoint
        self._client = client
        self._patience = patience
        self._slots = asyncio.Semaphore(width)
        self._quiet_until = 0.0
        self._has_answered = False

    async def call(self, method: str, *params: Any, can_shrink: bool = False) -> Any:
        """The result. With `can_shrink`, a time-out counts as a refusal: the caller will ask for less."""
        return await self._retried(method, _request(1, method, params), can_shrink)

    async def call_many(self, method: str, params: Sequence[Sequence[Any]]) -> list[Any]:
        """The results of one batch, with `None` for each call in it that failed."""
        batch = [_request(at, method, one) for at, one in enumerate(params)]
        replies = await self._retried(method, batch, True)
        results = {str(reply.get("id")): reply.get("result") for reply in replies if isinstance(reply, dict)}
        return [results.get(str(at)) for at in range(len(params))]

    async def _retried(self, method: str, body: object, can_shrink: bool) -> Any:
        failures = 0
        while True:
            try:
                return self._result(method, body, *await self._exchange(body))
            except _Trouble as trouble:
                problem, is_overload, wait_seconds = str(trouble), trouble.is_overload, trouble.wait_seconds
            # From here on no exception is in hand, so none that holds the URL is chained to ours.
            if is_overload and can_shrink:
                raise Refused(problem)
            failures += 1
            retries = self._patience.retries
            if failures > (retries if self._has_answered else min(retries, _FIRST_CONTACT_RETRIES)):
                raise UnavailableError(
                    f"{method} failed {failures} times at {self.endpoint}, last with: {problem}. "
                    "Check the URL and the provider's status and limits, then run again."
                )
            seconds = max(wait_seconds, self._patience.back_off_seconds(failures))
            facts = {"node": str(self.endpoint), "method": method, "seconds": round(seconds, 2)}
            report(logging.WARNING, "retrying a call", problem=problem, **facts)
            self._quiet_until = max(self._quiet_until, time.monotonic() + wait_seconds)
            await asyncio.sleep(seconds)

    async def _exchange(self, body: object) -> tuple[httpx.Response, bytearray]:
        async with self._slots:
            # The provider's request to wait is for all calls, not only the one that it answered.
            while (seconds := self._quiet_until - time.monotonic()) > 0:
                await asyncio.sleep(seconds)
            content = bytearray()
            try:
                async with asyncio.timeout(self._patience.timeout_seconds):
                    request = self.endpoint.request(self._client, body)
                    async with aclosing(await self._client.send(request, stream=True)) as response:
                        async for part in response.aiter_bytes():
                            content += part
                            if len(content) > REPLY_BYTES_MAX:
                                raise Refused(f"the reply is too large, over {REPLY_BYTES_MAX // 2**20} MiB")
            except TimeoutError:
                raise _Trouble(
                    f"no reply in {self._patience.timeout_seconds:g} s", is_overload=True
                ) from None
            except (httpx.HTTPError, OSError) as error:
                raise _Trouble(self.endpoint.scrubbed(f"{type(error).__name__} {error}")) from None
        return response, content

    def _result(self, method: str, body: object, response: httpx.Response, content: bytearray) -> Any:
        reply: Any = None
        with suppress(ValueError, RecursionError):
            reply = json.loads(content)
        status = response.status_code
        error = reply.get("error") if isinstance(reply, dict) else None
        if status == 200 and error is None:
            if (
                isinstance(reply, list)
                if isinstance(body, list)
                else isinstance(reply, dict) and "result" in reply
            ):
                self._has_answered = True
                return reply if isinstance(body, list) else reply["result"]
            raise _Trouble("the reply is cut off, or is not JSON-RPC", is_overload=isinstance(body, list))
        details = error if isinstance(error, dict) else {"message": error or response.reason_phrase}
        code = details.get("code")
        problem = self.endpoint.scrubbed(
            f"{details.get('message')} ({f'HTTP {status}' if code is None else f'code {code}'})"
        )
        if status == 429 or code == 429 or _RATE_LIMIT.search(str(details.get("message"))):
            self._has_answered = True
            raise _Trouble(problem, wait_seconds=_retry_after_seconds(response))
        if status == 408 or (status >= 500 and code is None):
            is_overload = status in (408, 504, 524)
            raise _Trouble(problem, is_overload=is_overload, wait_seconds=_retry_after_seconds(response))
        is_denied = status == 401 or (status in (402, 403, 404, 405) and code is None) or 300 <= status < 400
        if (is_denied or code == _METHOD_NOT_FOUND) and not isinstance(body, list):
            raise InputError(
                f"{self.endpoint} does not allow {method}: {problem}. Check the URL and its key."
            )
        raise Refused(problem) if self._has_answered else _Trouble(problem)
