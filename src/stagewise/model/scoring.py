"""The kernels that score a tile of rows. Both ways add the same values in the same order, so they agree exactly.

*Replaying* applies a tree's splits, in turn, to all the rows of the tile at once. *Walking* follows each
row down each tree, and is for a few rows or very large trees.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from stagewise.data.coding import TILE, Tile
from stagewise.model.program import GROUP, Program, Step
from stagewise.runtime.intrinsics import invoke, lesser, splat
from stagewise.runtime.jit import kernel
from stagewise.runtime.lowering import I8, I64, SpanType, element_address, load, primitive
from stagewise.runtime.memory import Int8, Int32, Span, Struct, UInt8

MAX_REPLAYED_LEAVES = 256
_REPLAYED = 128  # rows at a time: four AVX2 registers, which leaves enough for the rest
N_WALKERS = 1024


class Walker(Struct):
    step: Int32
    row: Int32
    place: Int32  # in `Bench.reached`


class Bench(Struct):
    """One thread's buffers."""

    tile: Tile
    stride: int  # between views, and between outputs
    bytes: Span[Int8]  # by view, then row
    totals: Span[float]  # by output, then row
    leaves: Span[UInt8]  # by term of a group, then row
    walkers: Span[Walker]
    reached: Span[Int32]


class Scoring(Struct):
    program: Program
    benches: Span[Bench]
    code_tile: int
    add_terms: int  # the kernel `replay_terms` or `walk_terms`
    first_row: int
    stop_row: int
    scores: Span[float]  # by row, then output
    leaves: Span[Int32]  # by tree, then row; empty unless wanted


@kernel
def score_tile(job: Scoring, index: int, thread: int) -> None:
    program, bench, start = job.program, job.benches[thread], job.first_row + index * TILE
    n_rows, n_outputs, codes, coded = (
        lesser(TILE, job.stop_row - start),
        len(program.init),
        bench.tile.codes,
        -1,
    )
    for place in range(len(program.views)):
        view = program.views[place]
        if view.feature != coded:
            coded = view.feature
            invoke(job.code_tile, bench.tile, coded, start, n_rows)
        table, own = program.tables[view.table_start :], bench.bytes[place * bench.stride :]
        for row in range(n_rows):
            own[row] = table[codes[row]]
    for output in range(n_outputs):
        totals, init = bench.totals[output * bench.stride :], program.init[output]
        for row in range(n_rows):
            totals[row] = init
    invoke(job.add_terms, job, bench, start, n_rows)
    for output in range(n_outputs):
        totals, scores = bench.totals[output * bench.stride :], job.scores[start * n_outputs + output :]
        for row in range(n_rows):
            scores[row * n_outputs] = totals[row]


def _replay(steps: Span[Step], views: Span[Int8], leaves: Span[UInt8], has_sets: bool) -> None:
    """Find the leaves of `_REPLAYED` rows, holding their leaf numbers in vector registers.

    For step i: `leaves[(leaves == step.leaf) & (views[step.view_index] & step.mask > step.cut)] = i + 1`.
    Without sets every mask is full, and is left out.
    """


@primitive(_replay, SpanType, SpanType, SpanType, types.Boolean, result=lambda *kinds: types.void(*kinds))
def _emit_replay(builder: ir.IRBuilder, kinds: Any, steps: Any, views: Any, leaves: Any, has_sets: Any) -> None:
    row = ir.VectorType(I8, _REPLAYED)
    current = cgutils.alloca_once_value(builder, row(None))
    with builder.if_else(has_sets) as branches:
        for branch, is_masked in zip(branches, (True, False), strict=True):
            with branch, cgutils.for_range(builder, builder.extract_value(steps, 1)) as loop:
                step = element_address(builder, kinds[0], steps, loop.index)
                view, *operands = (
                    load(builder, builder.gep(step, [I64(Step.dtype.fields[name][1])]), kind)  # type: ignore[index]
                    for name, kind in Step.kinds.items()
                )
                mask, cut, leaf = (splat(builder, builder.trunc(each, I8), _REPLAYED) for each in operands)
                address = element_address(builder, kinds[1], views, builder.mul(view, I64(TILE)))
                tested = builder.load(builder.bitcast(address, row.as_pointer()), align=64)
                goes_right = builder.icmp_signed(">", builder.and_(tested, mask) if is_masked else tested, cut)
                before, new_leaf = (
                    builder.load(current),
                    splat(builder, builder.trunc(builder.add(loop.index, I64(1)), I8), _REPLAYED),
                )
                moves = builder.and_(builder.icmp_signed("==", before, leaf), goes_right)
                builder.store(builder.select(moves, new_leaf, before), current)
    builder.store(builder.load(current), builder.bitcast(builder.extract_value(leaves, 0), row.as_pointer()), align=64)


@kernel
def replay_terms(job: Scoring, bench: Bench, start: int, n_rows: int) -> None:
    terms, values, leaves = job.program.terms, job.program.values, bench.leaves
    for first in range(0, len(terms), GROUP):
        for member in range(GROUP):
            term = terms[first + member]
            steps = job.program.steps[term.first_step : term.stop_step]
            for row in range(0, n_rows, _REPLAYED):
                _replay(steps, bench.bytes[row:], leaves[member * TILE + row :], job.program.has_sets)
        a, b = values[terms[first].first_value :], values[terms[first + 1].first_value :]
        c, d = values[terms[first + 2].first_value :], values[terms[first + 3].first_value :]
        totals = bench.totals[terms[first].output * TILE :]
        for row in range(n_rows):
            halfway = totals[row] + a[leaves[row]] + b[leaves[TILE + row]]
            totals[row] = halfway + c[leaves[2 * TILE + row]] + d[leaves[3 * TILE + row]]


@kernel
def walk_terms(job: Scoring, bench: Bench, start: int, n_rows: int) -> None:
    """Many walkers take a step in turn, without branches, so that none waits for its own loads."""
    program, walkers, reached, views, stride = (
        job.program,
        bench.walkers,
        bench.reached,
        bench.bytes,
        bench.stride,
    )
    steps, children, n_terms = program.steps, program.children, N_WALKERS // n_rows
    for first in range(0, len(program.terms), n_terms):
        terms, n_walking = program.terms[first : first + n_terms], 0
        for row in range(n_rows):
            for member in range(len(terms)):
                walker, term = walkers[n_walking], terms[member]
                walker.step, walker.row, walker.place = term.first_step, row, row * n_terms + member
                reached[row * n_terms + member] = 0
                n_walking += term.first_step < term.stop_step
        while n_walking:
            n_left = 0
            for index in range(n_walking):
                at, row, place = walkers[index].step, walkers[index].row, walkers[index].place
                step, walker = steps[at], walkers[n_left]
                child = children[2 * at + (views[step.view_index * stride + row] & step.mask > step.cut)]
                walker.step, walker.row, walker.place, reached[place] = child, row, place, ~child
                n_left += child >= 0
            n_walking = n_left
        for row in range(n_rows):
            for member in range(len(terms)):
                term, leaf = terms[member], reached[row * n_terms + member]
                bench.totals[term.output * stride + row] += program.values[term.first_value + leaf]
                if len(job.leaves) and term.tree >= 0:
                    job.leaves[term.tree * (len(job.leaves) // program.n_trees) + start + row] = leaf
