"""How far a run is, and whether its source, shards and sinks work."""
