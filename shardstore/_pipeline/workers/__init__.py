"""Runs a pipeline's modules in other processes, where that pays. A run enters through `standby`.

Workers only ever prepare a block: they give its batches, which the parent applies as it would its own.
A worker that meets any trouble just halts, and the parent does that block itself. So errors, limits and
undo need no second implementation, and a lost worker loses nothing.
"""
