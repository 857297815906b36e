"""The whole job, from JSON-RPC to SQL: ERC-20 transfers into balances and a row for each transfer."""
