"""The code in the README and the manual runs, and prints what the `text` block after it says."""

import ast
import asyncio
import inspect
import re
import shlex
import shutil
import subprocess
import sys

import pandas
import pytest

import shardstore
from shardstore import Store
from shardstore._core.schema import Schema
from shardstore._core.shards.routing import shard_of
from support.blocks import commit
from support.commands import cli, environment, python
from support.nodes import NodeProcess
from support.paths import EXAMPLES, ROOT
from support.transfers import write_transfers
from support.waiting import until

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page, language="python"):
    """Each block of code, with the output that is shown for it."""
    pattern = rf"```{language}\n(.*?)```\n(?:\n```text\n(.*?)```)?"
    found = re.findall(pattern, (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert found
    return found


async def execute(code, names):
    result = eval(compile(code, "<manual>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.iscoroutine(result):
        await result


async def run_page(page, capsys, port=7420):
    names = {}
    for code, output in snippets(f"docs/{page}.md"):
        await execute(code.replace("7420", str(port)), names)
        assert capsys.readouterr().out == output
    return names


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def node_port(tmp_path):
    config = tmp_path / "node.toml"
    config.write_text((ROOT / "config" / "node.toml").read_text().replace("7420", "0"))
    node = NodeProcess(config)
    yield int(node.address.rpartition(":")[2])
    node.kill()


def test_the_readme():
    _, (code, output) = snippets("README.md")  # tests/examples runs the first
    done = python("-c", code)
    assert (done.stdout, done.stderr) == (output, "")


@pytest.mark.parametrize("page", ["changing", "disk", "keys", "other-indexers", "pipelines", "testing"])
async def test_a_page(page, capsys):
    assert await run_page(page, capsys)


async def test_entities_up_to_a_plot_and_files(capsys, tmp_path):
    frame = (await run_page("entities", capsys))["frame"].astype({"starts_at": "int64"})
    assert list(frame.starts_at) == list(range(0, 86_400, 3600))
    assert "1970-01-01T23:00:00" in (tmp_path / "eth.html").read_text(encoding="utf-8")
    ((script, _),) = snippets("docs/entities.md", "sh")
    for line in script.splitlines():
        cli(*shlex.split(line)[1:])
    assert pandas.read_parquet("candles.parquet").equals(frame)
    assert list(pandas.read_csv("candles.csv").volume) == list(frame.volume)
    assert len(pandas.read_parquet("volumes.parquet")) == 25


async def test_the_model_and_its_mirror(capsys):
    mirror, copy = (await run_page("model", capsys))["mirror"], {}
    async with shardstore.open([Store("s")], undo_blocks=1) as db:
        await commit(db, 1, (0, "add", "a", 1), (0, "add", "b", 1), store="s")
        task = asyncio.create_task(mirror(db, "s", copy))
        await commit(db, 2, (0, "add", "a", 1), store="s")
        await commit(db, 3, (0, "delete", "b"), store="s")
        await until(lambda: copy == {"a": 2})
    await task
    assert copy == {"a": 2}


async def test_the_node_and_its_protocol(node_port, capsys):
    await run_page("node", capsys, node_port)
    documented = (await run_page("protocol", capsys, node_port))["shard_of"]
    for name in ("counts", "größe"):
        seed = Schema(Store(name), 0).seed
        for key in ("a", "pool:1", ":", "TokenHourData:5:0xabc", "é😀:x", "f" * 300):
            for shards in (1, 2, 7, 255):
                assert documented(name, key, shards) == shard_of(key, seed, shards)


async def test_scaling(scheduler, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(EXAMPLES)
    write_transfers(tmp_path / "logs.jsonl", blocks=30)
    ((code, _),) = snippets("docs/scaling.md")
    names = {}
    await execute(code.replace("tcp://scheduler:8786", scheduler), names)
    assert names["result"].applied == 30


def test_the_commands(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    ((script, _),) = snippets("docs/cli.md", "sh")
    executable = shlex.quote(sys.executable)
    aliases = f'python() {{ {executable} "$@"; }}; shardstore() {{ {executable} -P -m shardstore "$@"; }}\n'
    subprocess.run(["sh", "-ec", aliases + script], env=environment(), check=True)
    assert (tmp_path / "state.csv").read_text().count("\nby_window,token:") > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", prose):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-").lower() for one in headings], link
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text(encoding="utf-8")
