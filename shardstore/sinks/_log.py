"""The sinks' logger, which stays silent until the application configures `logging`."""

import logging

import structlog

_LOGGER = logging.getLogger("shardstore.sinks")
_LOGGER.addHandler(logging.NullHandler())

log = structlog.wrap_logger(_LOGGER, wrapper_class=structlog.stdlib.BoundLogger)
