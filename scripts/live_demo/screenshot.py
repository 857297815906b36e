"""Remakes docs/page.png from the live demo."""

import io
import sys

from PIL import Image
from playwright.sync_api import FloatRect, sync_playwright

from live_demo.browser import chromium, launch_options
from live_demo.running import live_demo

_WIDTH = 1200
_WAITING_MILLISECONDS = 120_000


def main(destination: str) -> None:
    if chromium() is None:
        raise SystemExit("There is no Chromium. Run scripts/install-chromium, or set CHROMIUM to one.")
    with live_demo(port=0) as demo, sync_playwright() as playwright:
        browser = playwright.chromium.launch(**launch_options())
        page = browser.new_page(viewport={"width": _WIDTH, "height": 800}, device_scale_factor=1.5)
        page.set_default_timeout(_WAITING_MILLISECONDS)
        page.goto(demo.url)
        page.get_by_text("Live", exact=True).wait_for()
        page.get_by_role("region", name="Recent reorgs").locator("tbody tr").nth(2).wait_for()
        sinks = page.get_by_role("region", name="Sinks").bounding_box()  # which name a temporary folder
        assert sinks is not None
        above: FloatRect = {"x": 0, "y": 0, "width": _WIDTH, "height": sinks["y"] - 1}
        picture = Image.open(io.BytesIO(page.screenshot(full_page=True, clip=above)))
        browser.close()
    picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2).save(
        destination, optimize=True
    )


if __name__ == "__main__":
    main(sys.argv[1])
