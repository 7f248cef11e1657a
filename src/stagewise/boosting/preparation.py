"""What every kind of fit starts with: a team of threads, and its tables as codes."""

from collections.abc import Sequence

from stagewise.data.binning import ColumnBins
from stagewise.data.codes import Codes, bin_and_code
from stagewise.data.schema import Schema
from stagewise.data.sparse_codes import bin_and_code_sparse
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
) -> Codes:
    """Learn bins from the first table, unless they are `kept`, and code the rows of all the tables in turn."""
    if isinstance(tables[0].values, SparseColumns):
        return bin_and_code_sparse(schema, tables, max_bins, min_level_rows, kept)
    return bin_and_code(schema, tables, max_bins, min_level_rows, team, kept)
