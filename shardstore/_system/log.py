"""Loggers. They have no handler of their own, so Python prints their warnings until `logging` is configured.

A warning often says that data may be incomplete, which a program must not miss by default.
"""

import logging
from functools import cache
from typing import Any


def logger(name: str) -> Any:
    import structlog  # on first use: embedding rarely logs, and structlog takes a while to import

    return structlog.wrap_logger(
        logging.getLogger(name), wrapper_class=_wrapper(), cache_logger_on_first_use=True
    )


@cache
def _wrapper() -> Any:
    import structlog

    class Escaping(structlog.stdlib.BoundLogger):
        """structlog's default form would print a provider's or a file's control characters as they are."""

        def _proxy_to_logger(
            self, method_name: str, event: str | None = None, *arguments: str, **facts: Any
        ) -> Any:
            if not structlog.is_configured():
                facts = {name: _escaped(fact) for name, fact in facts.items()}
                event = _escaped(event)
            return super()._proxy_to_logger(method_name, event, *arguments, **facts)

    return Escaping


def _escaped(fact: Any) -> Any:
    return repr(fact)[1:-1] if isinstance(fact, str) and not fact.isprintable() else fact
