"""The public classes: one front for an embedded database and for the client of a node."""
