"""Replies that hold an error where the logs would be."""

from typing import Any

from shardstore.evm._files.shapes import Shape
from shardstore.evm._values import BadValue


def check_reply(reply: dict[str, Any], shape: Shape) -> None:
    members = {name: reply[key] for key, name in shape.names.items()}
    # GraphQL gives `errors` beside the part of the data that it has.
    error = members.get("error") or members.get("errors")
    if error is True:
        error = members.get("errormessage") or members.get("message") or error
    # Etherscan puts its errors in `result`.
    if not error and members.get("status") == "0" and members.get("result", []) != []:
        error = f"{members.get('message')}: {members['result']}"
    if error:
        if isinstance(error, list):
            error = error[0]
        if isinstance(error, dict):
            error = f"{error.get('message')}" + (f" (code {error['code']})" if "code" in error else "")
        raise BadValue(f"this is an error reply, not logs: {str(error)[:300]!r}. Fetch these logs again.")
    if members.get("result", ()) is None:
        raise BadValue(
            "the reply's result is null: the node did not have the block or receipt. Fetch it again."
        )
