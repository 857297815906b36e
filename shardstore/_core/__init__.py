"""The store itself: synchronous, and without I/O."""
