"""Sockets, threads, child processes, tasks and logging. Nothing here knows what a store is."""
