"""Every place that a database can run in. The contract suite runs on each."""

import tempfile
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

import shardstore
from support.commands import environment
from support.nodes import node_here

PLACES = ["tasks", "disk", "cold", "processes", "cold processes", "client", "dask"]
# A cluster lasts for the rest of the run, and watching itself would cost it an eighth of a core.
_NO_MONITORS = {
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.memory.monitor-interval": "1h",
    "distributed.worker.profile.enabled": False,
}


@contextmanager
def local_cluster():
    import dask
    from distributed import LocalCluster

    with dask.config.set(_NO_MONITORS):
        cluster = LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            env={"PYTHONPATH": environment()["PYTHONPATH"]},
            silence_logs=50,
        )
    with cluster:
        yield cluster


def dask_client(address):
    from distributed import Client

    return Client(address, asynchronous=True, set_as_default=False)


def opener(place, scheduler=None):
    @asynccontextmanager
    async def opened(stores, shards=2, **options):
        async with AsyncExitStack() as stack:
            if place.startswith("cold"):
                options.setdefault("memory_bytes", 2000)
            if place in ("disk", "node", "cold", "cold processes"):
                options.setdefault("path", stack.enter_context(tempfile.TemporaryDirectory()))
            if place in ("processes", "node", "cold processes"):
                options["placement"] = "processes"
            if place == "dask":
                options["placement"] = await stack.enter_async_context(dask_client(scheduler))
            if place in ("client", "node"):
                address = await stack.enter_async_context(node_here(stores, shards=shards, **options))
                opening = shardstore.connect(address)
            else:
                opening = shardstore.open(stores, shards=shards, **options)
            yield await stack.enter_async_context(opening)

    return opened
