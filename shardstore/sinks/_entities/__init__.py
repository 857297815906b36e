"""Entities as SQL tables."""
