"""The load test: a node of its own, driven from other processes."""
