"""What stands before a route: the token, the names of the parameters, and errors as statuses."""

from collections.abc import Awaitable, Callable
from urllib.parse import unquote_to_bytes

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from shardstore._model.checks import shown
from shardstore._node.access import Access
from shardstore._node.address import is_loopback
from shardstore.errors import HistoryError, InputError, ShardstoreError, StateError, UnavailableError

Handler = Callable[[Request], Awaitable[Response]]


def guarded(access: Access, handler: Handler, parameters: tuple[str, ...]) -> Handler:
    async def answer(request: Request) -> Response:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if access.right_of(token.strip() if scheme.lower() == "bearer" else None) is None:
            return refusal(401, "InputError", "send the node's token as `Authorization: Bearer TOKEN`.")
        if not access.needs_token and not _names_this_machine(request):
            # Otherwise any web page could read the state, by pointing its own name at 127.0.0.1.
            return refusal(403, "InputError", "without a token, the Host must be localhost or 127.0.0.1.")
        try:
            _check_utf8(request)
            for name in request.query_params:
                if name not in parameters:
                    remedy = f"Use: {', '.join(parameters)}." if parameters else "This route takes none."
                    raise InputError(f"there is no parameter {shown(name)}. {remedy}")
            return await handler(request)
        except ShardstoreError as error:
            status = {HistoryError: 410, StateError: 500, UnavailableError: 503}.get(type(error), 400)
            return refusal(status, type(error).__name__, error)

    return answer


def refusal(status: int, name: str, message: object) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"error": name, "message": str(message)}, status, headers)


def _names_this_machine(request: Request) -> bool:
    host = request.headers.get("host", "localhost").lower()
    return is_loopback(host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0])


def _check_utf8(request: Request) -> None:
    """Starlette would put U+FFFD for what is not, and so answer for another key."""
    try:
        unquote_to_bytes(request.scope["query_string"]).decode()
    except UnicodeDecodeError:
        raise InputError("the parameters are not UTF-8. Percent-encode each text's UTF-8 bytes.") from None
