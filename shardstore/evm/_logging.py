"""The sources' log."""

import logging
from typing import Any

from shardstore._system.log import logger

_NAME = "shardstore.evm"


def report(level: int, event: str, **facts: Any) -> None:
    if logging.getLogger(_NAME).isEnabledFor(level):
        logger(_NAME).log(level, event, **facts)
