"""The order of blocks: the chain, the queue of those under way, and the history of those published."""
