"""Which column or JSON key holds which field, whatever its exporter calls it."""

import re
import unicodedata
from collections.abc import Sequence

from shardstore.evm._files.batch import File
from shardstore.evm._values import BadValue

TOPIC_FIELDS = ("topic0", "topic1", "topic2", "topic3")

# Names without case and punctuation. Where a table has several for one field, the first one listed counts.
_SPELLINGS = {
    "block_number": ("blocknumber", "blocknum", "blockno", "blockheight", "number", "block", "height"),
    "block_hash": ("blockhash",),
    "parent_hash": ("parenthash", "blockparenthash", "parentblockhash"),
    "block_timestamp": (
        "blocktimestamp",
        "blocktime",
        "timestamp",
        "unixtimestamp",
        "datetime",
        "blocksignedat",
    ),
    "log_index": ("logindex", "logidx", "eventindex", "logoffset"),
    "transaction_index": ("transactionindex", "txindex", "txidx", "transactionposition", "txoffset"),
    "transaction_hash": ("transactionhash", "txhash"),
    "address": ("address", "contractaddress", "logaddress", "accountaddress", "addresshash"),
    "topics": ("topics",),
    **{field: (field,) for field in TOPIC_FIELDS},
    "data": ("data",),
    "removed": ("removed", "eventremoved"),
}
_ANY_SPELLING = {"hash", "index", "topic4", "rawtopics", "rawlogtopics"}.union(*_SPELLINGS.values())
_OF_LOGS_ALONE = {"log_index", "transaction_index", "transaction_hash", "address", "topics", "topic0", "data"}

# `"topics"` in base64, at each of its three offsets.
_IN_BASE64 = "(?-i:InRvcGljcy|J0b3BpY3Mi|idG9waWNzI)"

LOGS_IN_TEXT = re.compile(
    rb"""topics?_?0?[\\'"]{0,8} ?[:=][^:]{0,40}?(?:[0-9a-f]{64}|\[b['"])"""
    rb"""|log_?index[\\'"]{1,8} ?:[ \\'"]{0,8}[0-9]|%b""" % _IN_BASE64.encode(),
    re.IGNORECASE,
)
"""Finds a log's topics or its index in JSON or Python text, or in JSON as base64."""

LOG_WORDS = re.compile(f"topic|log_?index|{_IN_BASE64}", re.IGNORECASE)
"""A text or a nested column without these needs no closer look."""

Fields = tuple[str | None, ...]


def plain_name(name: str) -> str:
    """`Block Number`, `block_number` and `blockNumber` alike. `(UTC)` says what is assumed anyway."""
    return re.sub(r"\(utc\)|[^a-z0-9]", "", unicodedata.normalize("NFKC", name).lower())


def fields_of(names: Sequence[str], is_index_of_log: bool = False) -> Fields:
    """The field of each name, or `None` for a name that is not used."""
    plain = [plain_name(name) for name in names]
    if _ANY_SPELLING.isdisjoint(plain):
        return (None,) * len(plain)
    spellings = dict(_SPELLINGS)
    if "topic4" in plain and "topic0" not in plain:
        spellings |= {field: (f"topic{n}",) for n, field in enumerate(TOPIC_FIELDS, 1)}
    if is_index_of_log or "_type" in names or not {"contractaddress", "removed"}.isdisjoint(plain):
        # Dune's and ethers' name. Elsewhere `index` is a data frame's row number.
        spellings["log_index"] += ("index",)
    for prefix in ("raw", "rawlog"):
        if prefix + "topics" in plain and "topics" not in plain:
            spellings |= {"topics": (prefix + "topics",), "data": (prefix + "data", "data")}
            # Covalent's name. Elsewhere it is the sender of the transaction.
            spellings["address"] += ("senderaddress",) * (prefix == "rawlog")
    if "data" not in plain:
        spellings["block_hash"] += ("hash",)
    fields: list[str | None] = [None] * len(names)
    for field, known in spellings.items():
        if name := next((name for name in known if name in plain), None):
            if plain.count(name) > 1:
                raise BadValue(f"{field} is there twice. Keep one of them.")
            fields[plain.index(name)] = field
    return tuple(fields)


def are_of_blocks(fields: Fields) -> bool:
    """Whether these are the fields of block headers, which give logs their times and their branch."""
    names = set(fields)
    return (
        names >= {"block_number", "block_hash"}
        and not names.isdisjoint(("block_timestamp", "parent_hash"))
        and names.isdisjoint(_OF_LOGS_ALONE)
    )


def missing_for_logs(fields: Fields) -> list[str]:
    missing = [field for field in ("block_number", "log_index", "data") if field not in fields]
    if "topics" not in fields:
        given = [field in fields for field in TOPIC_FIELDS]
        if not any(given):
            missing.append("topics")
        elif given != sorted(given, reverse=True):
            missing.append(TOPIC_FIELDS[given.index(False)])
    return missing


def table_fields(names: Sequence[str], file: File) -> Fields:
    """The fields of a table of logs or of blocks: first its columns', then those that its path gives."""
    fields = fields_of(names)
    if not are_of_blocks(fields):
        given = file.cells_beyond(fields)
        is_of_logs = "data" in fields
        fields += tuple(field for field in given if is_of_logs or field.startswith("block"))
    if not are_of_blocks(fields) and (missing := missing_for_logs(fields)):
        found = ", ".join(name.strip()[:40] for name in names[:20])
        raise BadValue(
            f"there is no column for {' or '.join(missing)}; the columns are {found}. "
            "Export raw logs, with block_number, log_index, address, topics and data."
        )
    return fields
