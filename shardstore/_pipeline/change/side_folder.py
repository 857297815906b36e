"""The folder in which stores are rebuilt. It lies inside the live one, and is an ordinary state folder."""

import shutil
from pathlib import Path

from shardstore._storage.layout import explained
from shardstore.errors import StateError


class SideFolder:
    """Only the holder of the live folder's lock may use it."""

    def __init__(self, live: Path) -> None:
        self._root = live / "rebuild"
        self._discarded = live / "rebuild.discarded"
        self._purpose = self._root / "purpose"
        self.path = self._root / "state"

    def prepare(self, purpose: str) -> bool:
        """Whether an earlier rebuild with the same purpose has begun it. Any other is discarded."""
        with explained(self._root):
            if self._purpose.is_file() and self._purpose.read_bytes() == purpose.encode():
                return self.path.exists()
            self.discard()
            if self._root.exists() and (not self._root.is_dir() or any(self._root.iterdir())):
                raise StateError(
                    f"{self._root} is in the way of a rebuild, and is not ours. Move it elsewhere."
                )
            self._root.mkdir(exist_ok=True)
            self._purpose.write_text(purpose)
        return False

    def discard(self) -> None:
        """By way of another name, so that a crash leaves no half of it to go on from."""
        with explained(self._root):
            if self._discarded.exists():
                shutil.rmtree(self._discarded)
            if self._purpose.is_file():
                self._root.rename(self._discarded)
                shutil.rmtree(self._discarded)
