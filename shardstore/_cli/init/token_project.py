"""The project of `init` without an ABI. It needs no extra, so that it runs wherever shardstore does."""

from random import Random

from shardstore._cli.init.project import Project, filled, source_constants
from shardstore.evm import Log

_SAMPLE_TOKEN = "0x" + "70" * 20
_TRANSFER = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
_TABLES = {
    "holder": "each holder's balance of each token",
    "token_hour": "each token's transfers in each hour",
}


def project(addresses: list[str], first_block: int) -> Project:
    tokens = addresses or [_SAMPLE_TOKEN]

    def sample(chance: Random) -> list[Log]:
        """A mint, part of which is passed on."""
        token, amount = chance.choice(tokens), chance.randrange(2, 1000) * 10**18
        holder, other = chance.sample(range(0xA1, 0xA6), 2)
        return [
            Log(0, token, (_TRANSFER, f"0x{sender:064x}", f"0x{recipient:064x}"), value.to_bytes(32))
            for sender, recipient, value in [(0, holder, amount), (holder, other, amount // 2)]
        ]

    pipeline = filled("token_pipeline", topic=_TRANSFER, **source_constants(tokens, first_block))
    return Project(pipeline, filled("token_test"), _TABLES, sample)
