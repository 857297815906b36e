"""`follow` through a provider that limits, fails, lags and echoes keys."""

import asyncio
import base64
import logging
import random
import time
import traceback
from contextlib import aclosing
from email.utils import formatdate

import anyio
import pytest

from shardstore import Clock, evm
from shardstore.errors import InputError, UnavailableError
from support.anvil import Transfer, anvil
from support.rpc_proxy import Reply, method_of, range_width, result, rpc_error, rpc_proxy
from support.waiting import until

TOKEN, ALICE, BOB = ("0x" + pair * 20 for pair in ("11", "aa", "bb"))
LAST = 150


@pytest.fixture(scope="module")
def chain():
    """Every third of the first blocks pays its own number twice. All of those lie far below the head."""
    with anvil() as started:
        started.mine(*([Transfer(TOKEN, ALICE, BOB, n)] * (2 * (n % 3 == 0)) for n in range(1, LAST + 1)))
        started.mine_empty(70)
        yield started


async def check(chain, url, first=0, last=LAST, **options):
    source = evm.follow(url, first_block=first, last_block=last, **{"poll_seconds": 0.002} | options)
    blocks = [block async for block in source]
    paid = [(c.number, c.timestamp, one.amount) for c, logs in blocks for one in evm.erc20_transfers(logs)]
    numbers = [n for n in range(max(first, 1), min(last, LAST) + 1) if n % 3 == 0]
    assert paid == [(n, chain.time_of(0) + 12 * n, n) for n in numbers for _ in range(2)]
    assert blocks[-1][0].number == last


@pytest.mark.parametrize(
    "refusal",
    [
        rpc_error(-32005, "query returned more than 10000 results. Try with this block range [0x0, 0xf]."),
        rpc_error(-32602, "Log response size exceeded.", 400),
        rpc_error(-32000, "block range is too wide"),
        rpc_error(-32614, "eth_getLogs is limited to a 5 range", 413),
        rpc_error(-32603, "query timeout exceeded", 500),
        Reply(b"<html>Too Large</html>", 413),
        Reply(b"", 504),
    ],
)
async def test_ranges_adapt_to_a_limit(chain, refusal):
    with rpc_proxy(chain.url, lambda request: refusal if range_width(request) > 5 else None) as proxy:
        await check(chain, proxy.url, last=70)
    widths = list(filter(None, map(range_width, proxy.requests)))
    assert sum(width > 5 for width in widths) <= 12
    assert len(widths) < 35


async def test_ranges_widen_where_there_is_no_limit(chain):
    with rpc_proxy(chain.url) as proxy:
        await check(chain, proxy.url, concurrency=1)
    assert list(filter(None, map(range_width, proxy.requests))) == [16, 32, 64, 39]


async def test_a_provider_that_serves_logs_by_hash_alone(chain):
    with rpc_proxy(chain.url, lambda r: rpc_error(-32000, "no ranges") if range_width(r) else None) as proxy:
        await check(chain, proxy.url, last=20)


async def test_requests_that_time_out_are_narrowed_or_repeated(chain):
    stalls = [Reply(delay_seconds=60)]

    def stall(request):
        return Reply(delay_seconds=60) if range_width(request) > 8 else stalls.pop() if stalls else None

    with rpc_proxy(chain.url, stall) as proxy:
        await check(chain, proxy.url, last=15, timeout_seconds=0.3)


@pytest.mark.parametrize("batches", ["served", "refused", "at most 3", "partly failed"])
async def test_times_come_from_headers_where_logs_lack_them(chain, batches):
    def rule(request):
        if method_of(request) == "eth_getLogs":
            return result(
                [
                    log | {"blockTimestamp": "0x0"}
                    if batches == "served"
                    else {key: log[key] for key in log if key != "blockTimestamp"}
                    for log in proxy.forward(request)["result"]
                ]
            )
        if method_of(request) != "batch":
            return None
        if batches == "refused" or (batches == "at most 3" and len(request) > 3):
            return rpc_error(-32600, "batch too large")
        replies = proxy.forward(request)[::-1]
        return Reply(replies[1:] if batches == "partly failed" else replies)

    with rpc_proxy(chain.url, rule) as proxy:
        await check(chain, proxy.url)
    assert "batch" in map(method_of, proxy.requests)


@pytest.mark.parametrize("seed", range(2))
async def test_a_provider_that_fails_a_quarter_of_all_requests(chain, seed):
    chance = random.Random(seed)
    failures = [
        Reply(b"slow down", 429),
        rpc_error(-32005, "project ID request rate exceeded"),
        Reply(b"<html>Bad Gateway</html>", 502),
        Reply(b'{"jsonrpc": "2.0", "resu'),
        Reply(hang_up=True),
        result(None),
        rpc_error(-32000, "unknown block"),
    ]

    def fail(request):
        return chance.choice(failures) if len(proxy.requests) > 1 and chance.random() < 0.25 else None

    with rpc_proxy(chain.url, fail) as proxy:
        await check(chain, proxy.url, first=100, last=LAST + 15, retries=40, poll_seconds=0.0005)


async def test_a_rate_limit_does_not_narrow_the_range(chain):
    limits = [rpc_error(-32005, "daily request count exceeded, request rate limited")] * 2
    with rpc_proxy(
        chain.url, lambda request: limits.pop() if limits and range_width(request) else None
    ) as proxy:
        await check(chain, proxy.url, last=15)
    assert list(filter(None, map(range_width, proxy.requests))) == [16, 16, 16]


@pytest.mark.parametrize("as_date", [False, True])
async def test_retry_after_is_obeyed(chain, monkeypatch, as_date):
    class Asleep(Exception):
        pass

    async def sleep(seconds, real=asyncio.sleep):
        if seconds > 1:
            raise Asleep(seconds)
        await real(seconds)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    value = formatdate(time.time() + 300, usegmt=True) if as_date else "300"
    limited = Reply(status=429, headers={"Retry-After": value})
    with rpc_proxy(chain.url, lambda _: limited) as proxy, pytest.raises(Asleep) as caught:
        await check(chain, proxy.url)
    assert 200 < caught.value.args[0] <= 300
    assert len(proxy.requests) == 1


def on_logs(reply):
    return lambda request: reply if method_of(request) == "eth_getLogs" else None


LOG = {"address": TOKEN, "topics": [], "data": "0x", "blockNumber": "0x999", "logIndex": "0x0"}


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (lambda _: Reply(status=401), InputError, "Unauthorized.*Check the URL and its key"),
        (lambda _: Reply(status=301, headers={"Location": "/elsewhere"}), InputError, "HTTP 301"),
        (lambda _: Reply(b"<html>Welcome</html>"), UnavailableError, "not JSON-RPC"),
        (lambda _: Reply(status=503), UnavailableError, "failed 3 times.*HTTP 503"),
        (lambda _: result({"number": "0x1"}), UnavailableError, "header .* is malformed"),
        (lambda _: rpc_error(-32000, "Sign in"), UnavailableError, "failed 3 times.*Sign in"),
        (lambda _: result(None), UnavailableError, "does not have block latest"),
        (on_logs(rpc_error(-32601, "method not found")), InputError, "does not allow eth_getLogs"),
        (on_logs(rpc_error(-32005, "more than 1 results")), UnavailableError, "block 0 alone.*Narrow"),
        (on_logs(rpc_error(4444, "pruned history unavailable")), UnavailableError, "pruned history"),
        (on_logs(result([LOG | {"data": "0x1"}])), UnavailableError, "log 1: data '0x1' has an odd"),
        (on_logs(result([LOG | {"blockNumber": "0x3"}])), UnavailableError, "do not fit"),
    ],
)
async def test_a_lasting_failure_is_one_clear_error(chain, rule, error, message):
    with rpc_proxy(chain.url, rule) as proxy, pytest.raises(error, match=message):
        await check(chain, proxy.url, retries=2)


SECRETS = "pathSECRETkey", "querySECRETkey", "passSECRETword"


def with_secrets(url):
    return url.replace("//", f"//user:{SECRETS[2]}@") + f"/v3/{SECRETS[0]}?apikey={SECRETS[1]}"


def assert_discreet(error):
    shown = traceback.TracebackException.from_exception(error, capture_locals=True)
    del shown.stack[0]
    # The provider's own words may be in a local variable. The URL is in none.
    assert "/v3/" + SECRETS[0] not in "".join(shown.format()).replace("echo:/v3/", "")
    assert "SECRET" not in "".join(traceback.format_exception(error))


@pytest.mark.parametrize(
    "failure",
    [
        Reply(hang_up=True),
        Reply({"error": f"unknown key {SECRETS[1]}"}, 401),
        rpc_error(-32000, f"echo:/v3/{SECRETS[0]}"),
        rpc_error(429, f"rate limit of {SECRETS[0]}"),
    ],
)
async def test_keys_reach_the_provider_and_nothing_else(chain, caplog, capfd, failure):
    caplog.set_level(logging.DEBUG)
    with rpc_proxy(chain.url, on_logs(failure)) as proxy:
        source = evm.follow(with_secrets(proxy.url), poll_seconds=0.002, retries=1)
        with pytest.raises((InputError, UnavailableError), match=proxy.url) as caught:
            await anext(source)
    password = base64.b64encode(f"user:{SECRETS[2]}".encode()).decode()
    assert proxy.credentials == {(f"/v3/{SECRETS[0]}?apikey={SECRETS[1]}", f"Basic {password}")}
    assert f"POST {proxy.url}" in caplog.text
    assert "SECRET" not in caplog.text + repr(source)
    assert capfd.readouterr() == ("", "")
    assert_discreet(caught.value)


@pytest.mark.parametrize("url", ["ws://127.0.0.1", "http://127.0.0.1:port", "http://127.0.0.1:99999", "//"])
def test_a_wrong_url_is_not_quoted(url):
    with pytest.raises(InputError, match="must be http") as caught:
        evm.follow(with_secrets(url))
    assert_discreet(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"address": "0x12"}, "address '0x12'"),
        ({"address": []}, "empty"),
        ({"topics": "0x" + "00" * 32}, "list of at most 4"),
        ({"topics": ["Transfer"]}, "topic 'Transfer' is not hex"),
        ({"first_block": -1}, "first_block"),
        ({"first_block": "earliest"}, 'first_block must be an integer or "latest"'),
        ({"confirmations": "pending"}, '"safe" or "finalized"'),
        ({"filters": [evm.Filter()], "address": TOKEN}, "beside filters"),
        ({"requests_per_second": 0}, "requests_per_second"),
        ({"every_block": 1}, "True or False"),
        ({"cache": __file__}, "must name a folder"),
        ({"first_block": 5, "last_block": 4}, "last_block must be an integer of at least 5"),
        ({"confirmations": True}, "confirmations"),
        ({"concurrency": 0}, "from 1 to 64"),
        ({"poll_seconds": float("nan")}, "poll_seconds"),
        ({"history": [Clock(2), Clock(1)]}, "oldest first"),
        ({"history": None}, "db.history"),
    ],
)
def test_a_wrong_argument_is_refused_at_the_call(chain, options, message):
    with pytest.raises(InputError, match=message):
        evm.follow(chain.url, **options)


@pytest.mark.parametrize("how", ["aclose", "cancel", "anyio scope"])
async def test_closing_leaves_no_task_and_no_connection(chain, how):
    def stall_later_ranges(request):
        is_later = range_width(request) and request["params"][0]["fromBlock"] != "0x0"
        return Reply(hang_up=True, delay_seconds=0.5) if is_later else None

    before = asyncio.all_tasks()
    with rpc_proxy(chain.url, stall_later_ranges) as proxy:
        async with aclosing(evm.follow(proxy.url)) as source:
            while (await anext(source))[0].number < 15:
                assert len(asyncio.all_tasks()) > len(before)
            if how == "cancel":
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(anext(source), 0.05)
            elif how == "anyio scope":
                with anyio.move_on_after(0.05) as scope:
                    await anext(source)
                assert scope.cancelled_caught
            assert how == "aclose" or asyncio.all_tasks() == before
        assert asyncio.all_tasks() == before
        await until(lambda: not proxy.connections)
