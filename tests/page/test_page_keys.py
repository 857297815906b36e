"""Browsing keys and entities, in headless Chromium, on a real node."""

import re
from decimal import Decimal
from urllib.parse import urlencode

import pytest
from playwright.async_api import expect

from shardstore import Clock, Entity, Store, Window
from support.blocks import commit
from support.web import web_node

pytestmark = pytest.mark.asyncio(loop_scope="session")

HOUR = Window("hour", 3600)
COUNTS = Store("counts", "add")


def region(page, name):
    return page.get_by_role("region", name=name)


async def open_keys(page, node, **place):
    await page.goto(f"{node.url}/#/keys?{urlencode(place)}")


async def test_by_keyboard_from_an_empty_store_down_to_a_key(page):
    async with web_node([COUNTS]) as node:
        await open_keys(page, node)
        await expect(page.get_by_text("This store is empty")).to_be_visible()
        await commit(
            node.db, 1, *[(0, "add", f"pool:{n:03}:fees", n) for n in range(120)], (0, "add", "z", 1)
        )
        names = page.locator(".entries .name")
        await expect(names).to_have_text(["pool:", "z"])

        await page.locator(".crumbs a").focus()
        await page.keyboard.press("Tab")
        await page.keyboard.press("Enter")
        await expect(names).to_have_text([f"{n:03}:" for n in range(50)])
        for button, first in [("Next", 50), ("Next", 100), ("Previous", 50), ("Descending", 119)]:
            await page.get_by_role("button", name=button).press("Enter")
            await expect(names.first).to_have_text(f"{first:03}:")
        await page.get_by_role("searchbox").press_sequentially("07")
        await expect(names).to_have_text([f"{n:03}:" for n in range(79, 69, -1)])
        await expect(page.get_by_role("searchbox")).to_be_focused()

        await page.get_by_role("link", name="079").press("Enter")
        await expect(names).to_have_text(["fees"])
        await expect(page.get_by_role("searchbox")).to_have_value("")
        await expect(page.locator(".crumbs")).to_be_focused()
        for key in ("Tab", "Tab", "Tab", "Tab", "Enter"):
            await page.keyboard.press(key)
        await expect(page.locator(".whole")).to_have_text("79")
        await page.reload()
        await expect(page.locator(".key")).to_have_text("pool:079:fees")


async def test_values_and_deltas_follow_blocks_and_a_reorg(page):
    async with web_node([COUNTS]) as node:
        await commit(node.db, 1, (0, "add", "a:x", 5))
        await open_keys(page, node, prefix="a:", key="a:x")
        deltas = region(page, "Deltas")
        await expect(deltas.get_by_text("live")).to_be_visible()
        await commit(node.db, 2, (0, "add", "a:x", 2), (1, "add", "elsewhere", 1), (2, "add", "a:y", 9))
        await expect(deltas.locator("li")).to_have_text(["2createy9", "2updatex7"])
        await expect(page.locator(".entries .value")).to_have_text(["7", "9"])
        await node.db.undo(to=1)
        await expect(deltas.locator("li").first).to_have_text("Reorg: back to block 1")
        await expect(page.locator(".whole")).to_have_text("5")
        await expect(page.locator(".entries .value")).to_have_text(["5"])

        await commit(node.db, 2, (0, "add_many", [f"a:{n}" for n in range(1000)], 1))
        await expect(deltas.get_by_text("and 980 earlier changes")).to_be_attached()
        for number in range(3, 100):
            await commit(node.db, number, (0, "add", "a:x", 1))
        await expect(deltas.get_by_text("Some blocks are left out here.").first).to_be_attached()
        await expect(page.locator(".whole")).to_have_text("102")


HOSTILE = [
    '<img src="x" onerror="alert(1)">',
    "</script><script>alert(1)</script>",
    "\" onfocus='alert(1)' autofocus",
    "&amp; #/?a=b%zz+ ${1} __proto__",
]


async def test_chain_text_stays_text_and_numbers_stay_exact(page):
    text, record = Store("<b>text</b>", "set", "string"), Store("records", "set", "record")
    stores = [text, record, Store("small", "set", "int64"), Store("wide", "set", "bigdecimal")]
    entity = Entity("<i>e</i>", "k:{<u>}", columns={"<s>": text, "n": "small"})
    wide = "-" + "1234567890" * 8 + ".000000000000000001"
    async with web_node(stores, entities=[entity]) as node:
        await open_keys(page, node, store=text.name, prefix="k:")
        await expect(region(page, "Deltas").get_by_text("live")).to_be_visible()
        async with node.db.block(Clock(1)) as block:
            for one in HOSTILE:
                block[text].set(0, f"k:{one}", one)
            block[text].set(0, "k:\u202eevil\0", "x" * 1_000_000)
            block[record].set(
                0, "r", {HOSTILE[0]: [HOSTILE[1]], "__proto__": 2**60, "t": ': 9007199254740993"'}
            )
            block["small"].set(0, f"k:{HOSTILE[0]}", 2**63 - 1)
            block["wide"].set(0, "w", Decimal(wide))
        names = [*sorted(HOSTILE), r"\u{202e}evil\u{0}"]
        await expect(page.locator(".entries .name")).to_have_text(names)
        await expect(page.locator(".deltas .name")).to_have_count(5)
        for at, one in enumerate(sorted(HOSTILE)):
            await page.locator(".entries a").nth(at).click()
            await expect(page.locator(".whole")).to_have_text(one)
        await page.locator(".entries a").last.click()
        await expect(page.locator(".whole")).to_contain_text("and 980,000 more characters")
        markup = page.locator("main :is(img, script, b, u, [onfocus])")
        await expect(markup).to_have_count(0)

        await open_keys(page, node, store="records", key="r")
        await expect(page.locator(".whole > dl > dt")).to_have_text([HOSTILE[0], "__proto__", "t"])
        values = ["0" + HOSTILE[1], str(2**60), ': 9007199254740993"']
        await expect(page.locator(".whole > dl > dd")).to_have_text(values)
        await open_keys(page, node, store="wide", key="w")
        await expect(page.locator(".whole")).to_have_text(wide)
        await page.get_by_role("link", name="Entities").click()
        await expect(page.locator("th")).to_have_text(["<u>", "<s>", "n"])
        row = page.locator("tbody tr").filter(has_text="onerror").locator("td")
        await expect(row).to_have_text([HOSTILE[0], HOSTILE[0], str(2**63 - 1)])
        await expect(markup).to_have_count(0)


async def test_rows_with_integer_keys_say_that_their_order_is_that_of_text(page):
    entities = [
        Entity("name", "t:{name}", columns={"n": "counts"}),
        Entity("tick", "t:{tick:int}", columns={"n": "counts"}),
    ]
    async with web_node([COUNTS], entities=entities) as node:
        await commit(node.db, 1, (0, "add_many", ["t:9", "t:10"], 1))
        for name, notes in [("name", []), ("tick", [re.compile("as text, so 10 comes before 9")])]:
            await page.goto(f"{node.url}/#/entities?entity={name}")
            await expect(page.locator("th")).to_have_text([name, "n"])
            await expect(page.locator("td:first-child")).to_have_text(["10", "9"])
            await expect(page.locator(".entity .caption")).to_have_text(notes)


async def test_a_windowed_key_over_its_periods(page):
    volumes = Store("volumes", "add", windows=[HOUR], keep_closed=True)
    candles = Store("candles", "set", "record", windows=[HOUR], keep_closed=True)
    async with web_node([volumes, candles], path="state") as node:
        for hour, volume in [(10, 1), (97, 10**30), (98, 2 * 10**30), (100, 4 * 10**30 + 1)]:
            async with node.db.block(Clock(hour, 3600 * hour)) as block:
                block[volumes].add(0, f"hour:{hour}:a:b", volume)
                candle = {"open": 98, "high": 101, "low": 5, "close": hour, "name": "x"}
                block[candles].set(0, f"hour:{hour}", candle)
        await open_keys(page, node, store="volumes", prefix="hour:", key="hour:100:a:b")
        await expect(page.locator(".entries li").first).to_have_text("98:1970-01-05 02:00 UTC")
        bars, readout = page.locator(".chart .column"), page.locator(".readout p")
        await expect(bars).to_have_count(3)
        boxes = [await bar.bounding_box() for bar in await bars.all()]
        assert [box["height"] / boxes[0]["height"] for box in boxes] == pytest.approx([1, 2, 4], rel=0.02)
        assert boxes[2]["x"] - boxes[1]["x"] == pytest.approx(2 * (boxes[1]["x"] - boxes[0]["x"]), rel=0.02)
        await expect(readout).to_have_text(["1970-01-05 04:00 UTC", str(4 * 10**30 + 1)])
        await page.locator(".chart").press("ArrowLeft")
        await expect(readout).to_have_text(["1970-01-05 02:00 UTC", str(2 * 10**30)])
        await page.get_by_role("button", name="Earlier").click()
        await expect(readout).to_have_text(["1970-01-01 10:00 UTC", "1"])

        await open_keys(page, node, store="candles", key="hour:97")
        await expect(page.locator(".candle")).to_have_class(["candle down", "candle up", "candle up"])
        await page.get_by_label("Field").select_option("close")
        await expect(readout.last).to_have_text("97")


async def test_a_keys_history_is_whole_or_says_that_it_is_sampled(page):
    stores = [Store("s", "add", keep_history=True), Store("words", "set", "string", keep_history=True)]
    stores.append(Store("extremes", "set", "bigdecimal", keep_history=True))
    async with web_node(stores, path="state") as node:
        for number in range(1, 601):
            async with node.db.block(Clock(number), wait=False) as block:
                block["s"].add(0, "busy", 1)
                if number in (1, 300, 550):
                    block["s"].add(0, "quiet", 10**40 if number == 1 else 1)
                    block["words"].set(0, "word", f"w{number}")
                    block["extremes"].set(0, "tiny", Decimal(number).scaleb(-325))
                    block["extremes"].set(0, "huge", number * 10**400)
        await node.db.drain()
        history, readout = region(page, "History"), page.locator(".readout p")
        await open_keys(page, node, store="s", key="busy")
        await expect(history).to_contain_text("its value at 120 blocks")
        await expect(readout).to_have_text(["block 600", "600"])

        await open_keys(page, node, store="s", key="quiet")
        await expect(history).to_contain_text("3 changes in these blocks")
        await expect(history).to_contain_text(f"the distance from {10**40}")
        heights = re.findall(r",([\d.]+)H", await history.locator("path.line").get_attribute("d"))
        assert sorted(set(heights), key=float, reverse=True) == heights and len(heights) == 3
        await page.get_by_label("Blocks shown").select_option("100")
        await expect(history).to_contain_text("1 change in these blocks")
        await page.locator(".chart").press("Home")
        await expect(readout).to_have_text(["block 501", str(10**40 + 1)])

        for key in ("tiny", "huge"):
            await open_keys(page, node, store="extremes", key=key)
            await expect(page.locator(".key")).to_have_text(key)
            await expect(history.locator("tbody tr")).to_have_count(2)
        await open_keys(page, node, store="words", key="word")
        await expect(history.locator("td")).to_have_text(["block 550", "w550", "block 501", "w300"])
