"""Coding numbers without a search, for batches.

A rising function puts each value in a *bucket*. If no bucket holds more than `WINDOW` edges, the value's code is its
bucket's first code plus the result of one vector comparison. The function is linear near a centre and logarithmic
far from it, which suits even, bell-shaped and skewed columns alike. A column that it does not suit has no grid.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from stagewise.data.binning import ColumnBins
from stagewise.runtime.intrinsics import bits_of, choose, greater, lesser, shift_right, splat
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.lowering import F64, I64, SpanType, primitive
from stagewise.runtime.memory import Span, Struct, UInt8, UInt16

WINDOW = 4
_BUCKETS_PER_EDGE = 4
_N_TRIES = 6  # each with a narrower linear part


class Grid(Struct):
    n_edges: int
    edge_start: int  # a spare place comes before the edges, so that a code finds the edge above it
    bucket_start: int  # bucket 0 is for gaps
    is_usable: bool
    low: float
    high: float
    centre: float
    width: float  # of the linear part
    shift: int
    first_key: int


class Grids(Struct):
    grids: Span[Grid]  # by feature
    edges: Span[float]
    first_codes: Span[UInt8]  # by bucket


class Shortcut(Struct):
    """Grids, and the kernels that read a tile and that code one without them."""

    grids: Grids
    read_tile: int
    code_tile: int


def make_grids(bins: Sequence[ColumnBins]) -> Grids:
    tables, padding = [each.table[:0] if each.is_category else each.table for each in bins], np.full(WINDOW, np.inf)
    grids = np.zeros(len(bins), Grid.dtype)
    grids["n_edges"] = n_edges = np.array(list(map(len, tables)))
    grids["edge_start"] = np.cumsum(n_edges + WINDOW) - n_edges - 1
    grids["bucket_start"] = (np.cumsum(n_edges) - n_edges) * _BUCKETS_PER_EDGE
    grids["is_usable"] = [not each.is_category for each in bins]
    edges = np.concatenate([*(part for table in tables for part in (padding, table)), padding])
    made = Grids(grids=grids, edges=edges, first_codes=np.zeros(n_edges.sum() * _BUCKETS_PER_EDGE, np.uint8))
    _fit_grids.call(made.address)
    return made


@inline
def _key(value: float, low: float, high: float, centre: float, width: float) -> int:
    """Never falls as the value rises, since no rounding does. The bits of a float rise as its logarithm."""
    distance = lesser(greater(value, low), high) - centre
    size = bits_of(abs(distance) + width) - bits_of(width)
    return choose(distance < 0.0, -size, size)


@inline
def _bucket(key: int, first_key: int, shift: int) -> int:
    return 1 + shift_right(key - first_key, shift)  # the difference is unsigned


@kernel
def _fit_grids(made: Grids) -> None:
    for feature in range(len(made.grids)):
        grid, n_edges = made.grids[feature], made.grids[feature].n_edges
        if n_edges <= WINDOW:
            continue
        edges, first_codes = made.edges[grid.edge_start + 1 :], made.first_codes[grid.bucket_start :]
        densest, n_buckets = 0, n_edges * _BUCKETS_PER_EDGE
        for first in range(n_edges - WINDOW):
            if edges[first + WINDOW] - edges[first] < edges[densest + WINDOW] - edges[densest]:
                densest = first
        low, high, centre = edges[1], edges[n_edges - 2], edges[densest + WINDOW // 2]  # the outermost may be infinite
        least = edges[densest + WINDOW] - edges[densest]
        for attempt in range(_N_TRIES):
            width = lesser(least * n_edges / (1 << 2 * attempt), 1e300)
            first_key, shift = _key(low, low, high, centre, width), 1
            while _bucket(_key(high, low, high, centre, width), first_key, shift) >= n_buckets:
                shift += 1
            grid.low, grid.high, grid.centre, grid.width = low, high, centre, width
            grid.first_key, grid.shift, grid.is_usable, reached = first_key, shift, True, 0
            for index in range(n_edges):
                own = _bucket(_key(edges[index], low, high, centre, width), first_key, shift)
                while reached < own:
                    reached += 1
                    first_codes[reached] = index + 1
                grid.is_usable &= index + 1 - first_codes[own] < WINDOW
            if grid.is_usable:
                break


def _count_in_window(edges: Span[float], value: float) -> int:
    """How many of the first `WINDOW` edges are below the value. None is below NaN."""
    raise NotImplementedError("only kernels call this")


@primitive(_count_in_window, SpanType, types.Float, result=lambda span, _: types.int64(span, types.float64))
def _emit_count(builder: ir.IRBuilder, kinds: Any, edges: ir.Value, value: ir.Value) -> ir.Value:
    window = builder.bitcast(builder.extract_value(edges, 0), ir.VectorType(F64, WINDOW).as_pointer())
    below = builder.fcmp_ordered("<", builder.load(window, align=8), splat(builder, value, WINDOW))
    return builder.ctpop(builder.zext(builder.bitcast(below, ir.IntType(WINDOW)), I64))


@inline
def code_by_grid(made: Grids, feature: int, values: Span[float], codes: Span[UInt16]) -> None:
    grid = made.grids[feature]
    edges, first_codes = made.edges[grid.edge_start :], made.first_codes[grid.bucket_start :]
    if grid.n_edges <= WINDOW:
        a, b, c, d = edges[1], edges[2], edges[3], edges[4]
        for row in range(len(values)):
            value = values[row]
            codes[row] = int(value == value) + (a < value) + (b < value) + (c < value) + (d < value)
        return
    low, high, centre, width = grid.low, grid.high, grid.centre, grid.width
    first_key, shift = grid.first_key, grid.shift
    for row in range(len(values)):  # apart from the look-ups, so that it is vectorised
        value = values[row]
        codes[row] = choose(value == value, _bucket(_key(value, low, high, centre, width), first_key, shift), 0)
    for row in range(len(values)):
        first = first_codes[codes[row]]
        codes[row] = first + _count_in_window(edges[first:], values[row])
