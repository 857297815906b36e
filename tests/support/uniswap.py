"""The real Uniswap V3 contracts on anvil. Transactions wait for `mine`, which checks that all succeeded."""

import json
import os
from math import isqrt
from typing import NamedTuple

import pytest
from eth_abi import decode, encode
from eth_abi.grammar import parse
from eth_hash.auto import keccak

from support.paths import ROOT

MOST = 2**128 - 1
_NEVER = 2**64
# A borrower's callback. Its `bytes` are a token's address, and the 68 bytes of a call that repays the loan.
_BORROWER = "0x604460a45f375f5f60445f5f6084355af100"


def _bytecode(name):
    file = ROOT / ".tools" / "contracts" / f"{name}.json"
    if not file.exists():
        reason = "the contracts are not installed: run scripts/install-contracts"
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)(reason)
    return json.loads(file.read_text())["bytecode"]


def _types(text):
    return [one.to_type_str() for one in parse(text).components] if text != "()" else []


def _call_data(signature, *arguments):
    return keccak(signature.encode())[:4] + encode(_types(signature[signature.index("(") :]), arguments)


def _overriding(answers, original):
    """Code that answers some functions with a word, or reverts for `None`, and delegates the others."""
    code = ""
    for signature, word in answers.items():
        body = "5f5ffd" if word is None else f"7f{word.hex()}5f5260205ff3"
        after = (len(code) + len(body)) // 2 + 16
        code += f"5f3560e01c63{_call_data(signature).hex()}141561{after:04x}57{body}5b"
    code += f"365f5f375f5f365f73{original[2:]}5af43d5f5f3e"
    return f"0x{code}61{len(code) // 2 + 7:04x}573d5ffd5b3d5ff3"


class Pool(NamedTuple):
    address: str
    token0: str
    token1: str
    fee: int


class Uniswap:
    """One factory, with its router and position manager."""

    def __init__(self, chain):
        self.chain = chain
        self.account = chain.call("eth_accounts")[0]
        self._sent = []
        self.factory = self._deploy("UniswapV3Factory", "()")
        self._router = self._deploy("SwapRouter", "(address,address)", self.factory, self.factory)
        self._positions = self._deploy(
            "NonfungiblePositionManager", "(address,address,address)", *[self.factory] * 3
        )
        self._borrower = "0x" + "b0" * 20
        chain.call("anvil_setCode", self._borrower, _BORROWER)
        chain.call("anvil_setBalance", self._borrower, hex(10**20))
        chain.call("anvil_impersonateAccount", self._borrower)
        self._pool_code_hash = bytes.fromhex(
            "e34f199b19b2b4f47f68442619d555527d244f78a3297ea89325f843f87b8b54"
        )

    def _submit(self, data, **fields):
        fields.setdefault("from", self.account)
        nonce = int(self.chain.call("eth_getTransactionCount", fields["from"], "latest"), 16)
        nonce += sum(sender == fields["from"] for sender, _ in self._sent)
        fields |= {"data": data, "gas": hex(8_000_000), "nonce": hex(nonce)}
        self._sent.append((fields["from"], self.chain.call("eth_sendTransaction", fields)))

    def send(self, contract, signature, *arguments, **fields):
        self._submit("0x" + _call_data(signature, *arguments).hex(), to=contract, **fields)

    def mine(self, seconds=12):
        self.chain.mine([], seconds=seconds)
        receipts = [self.chain.call("eth_getTransactionReceipt", name) for _, name in self._sent]
        self._sent.clear()
        assert [receipt["status"] for receipt in receipts] == ["0x1"] * len(receipts)
        return receipts

    def ask(self, contract, signature, results, *arguments):
        call = {"to": contract, "data": "0x" + _call_data(signature, *arguments).hex()}
        return decode(_types(results), bytes.fromhex(self.chain.call("eth_call", call, "latest")[2:]))

    def _deploy(self, name, types, *arguments):
        self._submit(_bytecode(name) + encode(_types(types), arguments).hex())
        return self.mine()[-1]["contractAddress"]

    def token(self, symbol, /, **answers):
        """OpenZeppelin's ERC-20, but for `answers`: each function's one word, or `None` to revert."""
        types = "(string,string,uint256,address)"
        token = self._deploy("ERC20PresetFixedSupply", types, f"{symbol} token", symbol, 10**40, self.account)
        if answers:
            original = "0x" + keccak(token.encode())[:20].hex()
            self.chain.call("anvil_setCode", original, self.chain.call("eth_getCode", token, "latest"))
            code = _overriding({f"{name}()": word for name, word in answers.items()}, original)
            self.chain.call("anvil_setCode", token, code)
        self.approve(token)
        return token

    def approve(self, token):
        for spender in (self._router, self._positions):
            self.send(token, "approve(address,uint256)", spender, 2**256 - 1)
        self.send(token, "transfer(address,uint256)", self._borrower, 10**30)
        self.mine()

    def create(self, worth, fee=3000):
        """A pool at the price at which the two amounts in `worth`, by token, are equal."""
        token0, token1 = sorted(worth)
        salt = keccak(encode(["address", "address", "uint24"], [token0, token1, fee]))
        address = keccak(b"\xff" + bytes.fromhex(self.factory[2:]) + salt + self._pool_code_hash)[12:]
        pool = Pool("0x" + address.hex(), token0, token1, fee)
        self.send(self.factory, "createPool(address,address,uint24)", token0, token1, fee)
        self.send(pool.address, "initialize(uint160)", isqrt((worth[token1] << 192) // worth[token0]))
        return pool

    def mint(self, pool, amounts, lower=-887_220, upper=887_220):
        signature = (
            "mint((address,address,uint24,int24,int24,uint256,uint256,uint256,uint256,address,uint256))"
        )
        wanted = amounts[pool.token0], amounts[pool.token1]
        self.send(self._positions, signature, (*pool[1:], lower, upper, *wanted, 0, 0, self.account, _NEVER))

    def last_position(self):
        return self.ask(self._positions, "totalSupply()", "(uint256)")[0]

    def burn(self, position, percent):
        results = "(uint96,address,address,address,uint24,int24,int24,uint128)"
        held = self.ask(self._positions, "positions(uint256)", results, position)[-1]
        signature = "decreaseLiquidity((uint256,uint128,uint256,uint256,uint256))"
        self.send(self._positions, signature, (position, held * percent // 100, 0, 0, _NEVER))

    def collect(self, position):
        self.send(
            self._positions,
            "collect((uint256,address,uint128,uint128))",
            (position, self.account, MOST, MOST),
        )

    def swap(self, pool, token, amount):
        other = pool.token0 if token == pool.token1 else pool.token1
        signature = "exactInputSingle((address,address,uint24,address,uint256,uint256,uint256,uint160))"
        self.send(self._router, signature, (token, other, pool.fee, self.account, _NEVER, amount, 0, 0))

    def flash(self, pool, amount0):
        repay = encode(["address"], [pool.token0]) + _call_data(
            "transfer(address,uint256)", pool.address, 2 * amount0
        )
        signature = "flash(address,uint256,uint256,bytes)"
        self.send(pool.address, signature, self._borrower, amount0, 0, repay, **{"from": self._borrower})

    def tick(self, pool):
        return self.ask(pool.address, "slot0()", "(uint160,int24)")[1]
