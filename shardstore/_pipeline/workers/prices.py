"""Rough seconds for the work that workers add or spare.

Only their proportion to the handlers' times matters, and those are measured.
"""

from shardstore._core.structures import COMPILED

# For a write.
APPLYING, PACKING, UNPACKING = (0.3e-6, 0.1e-6, 0.2e-6) if COMPILED else (1.5e-6, 0.6e-6, 1.5e-6)
DEFLATING = 0.15e-6
SPARED_BY_BUNDLING = 2 * APPLYING  # at most

# For a block.
STAGE_FOR_ITS_WORKER, STAGE_FOR_THE_PARENT, LINE_FOR_THE_PARENT = 20e-6, 10e-6, 30e-6
BATCH_FOR_EACH_SIDE = 3e-6

SENDING_A_BYTE = 0.4e-9  # for each of the two sides

GAIN_MIN = 1.3  # as reckoned, which leaves room for the measures to be off
