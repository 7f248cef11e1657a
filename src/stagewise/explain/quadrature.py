"""The kernel for exact SHAP values: one tour of each tree, for a block of rows at a time.

Let each term be known with probability t. The tree then sends a row right, at a fork, with probability

    share + t / f * lean,    where f = t + (1 - t) * kept.

`lean` is 1 - share if the row goes right, -share if it goes left, and 0 if it has already failed a test of the
same term. A term's Shapley value is the integral over t of the expected score's derivative in that term's own
probability, to which each of its forks adds

    kept / f**2 * lean * (the probability of reaching the fork) * (the right side's expectation - the left's).

The sum is a polynomial whose degree is below the number of terms on a path, so Gauss-Legendre points integrate
it exactly. A tree costs forks x points, and no share is ever a divisor. Interactions are the second derivatives.
Every row sees the same operations in the same order, whatever the width of its block.
"""

import functools
from typing import Any

from stagewise.data.coding import Tile
from stagewise.explain.blocks import block_of, goes_right, load_block, store_block, width_of, zero_block
from stagewise.explain.forks import Fork
from stagewise.model.program import Program, Step, Term, fill_view
from stagewise.runtime.intrinsics import address_of, choose, invoke, lesser, prefetch
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Int8, Int32, Span, Struct

POINT_GROUP = 4  # points whose coefficients are worked out together
_FETCHED_AHEAD = 256  # forks
_FORK_BYTES, _STEP_BYTES = Fork.dtype.itemsize, Step.dtype.itemsize


class Plan(Struct):
    """What is known before any row is."""

    program: Program
    forks: Span[Fork]
    tour: Span[Int32]
    n_terms: int
    n_points: Span[int]  # by tree
    most_points: int  # rounded up to whole groups: the stride of all that is by point
    points: Span[float]  # by their number, then point
    weights: Span[float]


class Stack(Struct):
    """One thread's state of the path from the root to the open fork. Rows are the last axis."""

    tile: Tile
    views: Span[Int8]  # by view, row
    path: Span[int]  # by depth: the fork
    shares: Span[float]  # by branch
    passes: Span[float]  # by branch, row: 1 if it passes all the tests of that branch's term so far, or 0
    leans: Span[float]  # by depth, row
    pulls: Span[float]  # by depth, point: t / f
    slopes: Span[float]  # by depth, point: the point's weight * kept / f**2
    reaches: Span[float]  # by depth, point, row
    expectations: Span[float]  # by branch, point, row; at the end, a block for each side that is a leaf
    # For interactions.
    effects: Span[float]  # by point, row: what the open fork adds, without its lean; or empty
    is_repeated: Span[int]  # by depth: whether a fork further down tests the same term


class Job(Struct):
    plan: Plan
    stacks: Span[Stack]
    code_tile: int
    first_part: int  # a part is one output of one tree: what a `Program` calls a term
    stop_part: int
    first_row: int
    n_rows: int
    stride: int  # the rows, with padding
    values: Span[float]  # by output, term, row
    add_pairs: int  # the kernel of `pair_kernel`, or 0
    n_slots: int
    slots: Span[int]  # by term: its place in `pairs`
    pairs: Span[float]  # by output, slot, slot, row


@inline
def _code_views(job: Job, stack: Stack, first_row: int, width: int) -> None:
    program, codes, views, coded = job.plan.program, stack.tile.codes, stack.views, -1
    n_rows = lesser(width, job.n_rows - first_row)
    for place in range(len(program.views)):
        view = program.views[place]
        if view.feature != coded:
            coded = view.feature
            invoke(job.code_tile, stack.tile, coded, first_row, n_rows)
        fill_view(program, view, codes[:n_rows], views[place * width :])


@inline
def _fetch_ahead(plan: Plan, part: Term, index: int) -> None:
    """A tour jumps about within its tree, which the CPU cannot foresee. This saves a third on large models."""
    prefetch(address_of(plan.forks) + index * _FORK_BYTES)
    prefetch(address_of(plan.program.steps) + index * _STEP_BYTES)
    prefetch(address_of(plan.program.children) + index * 8)
    prefetch(address_of(plan.program.values) + (part.first_value + index - part.first_step) * 8)


@inline
def _descend(plan: Plan, stack: Stack, index: int, n_points: int, like: Any) -> None:
    """Open a fork: find the probability of reaching it, and the side that each row takes."""
    fork, step, width, most = plan.forks[index], plan.program.steps[index], width_of(like), plan.most_points
    reaches, pulls, slopes, passes = stack.reaches, stack.pulls, stack.slopes, stack.passes
    branch, share, kept, size = fork.branch, fork.share, fork.kept, n_points * width
    above, depth = branch >> 1, (branch >> 1) + 1
    entry, lean = stack.shares[branch], load_block(stack.leans, above * width, like) * (2.0 * (branch & 1) - 1.0)
    for point in range(n_points):
        reach = load_block(reaches, above * size + point * width, like) * (entry + pulls[above * most + point] * lean)
        store_block(reaches, depth * size + point * width, reach)

    points, weights, group = plan.points[n_points * most :], plan.weights[n_points * most :], zero_block(POINT_GROUP)
    for turn in range((n_points + POINT_GROUP - 1) // POINT_GROUP):
        point = turn * POINT_GROUP
        known = load_block(points, point, group)
        inverse = 1.0 / (known + (1.0 - known) * kept)
        store_block(pulls, depth * most + point, known * inverse)
        store_block(slopes, depth * most + point, load_block(weights, point, group) * kept * inverse * inverse)

    passed = load_block(passes, fork.earlier * width, like)
    passes_right = passed * goes_right(stack.views, step.view_index * width, step.mask, step.cut, like)
    store_block(passes, 2 * depth * width, passed - passes_right)
    store_block(passes, (2 * depth + 1) * width, passes_right)
    store_block(stack.leans, depth * width, passes_right - passed * share)
    stack.shares[2 * depth], stack.shares[2 * depth + 1], stack.path[depth] = 1.0 - share, share, index


@inline
def _find_side(stack: Stack, child: int, leaf_values: Span[float], start: int, spare: int, like: Any) -> Any:
    """Where a side's expectations start, and their stride: none for a leaf, whose value serves every point."""
    store_block(stack.expectations, spare, block_of(leaf_values[choose(child < 0, ~child, 0)], like))
    return choose(child < 0, spare, start), choose(child < 0, 0, width_of(like))


@inline
def _ascend(plan: Plan, stack: Stack, index: int, n_points: int, leaf_values: Span[float], like: Any) -> Any:
    """Close a fork: hand its expectations to its parent, and return what it adds to its term."""
    fork, children, width, most = plan.forks[index], plan.program.children, width_of(like), plan.most_points
    expectations, reaches, effects = stack.expectations, stack.reaches, stack.effects
    branch, share, size, spare = fork.branch, fork.share, n_points * width, len(expectations) - 2 * width
    depth, keeps_effects = (branch >> 1) + 1, len(effects) > 0
    left, left_stride = _find_side(stack, children[2 * index], leaf_values, 2 * depth * size, spare, like)
    right, right_stride = _find_side(
        stack, children[2 * index + 1], leaf_values, (2 * depth + 1) * size, spare + width, like
    )
    pulls, slopes = stack.pulls[depth * most :], stack.slopes[depth * most :]
    lean, total = load_block(stack.leans, depth * width, like), block_of(0.0, like)
    for point in range(n_points):
        low = load_block(expectations, left + point * left_stride, like)
        rise = load_block(expectations, right + point * right_stride, like) - low
        store_block(expectations, branch * size + point * width, low + (share + pulls[point] * lean) * rise)
        effect = slopes[point] * load_block(reaches, depth * size + point * width, like) * rise
        total += effect
        if keeps_effects:
            store_block(effects, point * width, effect)
    return total * lean


@functools.cache
def block_kernel(width: int) -> kernel:
    def explain_block(job: Job, task: int, thread: int) -> None:
        plan, stack, first_row, like = job.plan, job.stacks[thread], job.first_row + task * width, zero_block(width)
        _code_views(job, stack, first_row, width)
        for part_index in range(job.first_part, job.stop_part):
            part = plan.program.terms[part_index]
            if part.first_step == part.stop_step:
                continue
            n_points, leaf_values = plan.n_points[part.tree], plan.program.values[part.first_value :]
            values = job.values[part.output * plan.n_terms * job.stride + first_row :]
            for point in range(n_points):
                store_block(stack.reaches, point * width, block_of(1.0, like))
            for visit in range(2 * part.first_step, 2 * part.stop_step):
                index = plan.tour[visit]
                if index >= 0:
                    _descend(plan, stack, index, n_points, like)
                    continue
                _fetch_ahead(plan, part, (visit >> 1) + _FETCHED_AHEAD)
                fork, added = plan.forks[~index], _ascend(plan, stack, ~index, n_points, leaf_values, like)
                store_block(values, fork.term * job.stride, load_block(values, fork.term * job.stride, like) + added)
                if job.add_pairs:
                    invoke(job.add_pairs, job, stack, part_index, (fork.branch >> 1) + 1, first_row)

    return kernel(explain_block, width)


@functools.cache
def pair_kernel(width: int) -> kernel:
    def add_pairs(job: Job, stack: Stack, part_index: int, depth: int, first_row: int) -> None:
        """Pair the open fork's term with each other term above it. Each order of a pair gets half."""
        plan, path, effects, like = job.plan, stack.path, stack.effects, zero_block(width)
        part, forks, n_slots = plan.program.terms[part_index], plan.forks, job.n_slots
        n_points, fork, is_repeated = plan.n_points[part.tree], forks[path[depth]], stack.is_repeated
        points, own = plan.points[n_points * plan.most_points :], job.slots[fork.term]
        pairs = job.pairs[part.output * n_slots * n_slots * job.stride + first_row :]
        half_lean, if_failed = load_block(stack.leans, depth * width, like) * 0.5, block_of(0.0, like)
        for point in range(n_points):
            if_failed += load_block(effects, point * width, like) * (1.0 / (points[point] - 1.0))
        for level in range(depth):
            is_repeated[level] = 0
        for turn in range(depth - 1):
            below = forks[path[depth - turn]]
            is_repeated[below.earlier >> 1] = 1
            if is_repeated[below.branch >> 1]:
                continue
            above, if_passed = forks[path[below.branch >> 1]], block_of(0.0, like)
            kept = above.kept * stack.shares[below.branch]
            for point in range(n_points):
                rate = (1.0 - kept) / (points[point] + (1.0 - points[point]) * kept)
                if_passed += load_block(effects, point * width, like) * rate
            passed = load_block(stack.passes, below.branch * width, like)
            half, other = half_lean * (if_failed + passed * (if_passed - if_failed)), job.slots[above.term]
            for place in ((own * n_slots + other) * job.stride, (other * n_slots + own) * job.stride):
                store_block(pairs, place, load_block(pairs, place, like) + half)

    return kernel(add_pairs, width)
