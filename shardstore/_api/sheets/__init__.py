"""A store or an entity as columns of plain cells, for Arrow and for files.

In a sheet, a wide number is its digits, and all that is nested is JSON text.
"""
