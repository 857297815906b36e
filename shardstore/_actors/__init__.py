"""The coordinator, the shards' mailboxes and the placements that carry their messages."""
