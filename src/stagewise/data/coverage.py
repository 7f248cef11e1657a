"""What new rows hold that a fitted model's schema and bins cannot tell apart."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stagewise.data.binning import MAX_CATEGORY_CODES, ColumnBins, count_levels, sample_rows
from stagewise.data.cells import EMPTY
from stagewise.data.column import learn_column
from stagewise.data.parts import without_stored_index
from stagewise.data.schema import Schema
from stagewise.data.sources import open_source
from stagewise.data.sparse import SparseSource
from stagewise.data.table import UNSEEN, Table

_LUMPED_SHARE = 0.02  # any new sample has a few rows of labels that have only just become common enough
_CROWDED_SHARE, _CROWDED_BINS = 0.05, 4  # a bin is crowded when it has this share, and this many bins' worth


def find_blind_spots(
    X: Any, rows: np.ndarray | None, table: Table, schema: Schema, bins: Sequence[ColumnBins], max_bins: int, least: int
) -> Iterator[str]:
    """Describe each. `table` is these `rows` of X; a split needs `least` rows. The model's own rows have none."""
    source = without_stored_index(open_source(X))
    if isinstance(source, SparseSource):
        source, rows = source.take(rows), None
    names = source.names if schema.has_names and source.names else [column.name for column in schema]
    positions = {name: position for position, name in enumerate(names)}
    yield from (f"{name!r} is a new column" for name in names if name not in schema)
    for index, (column, own) in enumerate(zip(schema, bins, strict=True)):
        if column.kind == EMPTY:  # text in it is read as gaps, so the table does not show it
            raw = source.column(positions[column.name])
            if learn_column(column.name, raw if rows is None else raw.take(rows), False).kind != EMPTY:
                yield f"{column.name!r} was empty"
        elif column.order:  # every label has its place, and gaps have code 0 to themselves
            if np.count_nonzero(table.column(index) == UNSEEN) >= max(least, _LUMPED_SHARE * table.n_rows):
                yield f"{column.name!r} has labels that are not in its order"
        elif column.is_category:
            lumped = count_levels(table.column(index), len(column.labels))[own.table == 0]
            if lumped[lumped >= least].sum() >= _LUMPED_SHARE * table.n_rows and own.n_codes < MAX_CATEGORY_CODES:
                yield f"{column.name!r} has labels or gaps that were absent or rare"
        else:
            values = table.column(index)[sample_rows(table.n_rows)].astype(np.float64)
            share = max(_CROWDED_SHARE, _CROWDED_BINS / max_bins) if len(own.table) else 0.0
            if _most_blurred(values, own.table) >= max(share * len(values), least):
                yield f"{column.name!r} has many different values in one bin"


def _most_blurred(values: np.ndarray, edges: np.ndarray) -> int:
    """The most rows in any bin that differ from its commonest value."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    codes, commonest = np.searchsorted(edges, distinct), np.zeros(len(edges) + 1, np.int64)
    np.maximum.at(commonest, codes, counts)
    return int((np.bincount(codes, counts, len(commonest)) - commonest).max())
