"""A handler's `chain`, answered from what the test gave."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from shardstore import Clock
from shardstore.errors import InputError
from shardstore.evm import CallError, _values
from shardstore.evm._function import Function, function_of

Calls = Mapping[tuple[Any, ...], Any]
Transactions = Mapping[str, Mapping[str, Any]]


class Answers:
    """A question without an answer fails the test, even if the handler has a default or catches the error."""

    def __init__(self, calls: Calls, transactions: Transactions) -> None:
        for key in calls:
            if not (isinstance(key, tuple) and len(key) > 1 and all(isinstance(one, str) for one in key[:2])):
                raise InputError(
                    f"calls has the key {_values.shown(key)}. Write (address, function, *arguments), "
                    'such as (token, "balanceOf", holder).'
                )
        self.unanswered: InputError | None = None
        self._calls = calls
        self._transactions = {name.lower(): fields for name, fields in transactions.items()}

    def to_call(self, address: str, signature: str, arguments: tuple[Any, ...]) -> Any:
        function = function_of(signature)
        name, data = function.signature.partition("(")[0], function.encode(arguments)
        for (own_address, own_name, *own_arguments), answer in self._calls.items():
            is_named = own_name in (name, function.signature, signature)
            if (
                is_named
                and own_address.lower() == address.lower()
                and _encoded(function, own_arguments) == data
            ):
                return answer
        raise self._missing(f"calls={{{(address, name, *arguments)!r}: ...}}")

    def to_transaction(self, name: str) -> Any:
        from shardstore.evm._live.transactions import Transaction

        if name.lower() not in self._transactions:
            raise self._missing(f"transactions={{{name!r}: {{'sender': ...}}}}")
        blank = Transaction(name.lower(), "0x" + "00" * 20, None, 0, b"", 0, 0)
        fields = self._transactions[name.lower()]
        if unknown := sorted(fields.keys() - blank._fields):
            raise InputError(f"A transaction has no {', '.join(unknown)}. Use {', '.join(blank._fields)}.")
        return blank._replace(**fields)

    def _missing(self, remedy: str) -> InputError:
        error = InputError(f"A handler asked the chain what the test does not answer. Add {remedy}.")
        self.unanswered = self.unanswered or error
        return error


def _encoded(function: Function, arguments: list[Any]) -> bytes | None:
    with suppress(InputError):  # they may be those of an overload
        return function.encode(arguments)
    return None


class AnsweredChain:
    """It stands in for `evm.Chain`."""

    def __init__(self, answers: Answers, clock: Clock) -> None:
        self._answers = answers
        self._clock = clock

    async def call(self, address: str, signature: str, *arguments: Any, default: Any = ...) -> Any:
        try:
            contract = _values.address(address)
        except _values.BadValue as error:
            raise InputError(f"The address {_values.shown(address)} {error}") from None
        answer = self._answers.to_call(contract, signature, arguments)
        if callable(answer) and answer is not CallError:
            answer = answer(self._clock)
        if answer is not CallError and not isinstance(answer, CallError):
            return answer
        if default is ...:
            raise CallError(f"{signature} of {contract} at block {self._clock.number} failed.")
        return default

    async def transaction(self, log: Any) -> Any:
        name = getattr(getattr(log, "log", log), "transaction_hash", None)
        if not isinstance(name, str):
            raise InputError(
                "chain.transaction needs a log with a transaction_hash. "
                "Write log._replace(transaction_hash=...)."
            )
        return self._answers.to_transaction(name)
