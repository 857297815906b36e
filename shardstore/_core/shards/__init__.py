"""What a shard does: which keys it owns, and how it applies, takes back and reads steps."""
