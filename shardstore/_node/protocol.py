"""What both ends of a connection agree on. docs/protocol.md is the specification."""

from typing import Any

from shardstore import errors
from shardstore._core.blocks.chain import clock_to_wire, link_from_wire
from shardstore._core.blocks.history import Published
from shardstore._core.blocks.jobs import BlockChanges, Event
from shardstore._core.schema import Schema
from shardstore._core.wire.lists import ListReceiver, WholeLists
from shardstore._core.wire.outcomes import applied_from_wire, applied_to_wire
from shardstore._model.clock import Clock

VERSION = 1
HELLO_BYTES_MAX = 4096
READ_FRAME_BYTES_MAX = 1 << 20  # for a connection that is not the writer
READS_IN_FLIGHT_MAX = 16  # then the node takes no more frames from that connection
GET_KEYS_MAX = 4096
REPLY_BYTES = 4 << 20  # a reply takes no more values or events once it has this many bytes


def error_to_wire(error: errors.ShardstoreError) -> list[object]:
    return [type(error).__name__, str(error), getattr(error, "ancestor", None)]


def error_from_wire(wire: Any) -> errors.ShardstoreError:
    name, message, ancestor = wire
    if name == errors.ForkError.__name__:
        return errors.ForkError(message, ancestor)
    kind: type[errors.ShardstoreError] = getattr(
        errors, name if name in errors.__all__ else "ShardstoreError"
    )
    return kind(message)


def optional_clock_to_wire(clock: Clock | None) -> list[object] | None:
    return None if clock is None else clock_to_wire(clock)


def optional_clock(wire: Any) -> Clock | None:
    return None if wire is None else Clock(*wire)


def event_to_wire(
    event: Event, schemas: list[Schema], stores: list[int] | None, lists: WholeLists
) -> list[object]:
    blocks = [
        [
            clock_to_wire(block.clock),
            [
                [index, applied_to_wire(one, schemas[index], lists)]
                for index, one in block.by_store.items()
                if stores is None or index in stores
            ],
        ]
        for block in event.blocks
    ]
    return [event.position, event.is_undo, optional_clock_to_wire(event.head), blocks]


def event_from_wire(wire: Any, schemas: list[Schema], lists: ListReceiver) -> Event:
    position, is_undo, head, blocks = wire
    changes = [
        BlockChanges(
            Clock(*clock),
            {index: applied_from_wire(applied, schemas[index], lists) for index, applied in by_store},
        )
        for clock, by_store in blocks
    ]
    return Event(position, is_undo, optional_clock(head), changes)


def head_to_wire(published: Published, known_seq: int) -> list[object]:
    """How the kept blocks differ from what they were after event `known_seq`."""
    chain, added = published.chain, []
    last_known = -1
    for link in reversed(chain.links):
        if link.seq <= known_seq:
            last_known = link.seq
            break
        added.append(link.to_wire())
    update = [last_known, added[::-1], len(chain.links), chain.first_number, chain.whole]
    return [published.seq, published.position, update]


def update_published(published: Published, head: Any) -> None:
    published.seq, published.position, (last_known, added, count, first_number, whole) = head
    chain = published.chain
    while chain.head is not None and chain.head.seq > last_known:
        chain.pop(1)
    for wire in added:
        chain.push(link_from_wire(wire))
    while len(chain.links) > count:
        chain.links.popleft()
    chain.first_number, chain.whole = first_number, whole
