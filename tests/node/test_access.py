"""Tokens, TLS and socket files."""

import ssl
import stat
import tempfile
from pathlib import Path

import httpx
import pytest
import trustme

import shardstore
from shardstore import InputError, StateError, UnavailableError
from support import counting
from support.commands import cli, refused
from support.nodes import node_process


async def test_tokens_over_tls(tmp_path):
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "node.pem")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.configure_trust(trusting)
    (tmp_path / "token").write_text("write-secret\n")
    tables = '[tls]\ncertificate_file = "node.pem"\n[http]\nlisten = "tcp://127.0.0.1:0"'
    variables = {"SHARDSTORE_READ_TOKEN": "read-secret"}
    with node_process(tmp_path, counting.STORES, tables, variables, token_file="token") as node:

        async def count(**options):
            async with shardstore.connect(node.address, **options) as db:
                await db["counts"].get("total")
                await counting.commit_next(db, 1, wait=True)

        for token in (None, "", "wrong", "write-secre", "é"):
            with pytest.raises(InputError, match="refused the token" if token else "needs a token"):
                await count(token=token, ssl=trusting)
        for context in (None, True):
            with pytest.raises(UnavailableError, match="TLS"):
                await count(token="write-secret", ssl=context)
        with pytest.raises(StateError, match="only read"):
            await count(token="read-secret", ssl=trusting)
        await count(token="write-secret", ssl=trusting)

        get = ["get", node.address, "counts", "total", "--tls-ca", tmp_path / "ca.pem"]
        assert cli(*get, SHARDSTORE_TOKEN="read-secret").stdout == "1\n"
        assert "SHARDSTORE_TOKEN" in refused(*get)
        with httpx.Client(
            base_url=node.http.replace("http:", "https:"), verify=trusting, trust_env=False
        ) as web:
            for path in ("/v1/stats", "/metrics", "/v1/deltas", "/v1/get", "/v1/scan"):
                assert web.get(path, headers={"Authorization": "Bearer wrong"}).status_code == 401
            assert web.get("/v1/stats", headers={"Authorization": "Bearer read-secret"}).json()["head"] == 1
            assert web.get("/healthz").json() == {"status": "ok"}
        assert "secret" not in str(node.logged())


async def test_a_unix_socket_is_private_and_never_stolen():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        with node_process(folder, counting.STORES, listen="unix://node.sock", path=None) as node:
            assert stat.S_IMODE((folder / "node.sock").stat().st_mode) == 0o600
            assert "cannot listen" in refused("serve", node.config)
            node.kill()
            node.start()
            async with shardstore.connect(f"unix://{folder}/node.sock") as db:
                assert db.stores == tuple(counting.STORES)
            node.process.terminate()
            assert node.process.wait(30) == 0
            assert not (folder / "node.sock").exists()
