"""The optional HTTP face of a node."""
