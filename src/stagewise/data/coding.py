"""Turning a tile of a column's values into codes, for fitting and for prediction alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from stagewise.data.binning import ColumnBins
from stagewise.data.formulas import Derivation
from stagewise.data.grids import Shortcut
from stagewise.data.table import TABLE_DTYPES, SparseColumns, Table
from stagewise.runtime.intrinsics import as_bytes, copy, count_below, floats_at, invoke, lesser
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.lowering import F64, I8, I64, SpanType, primitive
from stagewise.runtime.memory import Int32, Span, Struct, UInt16, address_of_array, zeros

TILE = 256  # rows coded at a time: the cache lines of a C-ordered table then serve the next columns too
_FAN = 16  # a search compares with every 16th edge at once, then with the 16 edges between two of those
_FEWEST_FOR_A_CODER = 2048  # values: NumPy searches for fewer in the time that making one takes
_ALREADY_READ = -1  # as a number type
_DTYPES = sorted(TABLE_DTYPES, key=str)


class Source(Struct):
    """Where a column's values lie."""

    start: int
    stride: int
    number_type: int


class Lookup(Struct):
    """Where a column's edges or level codes lie in its coder."""

    start: int
    is_category: bool
    has_pivots: bool


class Coder(Struct):
    lookups: Span[Lookup]
    edges: Span[float]
    level_codes: Span[UInt16]


class Stored(Struct):
    """`SparseColumns`, for kernels."""

    starts: Span[int]
    rows: Span[Int32]
    values: Span[float]
    fills: Span[float]
    code_tile: int


class Tile(Struct):
    """One thread's buffers for `code_tile`."""

    coder: Coder
    sources: Span[Source]
    values: Span[float]
    codes: Span[UInt16]
    stored: Stored  # if the table is sparse
    derivation: Derivation  # if the model has derived features
    shortcut: Shortcut  # for a batch of rows


def make_coder(bins: Sequence[ColumnBins]) -> Coder:
    lookups = np.zeros(len(bins), Lookup.dtype)
    lengths = np.array([len(column.table) for column in bins])
    is_category = lookups["is_category"] = np.array([column.is_category for column in bins])
    has_pivots = lookups["has_pivots"] = ~is_category & (lengths > _FAN)
    n_edges = np.where(is_category, 0, _FAN + has_pivots * (lengths // _FAN + 1) * _FAN)
    n_levels = lengths * is_category
    lookups["start"] = np.where(is_category, np.cumsum(n_levels) - n_levels, np.cumsum(n_edges) - n_edges)
    edges, level_codes = zeros(int(n_edges.sum()), np.float64), np.zeros(n_levels.sum(), np.uint16)
    edges[:] = np.inf
    for column, (start, category, pivoted) in zip(bins, lookups.tolist(), strict=True):
        first = start + _FAN * pivoted
        (level_codes if category else edges)[first : first + len(column.table)] = column.table
        if pivoted:
            pivots = column.table[_FAN - 1 :: _FAN]
            edges[start : start + len(pivots)] = pivots
    return Coder(lookups=lookups, edges=edges, level_codes=level_codes)


def describe_source(address: int, stride: int, dtype: np.dtype) -> tuple[int, int, int]:
    """The fields of a `Source`."""
    return address, stride, _DTYPES.index(dtype)


def make_tiles(coder: Coder, table: Table, n_threads: int, n_derived: int = 0) -> list[Tile]:
    """Buffers that read `table`, which the caller keeps alive. Derived features are read by their own kernel."""
    stored = None
    if isinstance(own := table.values, SparseColumns):
        stored = Stored(starts=own.starts, rows=own.rows, values=own.values, fills=own.fills, code_tile=code_tile)
        sources = np.full(len(own.fills), np.array((0, 0, _ALREADY_READ), Source.dtype))
    elif isinstance(own, list):
        described = [describe_source(each.ctypes.data, each.strides[0], each.dtype) for each in own]
        sources = np.array(described, Source.dtype)
    else:
        block, sources = own, np.empty(own.shape[1], Source.dtype)
        sources["start"] = block.ctypes.data + np.arange(len(sources)) * block.strides[1]
        sources["stride"], sources["number_type"] = block.strides[0], _DTYPES.index(block.dtype)
    if n_derived:
        sources = np.concatenate([sources, np.full(n_derived, np.array((0, 0, _ALREADY_READ), Source.dtype))])
    return [
        Tile(
            coder=coder,
            sources=sources,
            values=zeros(TILE + 1, np.float64),
            codes=zeros(TILE + 1, np.uint16),
            stored=stored or 0,
        )
        for _ in range(n_threads)
    ]


def _read_values(start: int, stride: int, number_type: int, values: Span[float]) -> None:
    """Fill `values` from memory of any number type. Its loops are emitted directly to compile quickly."""


@primitive(
    _read_values,
    *[types.Integer] * 3,
    SpanType,
    result=lambda *kinds: types.void(*[types.int64] * 3, kinds[3]),
)
def _emit_reads(builder: ir.IRBuilder, kinds: Any, start: Any, stride: Any, number_type: Any, span: Any) -> None:
    values = builder.bitcast(builder.extract_value(span, 0), F64.as_pointer())
    for number, dtype in enumerate(_DTYPES):
        stored = {"float64": F64, "float32": ir.FloatType()}.get(dtype.name) or ir.IntType(8 * dtype.itemsize)
        widen = {"f": builder.fpext, "i": builder.sitofp}.get(dtype.kind, builder.uitofp)
        is_own = builder.icmp_signed("==", number_type, I64(number))
        loops = [(stride, is_own)]
        if dtype.kind == "f":  # floats that lie side by side get a loop with a known stride, which is vectorised
            is_dense = builder.and_(is_own, builder.icmp_signed("==", stride, size := I64(dtype.itemsize)))
            loops = [(size, is_dense), (stride, builder.xor(is_own, is_dense))]
        for step, suits in loops:
            with builder.if_then(suits), cgutils.for_range(builder, builder.extract_value(span, 1)) as loop:
                address = builder.gep(builder.inttoptr(start, I8.as_pointer()), [builder.mul(loop.index, step)])
                value = builder.load(builder.bitcast(address, stored.as_pointer()), align=1)
                builder.store(widen(value, F64), builder.gep(values, [loop.index]))


@kernel
def code_tile(tile: Tile, column: int, first_row: int, n_rows: int) -> None:
    source, lookup = tile.sources[column], tile.coder.lookups[column]
    values, codes = tile.values[:n_rows], tile.codes
    _read_values(source.start + first_row * source.stride, source.stride, source.number_type, values)
    if lookup.is_category:
        level_codes = tile.coder.level_codes[lookup.start :]
        for row in range(n_rows):
            codes[row] = level_codes[int(values[row])]
        return
    edges = tile.coder.edges[lookup.start :]
    if lookup.has_pivots:
        for row in range(n_rows):  # apart from the second step, so that more rows are in flight
            codes[row] = count_below(edges, values[row]) * _FAN
        for row in range(n_rows):
            value, passed = values[row], codes[row]
            codes[row] = passed + count_below(edges[_FAN + passed :], value) + (value == value)
    else:
        for row in range(n_rows):
            value = values[row]
            codes[row] = count_below(edges, value) + (value == value)


@inline
def _find_stored(stored: Stored, column: int, first_row: int, n_rows: int) -> tuple[int, int]:
    """The first of the values stored for these rows, and their number."""
    start, stop = stored.starts[column], stored.starts[column + 1]
    high = stop
    while start < high:
        middle = (start + high) >> 1
        start, high = (middle + 1, high) if stored.rows[middle] < first_row else (start, middle)
    n_stored = 0
    while start + n_stored < stop and stored.rows[start + n_stored] < first_row + n_rows:
        n_stored += 1
    return start, n_stored


@kernel
def _code_sparse_tile(tile: Tile, column: int, first_row: int, n_rows: int) -> None:
    """Code the stored values and the fill once each, then spread the codes over the rows."""
    stored, values, codes = tile.stored, tile.values, tile.codes
    start, n_stored = _find_stored(stored, column, first_row, n_rows)
    copy(stored.values[start : start + n_stored], values)
    values[n_stored] = stored.fills[column]
    invoke(stored.code_tile, tile, column, 0, n_stored + 1)
    for place in range(n_stored):
        values[place] = codes[place]
    usual = codes[n_stored]
    for row in range(n_rows):
        codes[row] = usual
    for place in range(n_stored):
        codes[stored.rows[start + place] - first_row] = int(values[place])


def tile_coder(table: Table) -> kernel:
    """The kernel that fills a tile's codes from this table."""
    return _code_sparse_tile if isinstance(table.values, SparseColumns) else code_tile


@kernel
def _read_tile(tile: Tile, column: int, first_row: int, n_rows: int) -> None:
    source = tile.sources[column]
    _read_values(source.start + first_row * source.stride, source.stride, source.number_type, tile.values[:n_rows])


@kernel
def _read_sparse_tile(tile: Tile, column: int, first_row: int, n_rows: int) -> None:
    stored, values = tile.stored, tile.values
    for row in range(n_rows):
        values[row] = stored.fills[column]
    start, n_stored = _find_stored(stored, column, first_row, n_rows)
    for place in range(start, start + n_stored):
        values[stored.rows[place] - first_row] = stored.values[place]


def tile_reader(table: Table) -> kernel:
    """The kernel that fills a tile's values from this table."""
    return _read_sparse_tile if isinstance(table.values, SparseColumns) else _read_tile


def code_numbers(bins: ColumnBins, values: np.ndarray) -> np.ndarray:
    """The codes of one array of numbers."""
    if len(values) < _FEWEST_FOR_A_CODER:
        return ((bins.table.searchsorted(values) + 1) * (values == values)).astype(np.uint8)
    codes = np.empty(len(values), np.uint8)
    [tile] = make_tiles(make_coder([bins]), Table(len(values), [values]), 1)
    _code_column.call(tile.address, code_tile.address, address_of_array(codes), len(codes))
    return codes


@kernel
def _code_column(tile: Tile, code: int, codes_address: int, n_rows: int) -> None:
    codes, own = as_bytes(floats_at(codes_address, (n_rows + 7) >> 3)), tile.codes
    for start in range(0, n_rows, TILE):
        invoke(code, tile, 0, start, lesser(TILE, n_rows - start))
        for row in range(lesser(TILE, n_rows - start)):
            codes[start + row] = own[row]
