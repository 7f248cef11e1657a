"""Coding a tile of any of a model's features, derived ones too."""

from collections.abc import Sequence

import numpy as np

from stagewise.data.binning import ColumnBins
from stagewise.data.coding import TILE, Tile, code_tile, make_coder, make_tiles, tile_coder, tile_reader
from stagewise.data.derived import Derived, calendar_part, combine
from stagewise.data.formulas import ARITHMETIC, STATISTIC, Derivation, Formula, make_formulas
from stagewise.data.grids import Grids, Shortcut, code_by_grid, make_grids
from stagewise.data.table import SparseColumns, Table
from stagewise.runtime.intrinsics import choose, copy, invoke
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.lazy import cached_property
from stagewise.runtime.memory import zeros


class Coding:
    """The buffers and the kernel that code a table's rows by a model's features.

    The kernel is `code(tile, feature, first_row, n_rows)` and fills `tile.codes`. Call it for the same features
    in every tile, in ascending order: neighbouring statistics then share the search for their groups.
    """

    def __init__(
        self, bins: Sequence[ColumnBins], derived: Sequence[Derived] = (), fewest_for_grids: int = TILE + 1
    ) -> None:
        self._fewest_for_grids = fewest_for_grids
        self._bins, self._coder, self._n_derived = bins, make_coder(bins), len(derived)
        self._formulas = make_formulas(bins[: -len(derived)], derived) if derived else None

    def kernel(self, table: Table) -> kernel:
        return _code_feature if self._n_derived else _code_batch_tile if self._is_batch(table) else tile_coder(table)

    def _is_batch(self, table: Table) -> bool:
        """Whether its rows repay making grids, and compiling for them."""
        return table.n_rows >= self._fewest_for_grids and not isinstance(table.values, SparseColumns)

    @cached_property
    def _grids(self) -> Grids:
        return make_grids(self._bins)

    def tiles(self, table: Table, n_threads: int) -> list[Tile]:
        tiles = make_tiles(self._coder, table, n_threads, self._n_derived)
        code_column, code_values = tile_coder(table), code_tile
        if self._is_batch(table):
            shortcut = Shortcut(grids=self._grids, read_tile=tile_reader(table), code_tile=code_tile)
            code_column = code_values = _code_batch_tile
            for tile in tiles:
                tile.shortcut = shortcut
        for tile in tiles if self._n_derived else ():
            tile.derivation = Derivation(
                formulas=self._formulas,
                left=zeros(TILE, np.float64),
                row_keys=zeros(TILE, np.int64),
                groups=zeros(TILE, np.int64),
                last_statistic=self._n_derived,
                read_column=tile_reader(table),
                code_column=code_column,
                code_values=code_values,
            )
        return tiles


@kernel
def _code_batch_tile(tile: Tile, column: int, first_row: int, n_rows: int) -> None:
    shortcut = tile.shortcut
    if shortcut.grids.grids[column].is_usable:
        invoke(shortcut.read_tile, tile, column, first_row, n_rows)
        code_by_grid(shortcut.grids, column, tile.values[:n_rows], tile.codes)
    else:
        invoke(shortcut.code_tile, tile, column, first_row, n_rows)


@inline
def _find_groups(tile: Tile, formula: Formula, first_row: int, n_rows: int) -> None:
    work, formulas, values, codes = tile.derivation, tile.derivation.formulas, tile.values, tile.codes
    row_keys, groups, keys = work.row_keys, work.groups, formulas.keys[formula.first_key : formula.stop_key]
    for row in range(n_rows):
        row_keys[row] = groups[row] = 0
    for place in range(formula.first_column, formula.stop_column):
        column = formulas.columns[place]
        radix, is_category = formulas.radices[column], tile.coder.lookups[column].is_category
        invoke(work.read_column if is_category else work.code_column, tile, column, first_row, n_rows)
        for row in range(n_rows):
            row_keys[row] = row_keys[row] * radix + (int(values[row]) if is_category else codes[row])
    length = len(keys)
    if keys[length - 1] - keys[0] == length - 1:  # no key is left out, as is usual for one column
        for row in range(n_rows):
            place = row_keys[row] - keys[0]
            groups[row] = choose((place >= 0) & (place < length), place + 1, 0)
        return
    while length > 1:  # all rows take a step of their binary search in turn, so that none waits for its load
        half = length >> 1
        for row in range(n_rows):
            groups[row] += choose(keys[groups[row] + half] <= row_keys[row], half, 0)
        length -= half
    for row in range(n_rows):
        groups[row] = choose(keys[groups[row]] == row_keys[row], groups[row] + 1, 0)


@kernel
def _code_feature(tile: Tile, feature: int, first_row: int, n_rows: int) -> None:
    work, formulas, values = tile.derivation, tile.derivation.formulas, tile.values
    index = feature - len(formulas.radices)
    if index < 0:
        invoke(work.code_column, tile, feature, first_row, n_rows)
        return
    formula = formulas.formulas[index]
    operation, weight = formula.operation, formula.weight
    if formula.kind == STATISTIC:
        if index <= work.last_statistic or formulas.formulas[work.last_statistic].operation != operation:
            _find_groups(tile, formula, first_row, n_rows)
        work.last_statistic = index
        codes, groups, by_group = tile.codes, work.groups, formulas.codes[formula.first_code :]
        for row in range(n_rows):
            codes[row] = by_group[groups[row]]
        return
    invoke(work.read_column, tile, formulas.columns[formula.first_column], first_row, n_rows)
    if formula.kind == ARITHMETIC:
        left = work.left
        copy(values[:n_rows], left)
        invoke(work.read_column, tile, formulas.columns[formula.first_column + 1], first_row, n_rows)
        for row in range(n_rows):
            values[row] = combine(operation, left[row], values[row], weight)
    else:
        for row in range(n_rows):
            values[row] = calendar_part(operation, values[row])
    invoke(work.code_values, tile, feature, 0, n_rows)
