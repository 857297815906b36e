"""Where Uniswap V3 is. These are Ethereum's values; for another network, set the variables."""

import os


def addresses(variable: str, *defaults: str) -> list[str]:
    return os.environ.get(variable, "").lower().replace(",", " ").split() or list(defaults)


FACTORY = addresses("UNISWAP_FACTORY", "0x1f98431c8ad98523631ae4a59f267346ea31f984")
FIRST_BLOCK = int(os.environ.get("UNISWAP_FIRST_BLOCK", 12_369_621))

DOLLARS = addresses(
    "UNISWAP_DOLLARS",
    "0xa0b86991c6218b36c1d19d4a2e9eb0ce3606eb48",  # USDC
    "0xdac17f958d2ee523a2206206994597c13d831ec7",  # USDT
    "0x6b175474e89094c44da98b954eedeac495271d0f",  # DAI
)
# Only these give other tokens a price, the earlier in preference. Anyone can make a token and a pool.
QUOTES = DOLLARS + addresses("UNISWAP_WETH", "0xc02aaa39b223fe8d0a0e5c4f27ead9083c756cc2")
