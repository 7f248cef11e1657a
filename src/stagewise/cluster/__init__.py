"""Dask: parts of a table and blocks of rows on its workers."""
