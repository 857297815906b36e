"""Log files as a source of blocks.

Reading takes two passes. The first learns only each record's block number, and leaves *runs* of raw
records in block order: references into files that are sorted, and sorted copies of all else. The second
merges the runs into *pieces* of whole blocks. A piece parses its own records, here or in another process.
"""
