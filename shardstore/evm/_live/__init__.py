"""JSON-RPC nodes as a source of blocks, none of which is trusted to be whole.

From the bottom up: `rpc` makes calls to one URL; `node` gets logs from it in sizes that it accepts, and
the two audits check that none are left out; `pool` picks among nodes; `connection` adds the `cache`;
`segments` fetches runs of blocks; `follower` chains those. `lookups` serves a handler's `chain`.
"""
