"""A node as a source of blocks: `rpc` makes calls, `node` fetches segments, `follower` chains them."""
