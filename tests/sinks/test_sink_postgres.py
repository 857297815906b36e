"""What is particular to PostgreSQL: libpq's options, a pooler, and the planner."""

import asyncio
import socket
from contextlib import closing

import asyncpg
import psutil
import pytest
import trustme
from sink_targets import commit

import shardstore
from shardstore import InputError, Store, UnavailableError, Window, sinks
from support.commands import cli
from support.paths import EXAMPLES
from support.postgres import pgbouncer, postgres
from support.transfers import write_transfers
from support.waiting import until

COUNTS = Store("counts", "add", "bigint", windows=[Window("h", 3600)])
ITEMS = Store("items", "append", "bytes")


@pytest.fixture
async def db():
    async with shardstore.open([COUNTS, ITEMS]) as opened:
        yield opened


@pytest.fixture(scope="module")
def pooler_port(cluster):
    with pgbouncer(cluster) as port:
        yield port


@pytest.fixture
def pooled_url(cluster, postgres_target, pooler_port):
    return postgres_target.url.replace(f":{cluster.port}/", f":{pooler_port}/")


async def write_through(url, db, blocks=1):
    async with sinks.open(url, db, keep_closed=True) as sink:
        for _ in range(blocks):
            number = db.head.number + 1 if db.head else 1
            writes = {"counts": [("add", 1, f"h:{number}", 1)], "items": [("append", 1, "k", b"x")]}
            await sink.apply(await commit(db, number, number * 3600, **writes))


async def refusal(url, db, kind=InputError):
    with pytest.raises(kind) as caught:
        await write_through(url, db)
    return str(caught.value)


async def test_runs_follow_each_other_through_a_pooler(db, postgres_target, pooled_url):
    plain = pooled_url.partition("?")[0]
    others = [await asyncpg.connect(plain, statement_cache_size=0) for _ in range(3)]
    for statement in ("BEGIN", "COMMIT"):  # so that the pool has several sessions to hand out
        for other in others:
            await other.execute(statement)
    for url in (pooled_url, pooled_url.replace("?search_path=", "?options=-c%20search_path%3D"), pooled_url):
        await write_through(url, db, blocks=4)
        await postgres_target.assert_mirrors(db)
    assert len(await postgres_target.closed(COUNTS)) == 11
    left_behind = (
        "SELECT (SELECT count(*) FROM pg_prepared_statements WHERE name != ''),"
        " array(SELECT name FROM pg_settings WHERE source = 'session' AND setting != reset_val)"
    )
    for other in others:
        assert tuple(await other.fetchrow(left_behind)) == (0, [])
        await other.close()


async def test_a_second_process_runs_through_the_same_pooler(postgres_target, pooled_url, tmp_path):
    """Each process would give its prepared statements the same names."""
    run = ["run", EXAMPLES / "hourly_tokens.py", "logs.jsonl", "--state", "state"]
    try:
        for blocks in (3, 6):
            write_transfers(tmp_path / "logs.jsonl", blocks)
            cli(*run, "--sink", pooled_url.partition("?")[0], cwd=tmp_path)
        assert set(await postgres_target.query("SELECT block_number FROM public.shardstore_tables")) == {(6,)}
    finally:
        await postgres_target.query("DROP SCHEMA public CASCADE")
        await postgres_target.query("CREATE SCHEMA public")


async def test_what_a_pooler_refuses_is_a_mistake_and_no_outage(db, cluster, pooled_url):
    assert "authentication failed" in await refusal(pooled_url.replace(cluster.password, "wrong"), db)
    assert "work_mem" in await refusal(pooled_url + "&work_mem=8MB", db)
    assert "missing" in await refusal(pooled_url.replace("/postgres?", "/missing?"), db)


@pytest.mark.parametrize(
    "options",
    [
        "connect_timeout=10&channel_binding=prefer&gssencmode=disable&sslcompression=0&sslsni=1",
        "connect_timeout=0&channel_binding=disable&client_encoding=auto&target_session_attrs=read-write",
        "keepalives=1&keepalives_idle=30&keepalives_interval=5&keepalives_count=3&tcp_user_timeout=9000&",
        "hostaddr=127.0.0.1&sslmode=prefer&requiressl=0&load_balance_hosts=disable&replication=false",
    ],
)
async def test_options_of_psql_are_taken(db, postgres_target, options):
    await write_through(f"{postgres_target.url}&{options}", db)
    await postgres_target.assert_mirrors(db)


async def test_options_take_effect(db, cluster, postgres_target):
    url = postgres_target.url.replace(f":{cluster.port}/", "/") + f"&port={cluster.port}"
    url += "&fallback_application_name=mine&keepalives_interval=77"
    async with sinks.open(url, db):
        query = "SELECT client_port FROM pg_stat_activity WHERE application_name = 'mine'"
        ((port,),) = await postgres_target.query(query)
        (link,) = [one for one in psutil.Process().net_connections() if one.laddr.port == port]
        with closing(socket.fromfd(link.fd, link.family, link.type)) as same:
            assert same.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL) == 77


async def test_a_silent_server_is_given_the_connect_timeout(db):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://me@127.0.0.1:{silent.getsockname()[1]}/db?connect_timeout=1"
        async with asyncio.timeout(20):
            assert "Timeout" in await refusal(url, db, UnavailableError)


@pytest.mark.parametrize(
    "option",
    [
        "channel_binding=require",
        "require_auth=scram-sha-256",
        "gssencmode=require",
        "sslcertmode=require",
        "sslcrldir=revoked",
        "requirepeer=postgres",
        "sslrootcert=system&sslmode=require",
        "sslrootcert=missing.pem&sslmode=verify-ca",
        "connect_timeout=soon",
        "service=missing",
    ],
)
async def test_an_option_that_cannot_be_met_is_refused_by_name(db, postgres_target, option):
    message = await refusal(f"{postgres_target.url}&{option}", db)
    assert option.partition("=")[0] in message
    assert "unrecognized" not in message
    assert await postgres_target.block_ids() == set()


@pytest.mark.parametrize("demand", ["ssl=true", "requiressl=1", "sslmode=require"])
async def test_a_demand_for_tls_is_never_met_in_the_clear(db, postgres_target, demand):
    assert "rejected SSL" in await refusal(f"{postgres_target.url}&{demand}", db, UnavailableError)


async def test_the_systems_certificates_vouch_for_the_server(db, monkeypatch, tmp_path):
    authority, trusted = trustme.CA(), tmp_path / "trusted.pem"
    monkeypatch.setenv("SSL_CERT_FILE", str(trusted))
    with postgres(authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes()) as secure:
        url = f"{secure.url}?sslrootcert=system"
        trustme.CA().cert_pem.write_to_path(trusted)
        assert "certificate verify failed" in await refusal(url, db)
        authority.cert_pem.write_to_path(trusted)
        await write_through(url, db)
        assert db.head.number == 1


async def test_demands_of_variables_and_services_count_too(db, postgres_target, monkeypatch, tmp_path):
    url = postgres_target.url
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    assert "PGCHANNELBINDING" in await refusal(url, db)
    await write_through(url + "&channel_binding=prefer", db)
    monkeypatch.delenv("PGCHANNELBINDING")
    (tmp_path / "services").write_text("[bound]\nchannel_binding=require\n[tls]\nsslmode=require\n")
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    assert "channel_binding" in await refusal(url + "&service=bound", db)
    monkeypatch.setenv("PGSERVICE", "tls")
    assert "rejected SSL" in await refusal(url, db, UnavailableError)


async def test_a_table_that_was_never_analysed_is_not_scanned(db, postgres_target):
    blocks, width = 30, 200
    async with sinks.open(postgres_target.url, db) as sink:
        await postgres_target.query("ALTER TABLE counts SET (autovacuum_enabled = off)")
        for number in range(blocks):
            keys = [f"k:{number}:{at}" for at in range(width)]
            gone = [("delete", 1, f"k:{number - 1}:{at}") for at in range(width // 4)]
            await sink.apply(await commit(db, number, number, counts=[("add_many", 1, keys, 1), *gone]))
    counts = (
        "SELECT n_tup_del, seq_tup_read + idx_tup_read FROM pg_stat_user_tables"
        " JOIN pg_stat_user_indexes USING (relid) WHERE relid = 'counts'::regclass"
    )

    async def reported():  # by a session, as it ends
        (found,) = await postgres_target.query(counts)
        return found[0] >= (blocks - 1) * width // 4 and found

    deleted, read = await until(reported)
    assert read <= 2 * deleted
