"""A worker process. It is apart from `worker`, whose classes would otherwise pickle as `__main__`'s."""

import gc

from shardstore._pipeline.workers.worker import Worker
from shardstore._system.child import ParentConnection

_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # handlers make many objects, and few cycles

if __name__ == "__main__":
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    parent = ParentConnection()
    worker = Worker(parent.send)
    parent.start(worker.receive)
    worker.serve()
