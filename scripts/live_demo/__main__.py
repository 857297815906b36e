import argparse
import os
import signal
import sys
import webbrowser

from live_demo.running import HISTORY_BLOCKS, live_demo


def main() -> int:
    parser = argparse.ArgumentParser("scripts/demo --serve", description="Serve the page until Ctrl-C.")
    parser.add_argument("--port", type=int, default=7421, help="of the page; 0 picks a free one")
    parser.add_argument("--blocks", type=int, default=HISTORY_BLOCKS, help="that the chain starts with")
    arguments = parser.parse_args()
    if not 10 <= arguments.blocks <= 100_000:
        parser.error("--blocks must be from 10 to 100,000")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with live_demo(arguments.port, arguments.blocks) as demo:
            print(
                f"The page is at {demo.url}\nThe chain has a reorg every few seconds. Ctrl-C stops it.",
                flush=True,
            )
            if sys.stdout.isatty() and _has_desktop():
                webbrowser.open(demo.url)
            demo.node.wait()
    except KeyboardInterrupt:
        return 0
    print("The demo's node stopped.", file=sys.stderr)
    return 1


def _has_desktop() -> bool:
    """Without one, `webbrowser` would start a text browser in this terminal."""
    return sys.platform == "darwin" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


if __name__ == "__main__":
    sys.exit(main())
