"""A shard outside the coordinator's process. Run as a module, it serves its parent."""

from shardstore._core.codec import pack, unpack
from shardstore._core.schema import Schema
from shardstore._core.shard import Shard


class ShardHost:
    """Its first message names the stores, the shard's number and the number of shards."""

    def __init__(self) -> None:
        self._shard: Shard | None = None
        self._calls = 0

    def answer(self, message: bytes) -> bytes:
        if self._shard is not None:
            return self._shard.handle_packed(message)
        declarations, number, shards = unpack(message)
        self._shard = Shard([Schema(*declared) for declared in declarations], number, shards)
        return pack(None)

    def answer_all(self, call: int, messages: list[bytes]) -> list[bytes]:
        """For Dask, which may repeat a call, or restart a lost actor empty."""
        if call != self._calls:
            raise RuntimeError(f"call {call} came where {self._calls} was due, so the shard's state is lost")
        self._calls += 1
        return [self.answer(message) for message in messages]


if __name__ == "__main__":
    from shardstore._actors.child import serve_parent

    serve_parent(ShardHost().answer)
