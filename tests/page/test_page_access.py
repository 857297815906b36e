"""The token, a node that goes away, the content security policy, and pages of other origins."""

import asyncio
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import pytest
from playwright.async_api import expect

from shardstore import Store
from support.blocks import commit
from support.web import web_node

pytestmark = pytest.mark.asyncio(loop_scope="session")

STORES = [Store("counts", "add")]


async def test_it_asks_for_the_token_and_keeps_it_out_of_urls(page, monkeypatch):
    monkeypatch.setenv("SHARDSTORE_READ_TOKEN", "s3cret")
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    async with web_node(STORES) as node:
        await page.goto(f"{node.url}/#/keys")
        field = page.get_by_label("Token")
        await expect(field).to_be_focused()
        await expect(page.get_by_text("refused")).to_have_count(0)
        for token, words in [("wrong", "The node refused that token."), ("s3cret", "This store is empty")]:
            await field.fill(token)
            await field.press("Enter")
            await expect(page.get_by_text(words)).to_be_visible()
        await page.reload()
        await expect(page.locator(".deltas .tag")).to_have_text("live")
        await page.get_by_role("button", name="Lock").click()
        await expect(field).to_be_visible()
        assert await page.evaluate("sessionStorage.length") == 0
        assert all(url.startswith(node.url) and "s3cret" not in url for url in [*urls, page.url])


async def test_loading_then_disconnected_then_back(page, tmp_path):
    state, folder = page.locator(".state"), str(tmp_path / "state")
    async with web_node(STORES, path=folder) as node:
        await commit(node.db, 1, (0, "add", "a", 1))
        held = asyncio.get_running_loop().create_future()
        await page.route("**/v1/status", held.set_result, times=1)
        await page.goto(node.url)
        await expect(state).to_have_text("Connecting")
        await expect(page.locator("main")).to_have_text("Loading…")
        await (await held).continue_()
        await expect(state).to_have_text("Serving")
        await expect(page.get_by_text("No pipeline runs here")).to_be_visible()
        await page.get_by_role("link", name="counts").click()
        await expect(page.locator(".entries .value")).to_have_text(["1"])
    await expect(state).to_have_text("Disconnected")
    await expect(page.locator(".banner")).to_contain_text("What you see is from")
    await expect(page.locator(".entries .value")).to_have_text(["1"])
    async with web_node(STORES, path=folder, port=urlsplit(node.url).port) as node:
        await expect(page.locator(".deltas .tag")).to_have_text("live")
        await commit(node.db, 2, (0, "add", "a", 1))
        await expect(page.locator(".entries .value")).to_have_text(["2"])
        await expect(page.locator(".deltas li").first).to_have_text("2updatea2")
        await expect(page.locator(".banner")).to_have_count(0)
        await page.goto("about:blank")


@asynccontextmanager
async def other_origin():
    """Yields its URL, and the paths that it was asked for."""
    asked = []

    async def answer(reader, writer):
        if request := await reader.read(65536):
            asked.append(request.split()[1].decode())
            writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<title>app</title>")
        writer.close()

    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", asked
    finally:
        server.close()


async def test_the_policy_forbids_markup_from_text_and_other_origins(browser):
    async with web_node(STORES) as node, other_origin() as (other, asked), await browser.new_page() as page:
        await page.goto(node.url)
        attempt = "(code) => { try { document.body.innerHTML = code } catch (error) { return error.name } }"
        assert await page.evaluate(attempt, "<b>") == "TypeError"
        assert await page.evaluate("url => fetch(url, {mode: 'no-cors'}).catch(() => 'no')", other) == "no"
        assert not asked


CALL = """async ([url, headers]) => {
    try {
        const reply = await fetch(url, {headers});
        if (!url.includes("deltas")) return [reply.status, await reply.json()];
        const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
        let text = "";
        while (!text.includes("]}")) text += (await reader.read()).value;
        await reader.cancel();
        return [reply.status, text];
    } catch (error) {
        return error.name;
    }
}"""


async def test_only_a_listed_origin_reads_answers_errors_and_streams(page, monkeypatch):
    monkeypatch.setenv("SHARDSTORE_TOKEN", "s3cret")
    token = {"Authorization": "Bearer s3cret"}
    async with (
        other_origin() as (listed, _),
        other_origin() as (unlisted, _),
        web_node(STORES, f'cors_origins = ["{listed}"]') as node,
    ):
        resuming = token | {"Last-Event-ID": (await node.db.stats())["position"]}
        await commit(node.db, 1, (0, "add", "a", 7))

        async def call(path, headers):
            return await page.evaluate(CALL, [node.url + path, headers])

        await page.goto(listed)
        assert await call("/v1/get?store=counts&key=a", token) == [
            200,
            {"block": 1, "key": "a", "value": "7"},
        ]
        for path, headers, status in [("/v1/stats", {}, 401), ("/v1/get", token, 400), ("/no", token, 404)]:
            found, body = await call(path, headers)
            assert (found, body["error"]) == (status, "InputError")
        status, text = await call("/v1/deltas", resuming)
        assert status == 200 and '"new_value": "7"' in text

        await page.goto(unlisted)
        assert await call("/v1/stats", token) == await call("/healthz", {}) == "TypeError"
