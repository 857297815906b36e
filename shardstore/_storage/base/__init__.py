"""The base: every key as of one final block, in RocksDB. docs/format.md describes its rows."""
