"""What the status document shows of an error."""

import pytest

from shardstore import UnavailableError
from shardstore._node.health.reasons import error_text


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:KEY@rpc.example:8545/v2/KEY?key=KEY", "https://rpc.example:8545"),
        ("HTTPS://rpc.example/KEY", "HTTPS://rpc.example"),
        ("wss://rpc.example/ws/KEY", "wss://rpc.example"),
        ("grpc+tls://rpc.example#KEY", "grpc+tls://rpc.example"),
        ("https://" + "KEY" * 11 + ".rpc.example", "https://....rpc.example"),
        ("redis://me:KEY/KEY@cache.example", "redis://..."),
        ("postgresql://me:KEY@db.example/chain?password=KEY", "postgresql://db.example/chain"),
        ("postgresql://db.example/chain?password=KEY@KEY", "postgresql://..."),
        ("postgresql://database_of_the_indexer/chain:", "postgresql://database_of_the_indexer/chain:"),
        ("sqlite:////data/out.db", "sqlite:////data/out.db"),
    ],
)
def test_a_url_is_cut_to_what_holds_no_key(url, shown):
    assert error_text(UnavailableError(f"{url} is down, as is {url}")) == f"{shown} is down, as is {shown}"
