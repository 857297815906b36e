"""How much memory this process may count on."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_SHARE_OF_THE_MACHINE = 4
_LIMIT_FILES = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}  # cgroups 2 and 1


def default_memory_bytes(root: Path = Path("/")) -> int:
    """A quarter of the machine's memory, or of the container's."""
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([machine, *_container_limits(root)]) // _SHARE_OF_THE_MACHINE


def _container_limits(root: Path) -> Iterator[int]:
    """A limit on any group above this process's own holds for it too."""
    lines = []
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    for line in lines:
        _, controllers, group = line.split(":", 2)
        for mount, name in (_LIMIT_FILES[own] for own in controllers.split(",") if own in _LIMIT_FILES):
            for path in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):  # the latter for "max"
                    yield int((root / "sys/fs/cgroup" / mount / path.relative_to("/") / name).read_text())
