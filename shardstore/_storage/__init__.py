"""The state folder, as docs/format.md describes it. Everything here blocks, and runs off the event loop."""
