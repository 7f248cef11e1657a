"""SciPy's sparse matrices, read without ever making them dense."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stagewise.data.cells import EMPTY, NUMBER, complex_error
from stagewise.data.column import ColumnSchema, learn_column, may_have_ties
from stagewise.data.raw import Dense, RawColumn
from stagewise.data.sources import Source
from stagewise.data.table import SparseColumns, Table, with_table_dtype


@dataclass
class SparseSource(Source):
    matrix: Any  # in any format

    def __post_init__(self) -> None:
        if self.matrix.ndim != 2:
            raise ValueError(f"Expected a 2D sparse matrix, got {self.matrix.ndim}D. Reshape your data.")
        if self.matrix.dtype.kind == "c":
            raise complex_error(0)
        self.n_rows, self.n_columns = self.matrix.shape
        self._by_column: Any = None

    @property
    def by_column(self) -> Any:
        """A checked copy in CSC form, in which each column's rows are sorted and distinct."""
        if self._by_column is None:
            own = self.matrix.copy()  # checking and sorting both write to it
            if own.format in ("csr", "csc", "bsr"):
                own.check_format()
            self._by_column = own.tocsc()
            self._by_column.sum_duplicates()
        return self._by_column

    def take(self, rows: np.ndarray | None) -> "SparseSource":
        return self if rows is None else SparseSource(self.by_column[rows])

    def column(self, index: int) -> RawColumn:
        """The stored values, then a zero if any row has none: every value that the column holds."""
        matrix = self.by_column
        stored = with_table_dtype(matrix.data[matrix.indptr[index] : matrix.indptr[index + 1]])
        return Dense(np.append(stored, np.zeros(int(len(stored) < self.n_rows), stored.dtype)))

    def learn(self, categories: Iterable[int]) -> tuple[ColumnSchema, ...]:
        matrix = self.by_column
        n_gaps = np.diff(np.flatnonzero(matrix.data != matrix.data).searchsorted(matrix.indptr))
        columns = [ColumnSchema(name, EMPTY if n == self.n_rows else NUMBER) for name, n in enumerate(n_gaps.tolist())]
        listed = set(categories)
        for index in range(self.n_columns) if may_have_ties(Dense(matrix.data)) else listed:
            columns[index] = learn_column(index, self.column(index), index in listed)
        return tuple(columns)

    def read(self, readers: dict[int, Callable[[RawColumn], np.ndarray]]) -> Table:
        """`readers` are for the columns that are not plain numbers."""
        matrix = self.by_column
        values, fills = matrix.data.astype(np.float64), np.zeros(self.n_columns)
        for index, read in readers.items():
            start, stop = matrix.indptr[index : index + 2]
            converted = read(self.column(index))
            values[start:stop], fills[index] = converted[: stop - start], converted[-1:].sum()
        starts, rows = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)
        return Table(self.n_rows, SparseColumns(self.n_rows, starts, rows, values, fills))
