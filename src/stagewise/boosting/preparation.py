"""What every kind of fit starts with: a team of threads, and its tables as codes."""

from collections.abc import Sequence
from typing import Any, cast

from stagewise.data.binning import ColumnBins
from stagewise.data.codes import bin_and_code
from stagewise.data.schema import Schema
from stagewise.data.sparse_codes import bin_and_code_sparse
from stagewise.data.spread_codes import bin_spread
from stagewise.data.spread_table import SpreadTable
from stagewise.data.table import SparseColumns, Table
from stagewise.runtime.team import Team, count_threads

_VALUES_PER_THREAD = 4096


def team_for(n_values: int, n_jobs: int | None) -> Team:
    """As many threads as a table of this many rows x columns keeps busy."""
    n_useful = n_values // _VALUES_PER_THREAD
    return Team(min(count_threads(n_jobs), n_useful) if n_useful > 1 else 1)


def code_tables(
    schema: Schema,
    tables: Sequence[Table],
    max_bins: int,
    min_level_rows: int,
    team: Team,
    kept: Sequence[ColumnBins] | None = None,
) -> Any:
    """Learn bins from the first table, unless they are `kept`, and code the rows of all the tables in turn.

    That gives `Codes`, or `SpreadCodes` for tables in parts.
    """
    if isinstance(tables[0], SpreadTable):
        return bin_spread(schema, cast(Sequence[SpreadTable], tables), max_bins, min_level_rows, kept)
    if isinstance(tables[0].values, SparseColumns):
        return bin_and_code_sparse(schema, tables, max_bins, min_level_rows, kept)
    return bin_and_code(schema, tables, max_bins, min_level_rows, team, kept)
