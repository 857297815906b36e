"""Handlers, the order that they run in, and the workers that run some of them ahead."""
