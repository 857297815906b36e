"""The parts that run: the engine, the coordinator, the shards in their placements, and the journal."""
