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

from stagewise.data.coding import Tile
from stagewise.explain.blocks import block_of, goes_right, load_block, store_block
from stagewise.explain.forks import Fork
from stagewise.model.program import Program
from stagewise.runtime.intrinsics import choose, invoke, lesser
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Int8, Int32, Span, Struct

POINT_GROUP = 4  # points whose coefficients are worked out together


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
    effects: Span[float]  # by point, row: what the open fork adds, without its lean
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


@functools.cache
def block_kernel(width: int) -> kernel:
    def explain_block(job: Job, task: int, thread: int) -> None:
        plan, stack, first_row = job.plan, job.stacks[thread], job.first_row + task * width
        program, n_rows, codes, coded = plan.program, lesser(width, job.n_rows - first_row), stack.tile.codes, -1
        views = stack.views
        for place in range(len(program.views)):
            view = program.views[place]
            if view.feature != coded:
                coded = view.feature
                invoke(job.code_tile, stack.tile, coded, first_row, n_rows)
            for row in range(n_rows):
                views[place * width + row] = program.tables[view.table_start + codes[row]]

        shares, passes, leans, pulls, slopes = stack.shares, stack.passes, stack.leans, stack.pulls, stack.slopes
        reaches, expectations, effects, path = stack.reaches, stack.expectations, stack.effects, stack.path
        forks, steps, children, tour, stride = plan.forks, program.steps, program.children, plan.tour, job.stride
        most, constants, add_pairs = plan.most_points, len(expectations) - 2 * width, job.add_pairs
        for part_index in range(job.first_part, job.stop_part):
            part = program.terms[part_index]
            if part.first_step == part.stop_step:
                continue
            n_points, leaf_values = plan.n_points[part.tree], program.values[part.first_value :]
            points, weights = plan.points[n_points * most :], plan.weights[n_points * most :]
            values, size = job.values[part.output * plan.n_terms * stride + first_row :], n_points * width
            for point in range(n_points):
                store_block(reaches, point * width, block_of(1.0, width))
            for visit in range(2 * part.first_step, 2 * part.stop_step):
                index = choose(tour[visit] < 0, ~tour[visit], tour[visit])
                fork = forks[index]
                branch, share, kept = fork.branch, fork.share, fork.kept
                depth = (branch >> 1) + 1
                if tour[visit] >= 0:
                    lean = load_block(leans, (depth - 1) * width, width) * (2.0 * (branch & 1) - 1.0)
                    entry, above, own = shares[branch], (depth - 1) * size, depth * size
                    for point in range(n_points):
                        chance = entry + pulls[(depth - 1) * most + point] * lean
                        reach = load_block(reaches, above + point * width, width) * chance
                        store_block(reaches, own + point * width, reach)
                    for group in range((n_points + POINT_GROUP - 1) // POINT_GROUP):
                        point = group * POINT_GROUP
                        known = load_block(points, point, POINT_GROUP)
                        inverse = 1.0 / (known + (1.0 - known) * kept)
                        store_block(pulls, depth * most + point, known * inverse)
                        slope = load_block(weights, point, POINT_GROUP) * kept * inverse * inverse
                        store_block(slopes, depth * most + point, slope)
                    step, passed = steps[index], load_block(passes, fork.earlier * width, width)
                    passes_right = passed * goes_right(views, step.view_index * width, step.mask, step.cut, width)
                    store_block(passes, 2 * depth * width, passed - passes_right)
                    store_block(passes, (2 * depth + 1) * width, passes_right)
                    store_block(leans, depth * width, passes_right - passed * share)
                    shares[2 * depth], shares[2 * depth + 1], path[depth] = 1.0 - share, share, index
                    continue

                # A leaf's expectation is the same at every point, so it is stored once and read with no stride.
                left, right = children[2 * index], children[2 * index + 1]
                store_block(expectations, constants, block_of(leaf_values[choose(left < 0, ~left, 0)], width))
                store_block(expectations, constants + width, block_of(leaf_values[choose(right < 0, ~right, 0)], width))
                left_at, left_stride = choose(left < 0, constants, 2 * depth * size), choose(left < 0, 0, width)
                right_at = choose(right < 0, constants + width, (2 * depth + 1) * size)
                right_stride = choose(right < 0, 0, width)
                lean, total = load_block(leans, depth * width, width), block_of(0.0, width)
                for point in range(n_points):
                    low = load_block(expectations, left_at + point * left_stride, width)
                    rise = load_block(expectations, right_at + point * right_stride, width) - low
                    chance = share + pulls[depth * most + point] * lean
                    store_block(expectations, branch * size + point * width, low + chance * rise)
                    reach = load_block(reaches, depth * size + point * width, width)
                    effect = slopes[depth * most + point] * reach * rise
                    total += effect
                    if add_pairs:
                        store_block(effects, point * width, effect)
                store_block(values, fork.term * stride, load_block(values, fork.term * stride, width) + total * lean)
                if add_pairs:
                    invoke(add_pairs, job, stack, part_index, depth, first_row)

    return kernel(explain_block, width)


@functools.cache
def pair_kernel(width: int) -> kernel:
    def add_pairs(job: Job, stack: Stack, part_index: int, depth: int, first_row: int) -> None:
        """Pair the open fork's term with each other term above it. Each order of a pair gets half."""
        plan, path, effects = job.plan, stack.path, stack.effects
        part, forks, n_slots = plan.program.terms[part_index], plan.forks, job.n_slots
        n_points, fork, is_repeated = plan.n_points[part.tree], forks[path[depth]], stack.is_repeated
        points, own = plan.points[n_points * plan.most_points :], job.slots[fork.term]
        pairs = job.pairs[part.output * n_slots * n_slots * job.stride + first_row :]
        half_lean, if_failed = load_block(stack.leans, depth * width, width) * 0.5, block_of(0.0, width)
        for point in range(n_points):
            if_failed += load_block(effects, point * width, width) * (1.0 / (points[point] - 1.0))
        for level in range(depth):
            is_repeated[level] = 0
        for turn in range(depth - 1):
            below = forks[path[depth - turn]]
            is_repeated[below.earlier >> 1] = 1
            if is_repeated[below.branch >> 1]:
                continue
            above, if_passed = forks[path[below.branch >> 1]], block_of(0.0, width)
            kept = above.kept * stack.shares[below.branch]
            for point in range(n_points):
                rate = (1.0 - kept) / (points[point] + (1.0 - points[point]) * kept)
                if_passed += load_block(effects, point * width, width) * rate
            passed = load_block(stack.passes, below.branch * width, width)
            half, other = half_lean * (if_failed + passed * (if_passed - if_failed)), job.slots[above.term]
            for place in ((own * n_slots + other) * job.stride, (other * n_slots + own) * job.stride):
                store_block(pairs, place, load_block(pairs, place, width) + half)

    return kernel(add_pairs, width)
