"""Errors and logs, as the command line shows them."""

import logging
import sys
import traceback
from collections.abc import MutableMapping
from typing import Any

from shardstore._cli.terminal import printable, printable_lines
from shardstore._pipeline.tracebacks import is_from_users_code, users_line, users_traceback
from shardstore.errors import ShardstoreError


def error_report(error: Exception) -> str:
    return explanation(error) or printable_lines("".join(traceback.format_exception(error)).rstrip())


def explanation(error: Exception) -> str | None:
    """`None` for a fault of ours, whose traceback someone will want to see."""
    notes = getattr(error, "__notes__", [])
    if isinstance(error, ShardstoreError):
        line = users_line(error)
        return "\n".join(printable(str(part)) for part in [f"error: {error}", *notes, line]).rstrip()
    if is_from_users_code(error):
        return printable_lines(f"error: the pipeline's code failed.\n{users_traceback(error)}".rstrip())
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        remedy = "Check the path, its permissions and the free space."
        return printable(f"error: {place}{error.strerror or error}. {remedy}")
    return None


class _CurrentStderr(logging.StreamHandler):  # type: ignore[type-arg]
    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr  # a progress bar swaps it, to print above itself
        super().emit(record)


def _printable_fields(logger: object, method: str, fields: MutableMapping[str, Any]) -> dict[str, Any]:
    """The console's renderer escapes what is inside a list or dict, but not plain text."""
    return {
        name: (printable_lines if name == "exception" else printable)(value)
        if isinstance(value, str)
        else value
        for name, value in fields.items()
    }


def configure_logs() -> None:
    """Readable on a terminal, JSON Lines otherwise."""
    import structlog

    shared: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
    ]
    structlog.configure(processors=[*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter])
    rendering: list[structlog.typing.Processor] = [structlog.processors.format_exc_info]  # no locals: tokens
    if sys.stderr.isatty():
        plain = structlog.dev.plain_traceback
        rendering += [_printable_fields, structlog.dev.ConsoleRenderer(exception_formatter=plain)]
    else:
        rendering.append(structlog.processors.JSONRenderer())
    handler = _CurrentStderr()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *rendering],
            foreign_pre_chain=shared,
        )
    )
    logging.captureWarnings(True)
    logging.getLogger().addHandler(handler)
    logging.getLogger("shardstore").setLevel(logging.INFO)
