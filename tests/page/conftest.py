import os

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from live_demo.browser import chromium, launch_options

expect.set_options(timeout=30_000)


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def browser():
    if chromium() is None:
        reason = "Chromium is not installed: run scripts/install-chromium"
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)(reason)
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(**launch_options())
        yield launched
        await launched.close()


@pytest_asyncio.fixture(loop_scope="session")
async def page(browser):
    """Whatever a test does, nothing may throw, open a dialog, break the policy or leave loopback."""
    context = await browser.new_context(viewport={"width": 1280, "height": 900}, reduced_motion="reduce")
    opened, faults = await context.new_page(), []
    opened.on("pageerror", faults.append)
    opened.on("dialog", faults.append)
    opened.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message))
    opened.on("request", lambda one: one.url.startswith("http://127.0.0.1:") or faults.append(one.url))
    yield opened
    await context.close()
    assert not faults
