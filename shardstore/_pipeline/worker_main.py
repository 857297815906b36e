"""A worker process. It is apart from `worker`, whose classes would otherwise pickle as `__main__`'s."""

import pickle

from shardstore._pipeline.worker import work
from shardstore._system.child import serve_parent

if __name__ == "__main__":
    serve_parent(lambda frame: work(*pickle.loads(frame)))
