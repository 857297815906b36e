"""Loggers that stay silent until the application configures `logging`."""

import logging
from typing import Any

logging.getLogger("shardstore").addHandler(logging.NullHandler())


def logger(name: str) -> Any:
    import structlog  # on first use: embedding rarely logs, and structlog takes a while to import

    return structlog.wrap_logger(
        logging.getLogger(name), wrapper_class=structlog.stdlib.BoundLogger, cache_logger_on_first_use=True
    )
