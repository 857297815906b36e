"""The overview, on the live demo and on a large pipeline."""

import itertools
import re
import signal

import httpx
import psutil
import pytest
from playwright.async_api import expect

from support.commands import PYTHON, is_gone, start
from support.descriptions import check_reply
from support.web import web_node

pytestmark = pytest.mark.asyncio(loop_scope="session")

OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
BACKGROUND = "getComputedStyle(document.body).backgroundColor.match(/\\d+/g).map(Number)"


async def test_the_demo_fills_every_view_in_any_width_and_ends_on_ctrl_c(page):
    with start(*PYTHON, "-m", "live_demo", "--port", 0, "--blocks", 150) as demo:
        try:
            url = demo.stdout.readline().split()[-1]
            (node,) = psutil.Process(demo.pid).children()
            await page.goto(url)
            await expect(page.locator(".state")).to_have_text("Live")
            for name, words in [
                ("Lag", r"\d+ blocks?\d+ s behind"),
                ("Writes", r"\dK? a second"),
                ("Modules", r"Most time\w+ \d+%"),
                ("Stores", "positionsadd · biginthistory"),
                ("Shards", "its even share"),
                ("Recent reorgs", r"\d blocks?"),
                ("Endpoints", "working"),
                ("Sinks", "exchange.dbworking"),
            ]:
                await expect(page.get_by_role("region", name=name)).to_contain_text(re.compile(words))
            assert check_reply(httpx.get(f"{url}v1/status", trust_env=False)) == 200

            assert min(await page.evaluate(BACKGROUND)) > 200
            await page.emulate_media(color_scheme="dark")
            assert max(await page.evaluate(BACKGROUND)) < 50
            await page.set_viewport_size({"width": 320, "height": 640})
            for place, shown in [
                ("", ".graph"),
                ("keys?store=positions&prefix=ETH:", ".deltas li"),
                ("keys?store=prices&key=market:ETH", ".history .chart"),
                ("entities?entity=candle", "tbody tr"),
            ]:
                await page.goto(f"{url}#/{place}")
                await expect(page.locator(shown).first).to_be_visible()
                assert await page.evaluate(OVERFLOW) == 0, place
            await page.goto("about:blank")
        finally:
            demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 0 and is_gone(node)


LARGE = """
import asyncio, random
from shardstore import Clock, Pipeline

async def source(locations, history, last_block):
    yield Clock(1), []
    yield Clock(25), []
    await asyncio.Event().wait()

pipeline, names, rng = Pipeline(source=source), ["events"], random.Random(3)
for number in range(24):
    inputs = rng.sample(names, min(len(names), rng.randint(1, 4)))
    names.append(f"module_{'x' * rng.randrange(6)}{number}")
    exec(f"def {names[-1]}(clock, {', '.join(inputs)}, out): pass")
    pipeline.store("add", version=VERSION)(globals()[names[-1]])
"""

CROSSED_BOXES = """() => {
    const line = document.querySelector(".edges");
    const frame = line.getScreenCTM();
    const boxes = [...document.querySelectorAll(".module .back")].map((box) => box.getBoundingClientRect());
    const points = line.getAttribute("d").split("M").slice(1).flatMap((edge) => {
        const own = line.cloneNode();
        own.setAttribute("d", "M" + edge);
        const length = own.getTotalLength() / 20;
        return Array.from({length}, (_, at) => own.getPointAtLength(20 * at).matrixTransform(frame));
    });
    const isIn = (box) => ({x, y}) => x > box.left + 2 && x < box.right - 2 && y > box.top && y < box.bottom;
    return [points.length > 100, boxes.filter((box) => points.some(isIn(box))).length];
}"""


async def test_a_large_graph_with_progress_and_stale_stores(page, tmp_path):
    file = tmp_path / "large.py"
    settings = {"pipeline": str(file), "path": str(tmp_path / "state"), "http": "[source]\nlast_block = 100"}
    file.write_text(LARGE.replace("VERSION", "int(number == 23)"))
    async with web_node([], **settings) as node:
        await node.reach(25)
    file.write_text(LARGE.replace("VERSION", "0"))
    async with web_node([], **settings) as node:
        await page.goto(node.url)
        await expect(page.locator(".state")).to_have_text("Catching up")
        await expect(page.locator(".progress")).to_contain_text("of the way to block 100")
        await expect(page.locator(".banner strong")).to_have_text(re.compile("^Stale stores: module_x*23$"))
        await expect(page.locator(".module.is-stale")).to_have_count(1)

        boxes = await page.locator(".module .back").evaluate_all(
            "(all) => all.map((box) => box.getBoundingClientRect().toJSON())"
        )
        assert len(boxes) == 25 and min(box["height"] for box in boxes) > 32
        for one, other in itertools.combinations(boxes, 2):
            is_beside = one["right"] < other["left"] or other["right"] < one["left"]
            assert is_beside or one["bottom"] < other["top"] or other["bottom"] < one["top"]
        assert await page.evaluate(CROSSED_BOXES) == [True, 0]

        last = (await node.web.get("/v1/status")).json()["modules"][-1]
        inputs = [name for name in last["inputs"] if name != "clock"]
        await page.locator(".graph").get_by_role("link", name=f"{last['name']},").focus()
        await expect(page.locator(".modules .caption")).to_contain_text(f"reads {', '.join(inputs)}")
        await expect(page.locator(".module.near")).to_have_count(len(inputs) + 1)
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("combobox", name="Store")).to_have_value(last["name"])
        await page.goto("about:blank")


ENDLESS = """
import asyncio, itertools
from shardstore import Clock, Pipeline

async def source(locations, history):
    for number in itertools.count(1):
        yield Clock(number), []

pipeline = Pipeline(source=source)

@pipeline.store("add")
async def slow(clock, out):
    await asyncio.sleep(0.05)
"""


async def test_catching_up_without_a_target_says_why_it_is_not_ready(page, tmp_path):
    (tmp_path / "endless.py").write_text(ENDLESS)
    async with web_node([], pipeline=str(tmp_path / "endless.py")) as node:
        await page.goto(node.url)
        await expect(page.locator(".banner")).to_contain_text("has more blocks waiting")
        await page.goto("about:blank")
