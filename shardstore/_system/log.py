"""Loggers. They have no handler of their own, so Python prints their warnings until `logging` is configured.

A warning often says that data may be incomplete, which a program must not miss by default.
"""

import logging
from typing import Any


def logger(name: str) -> Any:
    import structlog  # on first use: embedding rarely logs, and structlog takes a while to import

    return structlog.wrap_logger(
        logging.getLogger(name), wrapper_class=structlog.stdlib.BoundLogger, cache_logger_on_first_use=True
    )
