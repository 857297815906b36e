"""`/readyz` and `/v1/status`."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from shardstore._node.health.document import status_document
from shardstore._node.health.monitor import Monitor

_FRESH = {"Cache-Control": "no-store"}


class HealthRoutes:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    async def ready(self, request: Request) -> Response:
        """It needs no token, so it gives only the summary of each reason."""
        health = self._monitor.health()
        reasons = [reason.summary for reason in health.reasons]
        body = {"ready": health.is_ready, "state": health.state, "reasons": reasons}
        return JSONResponse(body, 200 if health.is_ready else 503, _FRESH)

    async def status(self, request: Request) -> Response:
        stats = await self._monitor.activity.sample()
        return JSONResponse(status_document(self._monitor, stats), headers=_FRESH)
