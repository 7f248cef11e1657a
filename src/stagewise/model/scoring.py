"""The kernels that score a tile of rows. Both ways add the same values in the same order, so they agree exactly.

*Replaying* applies a tree's splits, in turn, to all the rows of the tile at once. *Walking* follows each
row down each tree, and is for a few rows or very large trees.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from stagewise.data.coding import TILE, Tile
from stagewise.model.program import GROUP, Program, Step, fill_view
from stagewise.runtime.intrinsics import address_of, copy, greater, invoke, lesser, prefetch, splat
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.lowering import I8, I64, SpanType, element_address, load, primitive
from stagewise.runtime.memory import CACHE_LINE, Int8, Int32, Span, Struct, UInt8
from stagewise.trees.tree import Slope

MAX_REPLAYED_LEAVES = 256
N_WALKERS = 1024
_STEPS_BETWEEN_ARRIVALS = 3


class Walker(Struct):
    step: Int32
    row: Int32
    place: Int32  # in `Bench.reached`


class Line(Struct):
    """One output of a linear leaf."""

    value: float
    floor: float
    ceiling: float
    first_slope: int
    stop_slope: int


class Lines(Struct):
    features: Span[int]  # those that have slopes, whose own `feature` is a place in this
    first_lines: Span[int]  # by tree of the program
    lines: Span[Line]
    slopes: Span[Slope]


class Bench(Struct):
    """One thread's buffers."""

    tile: Tile
    stride: int  # between views, and between outputs
    bytes: Span[Int8]  # by view, then row
    totals: Span[float]  # by output, then row
    leaves: Span[UInt8]  # by term of a group, then row
    walkers: Span[Walker]
    reached: Span[Int32]
    thread: int


class Scoring(Struct):
    program: Program
    benches: Span[Bench]
    code_tile: int
    add_terms: int  # the kernel `replay_terms` or `walk_terms`
    first_row: int
    stop_row: int
    scores: Span[float]  # by row, then output
    leaves: Span[Int32]  # by tree, then row; empty unless wanted
    lines: Lines  # this and the rest are for linear leaves
    numbers: Span[float]  # a tile's values for each thread
    read_tile: int


@kernel
def score_tile(job: Scoring, index: int, thread: int) -> None:
    """A bench with room for several tiles takes them together, so that a large tree is fetched once for them all."""
    program, bench, n_outputs = job.program, job.benches[thread], len(job.program.init)
    start = job.first_row + index * greater(bench.stride, TILE)
    n_rows, codes = lesser(greater(bench.stride, TILE), job.stop_row - start), bench.tile.codes
    for first in range(0, n_rows, TILE):
        n_coded, coded = lesser(TILE, n_rows - first), -1
        for place in range(len(program.views)):
            view = program.views[place]
            if view.feature != coded:
                coded = view.feature
                invoke(job.code_tile, bench.tile, coded, start + first, n_coded)
            fill_view(program, view, codes[:n_coded], bench.bytes[place * bench.stride + first :])
    for output in range(n_outputs):
        totals, init = bench.totals[output * bench.stride :], program.init[output]
        for row in range(n_rows):
            totals[row] = init
    invoke(job.add_terms, job, bench, start, n_rows)
    for output in range(n_outputs):
        totals, scores = bench.totals[output * bench.stride :], job.scores[start * n_outputs + output :]
        for row in range(n_rows):
            scores[row * n_outputs] = totals[row]


def replay(steps: Span[Step], views: Span[Int8], leaves: Span[UInt8], has_sets: bool) -> None:
    """Find the leaves of a tile's rows, holding their leaf numbers in vector registers. A whole tile may be written.

    For step i: `leaves[(leaves == step.leaf) & (views[step.view_index] & step.mask > step.cut)] = i + 1`.
    Without sets every mask is full, and is left out.
    """


@primitive(replay, SpanType, SpanType, SpanType, types.Boolean, result=lambda *kinds: types.void(*kinds))
def _emit_replay(builder: ir.IRBuilder, kinds: Any, steps: Any, views: Any, leaves: Any, has_sets: Any) -> None:
    is_short = builder.icmp_signed("<=", builder.extract_value(leaves, 1), I64(TILE // 2))
    for width, suits in (TILE // 2, is_short), (TILE, builder.not_(is_short)):
        for is_masked in True, False:
            with builder.if_then(builder.and_(suits, has_sets if is_masked else builder.not_(has_sets))):
                found = _emit_steps(builder, kinds, steps, views, ir.VectorType(I8, width), is_masked)
                builder.store(found, builder.bitcast(builder.extract_value(leaves, 0), found.type.as_pointer()), 64)


def _emit_steps(builder: ir.IRBuilder, kinds: Any, steps: Any, views: Any, row: Any, is_masked: bool) -> ir.Value:
    current = cgutils.alloca_once_value(builder, row(None))
    with cgutils.for_range(builder, builder.extract_value(steps, 1)) as loop:
        step = element_address(builder, kinds[0], steps, loop.index)
        view, *operands = (
            load(builder, builder.gep(step, [I64(Step.dtype.fields[name][1])]), kind)  # type: ignore[index]
            for name, kind in Step.kinds.items()
        )
        operands.append(builder.add(loop.index, I64(1)))
        mask, cut, leaf, new_leaf = (splat(builder, builder.trunc(each, I8), row.count) for each in operands)
        address = element_address(builder, kinds[1], views, builder.mul(view, I64(TILE)))
        tested = builder.load(builder.bitcast(address, row.as_pointer()), align=64)
        goes_right = builder.icmp_signed(">", builder.and_(tested, mask) if is_masked else tested, cut)
        # No row is in the new leaf yet. Testing so leaves only one comparison that must wait for the last step.
        before, leaving = builder.load(current), builder.select(goes_right, leaf, new_leaf)
        builder.store(builder.select(builder.icmp_signed("==", before, leaving), new_leaf, before), current)
    return builder.load(current)


@inline
def _wanted_leaves(job: Scoring, tree: int, first_row: int) -> Span[Int32]:
    return job.leaves[tree * job.stop_row + first_row :]


@kernel
def replay_terms(job: Scoring, bench: Bench, start: int, n_rows: int) -> None:
    terms, values, leaves = job.program.terms, job.program.values, bench.leaves
    n_visited = len(terms) // job.program.width
    for first in range(0, n_visited, GROUP):
        for member in range(GROUP):
            term = terms[first + member]
            steps = job.program.steps[term.first_step : term.stop_step]
            for byte in range(0, 8 * len(steps) + CACHE_LINE, CACHE_LINE):
                prefetch(address_of(values[term.first_value :]) + byte)
            replay(steps, bench.bytes, leaves[member * TILE :][:n_rows], job.program.has_sets)
            if len(job.leaves) and term.tree >= 0:
                wanted = _wanted_leaves(job, term.tree, start)
                for row in range(n_rows):
                    wanted[row] = leaves[member * TILE + row]
        for turn in range(job.program.width * (len(job.leaves) == 0)):
            group = terms[first + turn * n_visited :]
            a, b = values[group[0].first_value :], values[group[1].first_value :]
            c, d = values[group[2].first_value :], values[group[3].first_value :]
            totals = bench.totals[group[0].output * TILE :]
            for row in range(n_rows):
                halfway = totals[row] + a[leaves[row]] + b[leaves[TILE + row]]
                totals[row] = halfway + c[leaves[2 * TILE + row]] + d[leaves[3 * TILE + row]]


@inline
def _walk(program: Program, bench: Bench, n_walking: int) -> None:
    """Many walkers take a step in turn, without branches, so that none waits for its own loads.

    Those that have arrived are taken out in a loop apart. The CPU holds loads back until the addresses of
    earlier stores are known, so these must not hang on a step that may miss the cache.
    """
    steps, children = program.steps, program.children
    walkers, views, stride, reached = bench.walkers, bench.bytes, bench.stride, bench.reached
    while n_walking:
        for _ in range(_STEPS_BETWEEN_ARRIVALS):
            for index in range(n_walking):
                walker = walkers[index]
                at = greater(walker.step, 0)
                step, has_arrived = steps[at], walker.step >> 63
                child = children[2 * at + (views[step.view_index * stride + walker.row] & step.mask > step.cut)]
                walker.step = (child | has_arrived) & (walker.step | ~has_arrived)  # a choice would become a branch
        n_left = 0
        for index in range(n_walking):
            at, row, place, walker = walkers[index].step, walkers[index].row, walkers[index].place, walkers[n_left]
            walker.step, walker.row, walker.place, reached[place] = at, row, place, ~at
            n_left += at >= 0
        n_walking = n_left


@inline
def walk_rows(job: Scoring, bench: Bench, terms: tuple[int, int], rows: tuple[int, int], start: int) -> None:
    """Add some terms to some rows' totals. Each is given as the first and their number."""
    program, reached, (first, n_terms), (first_row, n_rows), n_walking = job.program, bench.reached, terms, rows, 0
    for member in range(n_terms):
        first_step, stop_step = program.terms[first + member].first_step, program.terms[first + member].stop_step
        for row in range(n_rows):
            walker, place = bench.walkers[n_walking + row], member * n_rows + row
            walker.step, walker.row, walker.place, reached[place] = first_step, first_row + row, place, 0
        n_walking += n_rows * (first_step < stop_step)
    _walk(program, bench, n_walking)
    for turn in range(first, len(program.terms), len(program.terms) // program.width):
        for member in range(n_terms):
            term, leaves = program.terms[turn + member], reached[member * n_rows :][:n_rows]
            totals, values = bench.totals[term.output * bench.stride + first_row :], program.values[term.first_value :]
            for row in range(n_rows):
                totals[row] += values[leaves[row]]
            if len(job.leaves) and term.tree >= 0:
                copy(leaves, _wanted_leaves(job, term.tree, start + first_row))


@kernel
def walk_terms(job: Scoring, bench: Bench, start: int, n_rows: int) -> None:
    n_visited, n_at_once = len(job.program.terms) // job.program.width, greater(N_WALKERS // n_rows, 1)
    for first in range(0, n_visited, n_at_once):
        terms = first, lesser(n_at_once, n_visited - first)
        for row in range(0, n_rows, N_WALKERS):
            walk_rows(job, bench, terms, (row, lesser(N_WALKERS, n_rows - row)), start)
