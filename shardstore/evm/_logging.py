"""Loggers that print nothing until the application configures `logging`."""

import logging
from typing import Any

_LOGGER = logging.getLogger("shardstore.evm")
_LOGGER.addHandler(logging.NullHandler())


def report(level: int, event: str, **facts: Any) -> None:
    if _LOGGER.isEnabledFor(level):
        import structlog

        structlog.wrap_logger(_LOGGER, wrapper_class=structlog.stdlib.BoundLogger).log(level, event, **facts)
