import re
import shutil

import pytest

import shardstore
from shardstore import InputError
from shardstore._node.config import Config
from shardstore._node.node import Node
from support.blocks import commit
from support.commands import refused
from support.nodes import NodeProcess
from support.paths import ROOT

STORE = '[stores.counts]\npolicy = "add"\nvalue_type = "bigint"\n'
SOURCE = f'pipeline = "{ROOT}/examples/candles.py"\n[source]\n'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("shard = 2\n" + STORE, "shard: there is no such key. Did you mean shards"),
        ('shards = "2"\n' + STORE, "shards: it should be a valid integer, not '2'"),
        ("shards = 0\n" + STORE, "shards: it should be greater than"),
        (STORE + "shards = 2", r"stores\.counts\.shards: this key belongs at the top"),
        (STORE.replace('"add"', '"sum"'), r"stores\.counts: .*unknown policy 'sum'\. Use one of"),
        ('[stores.counts]\npolicy = "add"', r"stores\.counts\.value_type: this key is missing"),
        (STORE + 'max_bytes = "1GB"', r"stores\.counts\.max_bytes: .*'1GB'"),
        (STORE + 'windows = [{segment = "h", second = 1}]', r"windows\[0\]\.second: .*Did you mean seconds"),
        ('listen = "localhost:7420"\n' + STORE, "listen: .*tcp://host:port"),
        ('listen = "tcp://0.0.0.0:7420"\n' + STORE, "listen: .*needs a token"),
        (STORE + '[http]\nlisten = "tcp://[::]:80"', r"http\.listen: .*needs a token"),
        ('token = "hunter2"\n' + STORE, "token: a token is not kept in this file"),
        ('token_file = "missing"\n' + STORE, "token_file: .*missing: No such file"),
        (STORE + '[tls]\ncertificate_file = "node.toml"', "tls: .*PEM"),
        (STORE + "[[sinks]]\nkeep_closed = true", r"sinks\[0\]: give one of url and url_env"),
        (STORE + '[[sinks]]\nurl = "x"\nprefix = "sqlite_"', r"sinks\[0\].prefix: 'sqlite_' cannot start"),
        (STORE + '[[sinks]]\nurl_env = "NO_SUCH_VARIABLE"', "NO_SUCH_VARIABLE is not set"),
        (STORE + '[source]\nfiles = ["x"]', "pipeline: .*need each other"),
        (SOURCE + 'url = ["http://a/hunter2", 5]', "source.url: it should be text in quotes, or a list"),
        (SOURCE + "url = []", "source.url: it should be text"),
        (SOURCE + 'url_env = "http://a/hunter2"', "source.url_env: this must name a variable"),
        (SOURCE + 'url = "http://a"\nrpc_env = ["NO_SUCH_VARIABLE"]', "rpc_env: the variable NO_SUCH"),
        (SOURCE + 'url = "http://a"\nrpc = "ws://a/hunter2"', "source: .*http://HOST"),
        (SOURCE + 'url = "http://a"\nfiles = ["x"]', "source: give files, or one of url"),
        (SOURCE + 'files = "http://a/hunter2"', "source.files: it should be a valid list"),
        (
            SOURCE + 'first_block = "head"',
            "first_block: it should be a block's number, or .latest., not 'head'",
        ),
        (SOURCE + "confirmations = -1", 'confirmations: it should be a number of blocks, "safe"'),
        (SOURCE + "requests_per_second = nan", "requests_per_second: it should be"),
        (SOURCE + 'url = "http://a"\nconcurrency = 65', "source: concurrency must be"),
        (SOURCE + 'files = ["node.toml"]\ncache = "c"', "source: cache is for a URL"),
        ("workers = 2\n" + STORE, "workers: "),
        ("", "stores: declare stores"),
        ("shards = \n", "not valid TOML.*line 1"),
    ],
)
def test_a_mistake_gets_the_file_the_key_and_the_remedy(tmp_path, text, words):
    (file := tmp_path / "node.toml").write_text(text)
    with pytest.raises(InputError, match=re.escape(str(file)) + ".*" + words) as raised:
        Node(Config(file))  # which binds nothing yet
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_a_file_as_editors_save_it(tmp_path, encoding, newline):
    (tmp_path / "node.toml").write_text('path = "é"\n' + STORE, encoding, newline=newline)
    assert Config(tmp_path / "node.toml").document.path == str(tmp_path / "é")


def test_a_missing_file(tmp_path):
    assert "nowhere.toml: No such file" in refused("serve", tmp_path / "nowhere.toml")


async def test_the_shipped_config_runs_with_paths_relative_to_it(tmp_path):
    text = (ROOT / "config/node.toml").read_text()
    (tmp_path / "node.toml").write_text(text.replace(":7420", ":0"))
    node = NodeProcess(tmp_path / "node.toml")
    try:
        async with shardstore.connect(node.address) as db:
            await commit(db, 1, (0, "add", "k", 1))
        assert (len(node.shards()), (tmp_path / "state/state.sqlite").exists()) == (2, True)
    finally:
        node.kill()


def test_the_shipped_configs_commented_keys_are_real(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.setenv("RPC_URL", "http://127.0.0.1:1")
    for name in ("node.toml", "indexer.toml"):
        file = tmp_path / "config" / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(re.sub(r"(?m)^# (\w+ = |\[)", r"\1", (ROOT / "config" / name).read_text()))
        assert Config(file).document.shards == 2
    assert "pools" in [store.name for store in Node(Config(file))._indexer.stores]
