"""Headless Chromium, for the page's screenshot and its tests."""

import os
import shutil
from typing import Any

# It may talk to loopback only: the first flags stop its own traffic, and the last one fails any that is left.
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def chromium() -> str | None:
    names = (
        [os.environ["CHROMIUM"]]
        if "CHROMIUM" in os.environ
        else ["chromium", "chromium-browser", "google-chrome"]
    )
    return next(filter(None, map(shutil.which, names)), None)


def launch_options() -> dict[str, Any]:
    """For Playwright's `launch`."""
    return {"executable_path": chromium(), "args": _FLAGS}
