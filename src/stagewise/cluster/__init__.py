"""Dask: a table's partitions and a fit's blocks on its workers, and lazy predictions."""

try:
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError(f'Dask input needs the extra "dask" ({error}). In a clone, run: pip install ".[dask]"') from None
