"""Makes flushes frequent, so that a test's few blocks reach the base."""

from unittest.mock import patch

from shardstore._actors.durable import flushing


def flushing_every(log_bytes):
    return patch.multiple(
        flushing, LOG_BYTES_IN_MEMORY=log_bytes, LOG_BYTES_WHEN_COLD=log_bytes, LOG_BYTES_ON_CLOSING=log_bytes
    )


def always_flushing():
    return flushing_every(1)


def never_flushing():
    return patch.object(flushing.LogWeight, "times_due", lambda *arguments: 0)
