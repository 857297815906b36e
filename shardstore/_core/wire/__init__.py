"""Batches and changes as they travel between processes. docs/protocol.md is the specification."""
