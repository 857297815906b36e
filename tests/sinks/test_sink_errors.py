"""Wrong arguments and unreachable targets."""

import socket
import sys
import traceback

import pytest

import shardstore
from shardstore import InputError, StateError, Store, UnavailableError, sinks

SECRET = "hunter2"


@pytest.fixture
async def db():
    async with shardstore.open([Store("counts")]) as opened:
        yield opened


@pytest.fixture
def dead_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


async def failure(kind, url, db, **options):
    with pytest.raises(kind) as caught:
        async with sinks.open(url, db, **options):
            pass
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        None,
        "",
        "out.db",
        "sqlite://out.db",
        "sqlite:///",
        "sqlite:///:memory:",
        "sqlite:///a\0",
        "sqlite:///a?b=1",
    ],
)
async def test_a_wrong_url_is_shown_the_right_forms(db, url):
    assert "sqlite:///relative.db" in await failure(InputError, url, db)


@pytest.mark.parametrize(
    "form",
    [
        "mysql://me:{secret}@{host}/db",
        "me:{secret}@{host}/db",
        "postgresql://me:{secret}/x@{host}/db",
        "postgresql://me:1/{secret}@{host}/db",
        "postgresql://me:x@{secret}@{host}/db",
        "postgresql://me:1#{secret}@{host}/db",
        "postgresql://me:1?{secret}@{host}/db",
        "postgresql://me:[{secret}@{host}/db",
        "postgresql://me:{secret}",
        "postgresql://me:{secret}@127.0.0.1:99999/db",
        "postgresql://me@{host}/db?password=x&{secret}",
        "postgresql://me:{secret}@{host}/db?sslmode=sometimes",
    ],
)
async def test_a_malformed_url_never_shows_its_password(db, form, dead_port):
    assert "URL" in await failure(InputError, form.format(secret=SECRET, host=f"127.0.0.1:{dead_port}"), db)


@pytest.mark.parametrize("form", ["postgresql://me:{}@{}/db", "postgres://me@{1}/db?password={0}"])
async def test_a_server_that_is_down_is_named(db, form, dead_port):
    message = await failure(UnavailableError, form.format(SECRET, f"127.0.0.1:{dead_port}"), db)
    assert f"postgresql://127.0.0.1:{dead_port}/db" in message


async def test_a_refused_login_names_its_cause(db, cluster):
    wrong_password = cluster.url.replace(cluster.password, SECRET)
    assert "password authentication failed" in await failure(InputError, wrong_password, db)
    assert "does not exist" in await failure(InputError, cluster.url + "_missing", db)
    assert "search_path=NAME" in await failure(InputError, cluster.url + "?search_path=missing", db)


async def test_a_role_without_rights_is_told_so(db, cluster, postgres_target):
    ((schema,),) = await postgres_target.query("SELECT current_schema()")
    await postgres_target.query(f"CREATE ROLE {schema} LOGIN PASSWORD '{SECRET}/@'")
    await postgres_target.query(f"GRANT USAGE ON SCHEMA {schema} TO {schema}")
    url = postgres_target.url.replace(f"{cluster.user}:{cluster.password}", f"{schema}:{SECRET}%2F%40")
    assert "Use a role that may create" in await failure(InputError, url, db)


async def test_no_repr_shows_the_password(db, cluster, postgres_target):
    opening = sinks.open(postgres_target.url, db)
    async with opening as sink:
        assert f"127.0.0.1:{cluster.port}" in repr(sink)
        assert cluster.password not in repr((opening, sink, vars(sink), sink.apply))


async def test_a_missing_driver_is_named(db, monkeypatch, dead_port):
    monkeypatch.setitem(sys.modules, "asyncpg", None)
    monkeypatch.delitem(sys.modules, "shardstore.sinks._postgres", raising=False)
    assert "pip install asyncpg" in await failure(InputError, f"postgresql://127.0.0.1:{dead_port}/db", db)


async def test_a_wrong_file_is_named_and_left_alone(db, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("not a database\n" * 100)
    assert str(notes) in await failure(StateError, f"sqlite:///{notes}", db)
    assert notes.read_text() == "not a database\n" * 100
    for path in (tmp_path, tmp_path / "missing" / "out.db"):
        assert "folder that exists" in await failure(InputError, f"sqlite:///{path}", db)


async def test_a_relative_file_is_in_the_working_folder(db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with sinks.open("sqlite:///my 100%.db", db):
        assert (tmp_path / "my 100%.db").exists()


async def test_wrong_arguments_are_refused_before_a_file_is_made(db, sqlite_target):
    url = sqlite_target.url
    assert "The stores are: counts" in await failure(InputError, url, db, stores=["count"])
    assert "no store 7" in await failure(InputError, url, db, stores=7)
    assert "empty" in await failure(InputError, url, db, stores=[])
    assert "True or False" in await failure(InputError, url, db, keep_closed="no")
    assert "open database" in await failure(InputError, url, shardstore.open([]))
    assert not sqlite_target.path.exists()
    async with sinks.open(url, db) as sink:
        with pytest.raises(InputError, match="a Commit or an Undo"):
            await sink.apply(sink.position)
