"""The structures in plain Python: the fallback without a compiler, and the oracle for the native ones."""
