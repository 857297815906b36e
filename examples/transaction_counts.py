"""Transactions per contract under segmented keys, and a module that is fed by some of the deltas.

shardstore run examples/transaction_counts.py LOGS
"""

from shardstore import Clock, Pipeline, Reader, Writer, evm

pipeline = Pipeline()


@pipeline.store("add", "bigint")
def counts(clock: Clock, events: list[evm.Log], out: Writer[int]) -> None:
    """A transaction counts once for each contract that it made emit a log."""
    seen = set()
    for log in events:
        if log.transaction_hash not in seen:
            out.add(log.ordinal, "total", 1)
        if (log.transaction_hash, log.address) not in seen:
            keys = [f"contract:{log.address}", f"epoch:{clock.number // 32}:{log.address}"]
            out.add_many(log.ordinal, keys, 1)
        seen.update([log.transaction_hash, (log.transaction_hash, log.address)])


@pipeline.store("add", "int64")
def milestones(counts: Reader[int], out: Writer[int]) -> None:
    """How many contracts have reached 1, 10 and 100 transactions. Only `contract:` keys are looked at."""
    for delta in counts.deltas.first_segment("contract"):
        if delta.new_value in (1, 10, 100):
            out.add(delta.ordinal, f"reached:{delta.new_value}", 1)
