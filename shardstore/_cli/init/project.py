"""The files of a new project."""

import json
from collections.abc import Callable
from importlib import resources
from random import Random
from string import Template
from typing import NamedTuple

from shardstore.evm import Log

PIPELINE_FILE, SAMPLE_FILE = "indexer.py", "sample_logs.jsonl"
SAMPLE_BLOCKS = 24

_SAMPLE_START, _SAMPLE_SECONDS = 1_704_067_200, 600


class Project(NamedTuple):
    """`tables` says what each holds. `sample` gives the logs of one block."""

    pipeline: str
    test: str
    tables: dict[str, str]
    sample: Callable[[Random], list[Log]]


def filled(template: str, **values: object) -> str:
    text = resources.files(__package__).joinpath("templates", f"{template}.txt").read_text(encoding="utf-8")
    return Template(text).substitute(values)


def source_constants(addresses: list[str], first_block: int) -> dict[str, str]:
    return {"addresses": json.dumps(addresses), "first_block": f"{first_block:_}"}


def files_of(project: Project, first_block: int) -> dict[str, str]:
    tables = "\n".join(f"| `{name}` | {text} |" for name, text in project.tables.items())
    return {
        PIPELINE_FILE: project.pipeline,
        "test_indexer.py": project.test,
        SAMPLE_FILE: _sample_lines(project, first_block),
        "node.toml": filled("node"),
        "README.md": filled("readme", tables=tables),
    }


def _sample_lines(project: Project, first_block: int) -> str:
    chance, lines = Random(0), []
    for at in range(SAMPLE_BLOCKS):
        for index, log in enumerate(project.sample(chance)):
            row = {
                "block_number": first_block + 1 + at,
                "block_timestamp": _SAMPLE_START + at * _SAMPLE_SECONDS,
                "transaction_hash": f"0x{chance.getrandbits(256):064x}",
                "log_index": index,
                "address": log.address,
                "topics": log.topics,
                "data": "0x" + log.data.hex(),
            }
            lines.append(json.dumps(row) + "\n")
    return "".join(lines)
