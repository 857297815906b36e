"""A worker process. It is apart from `worker`, whose classes would otherwise pickle as `__main__`'s."""

from shardstore._pipeline.workers.worker import Worker
from shardstore._system.child import ParentConnection

if __name__ == "__main__":
    parent = ParentConnection()
    worker = Worker(parent.send)
    parent.start(worker.receive)
    worker.serve()
