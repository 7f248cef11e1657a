"""Arranging a grown tree for linear leaves: each leaf's columns and rows, and then its task."""

from stagewise.runtime.hashing import HASH_RANGE, mix
from stagewise.runtime.intrinsics import clear, copy, pointer_of
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Int32, Span, Struct
from stagewise.runtime.team import Crew, run_tasks
from stagewise.trees.tree import MOST_SLOPES, Slope


class LinearLeaf(Struct, own_cache_line=True):
    value: float
    floor: float  # given as what the constraints allow, and narrowed to what the leaf's rows reach
    ceiling: float
    multiplier: float  # from a Newton step to the slopes
    n_slopes: int


class Numbers(Struct):
    """A column's values by row: as float32 if that holds them exactly, which halves the memory to be gathered from."""

    narrow: Span[Int32]  # the bits
    wide: Span[float]


class Lining(Struct):
    """One output of one tree."""

    crew: Crew
    n_leaves: int
    split_leaves: Span[int]
    split_features: Span[int]
    leaves: Span[LinearLeaf]
    slopes: Span[Slope]  # `MOST_SLOPES` for each leaf
    columns: Span[Numbers]  # by feature; empty for a category
    directions: Span[int]  # by feature
    l1: float
    l2: float
    row_leaves: Span[Int32]
    n_training: int
    terms: Span[float]  # by training row: the gradient, and the hessian unless that is 1
    sample_key: int
    sample_threshold: int
    row_factors: Span[float]  # if the sample is by these
    order: Span[Int32]  # the rows by group: a leaf's sampled rows are one, and its others the next
    starts: Span[int]  # in `order`, by group
    cursors: Span[int]  # by thread's share of the rows, then group
    room: Span[float]  # by thread: a small buffer, then `ROW_BUFFERS` as long as the table
    steps: Span[float]  # the result, by row
    has_counted: bool
    deal_rows: int
    fit_leaf: int


@kernel
def deal_rows(job: Lining, share: int, thread: int) -> None:
    """Count a share of the rows by group; or, once that is done, write them to their places."""
    order, leaves, factors, n_training = job.order, job.row_leaves, job.row_factors, job.n_training
    key, threshold, writes = job.sample_key, job.sample_threshold, job.has_counted
    cursors = job.cursors[share * (len(job.cursors) // job.crew.size) :]
    for row in range(len(order) * share // job.crew.size, len(order) * (share + 1) // job.crew.size):
        is_sampled = row < n_training
        if len(factors):
            is_sampled = is_sampled and factors[row] > 0.0
        elif threshold < HASH_RANGE:
            is_sampled &= mix(key, row) < threshold
        group = 2 * leaves[row] + 1 - is_sampled
        place = cursors[group]
        cursors[group] = place + 1
        if writes:
            order[place] = row


@inline
def _group_rows(job: Lining) -> None:
    clear(job.cursors)
    job.has_counted, stride, place = False, len(job.cursors) // job.crew.size, 0
    run_tasks(job.crew, job.deal_rows, pointer_of(job), job.crew.size)
    for group in range(2 * job.n_leaves + 1):
        job.starts[group] = place
        for at in range(group, len(job.cursors), stride):
            job.cursors[at], place = place, place + job.cursors[at]
    job.has_counted = True
    run_tasks(job.crew, job.deal_rows, pointer_of(job), job.crew.size)


@inline
def _find_paths(job: Lining) -> None:
    """Give each leaf a slope of 0 for each number column that the splits above it test, the nearest first."""
    clear(job.slopes[: job.n_leaves * MOST_SLOPES])
    job.leaves[0].n_slopes = 0
    for split in range(job.n_leaves - 1):
        leaf, feature = job.split_leaves[split], job.split_features[split]
        old, new = job.slopes[leaf * MOST_SLOPES :], job.slopes[(split + 1) * MOST_SLOPES :]
        new[0].feature, n_slopes = feature, int(len(job.columns[feature].narrow) + len(job.columns[feature].wide) > 0)
        for place in range(job.leaves[leaf].n_slopes):
            if old[place].feature != feature and n_slopes < MOST_SLOPES:
                new[n_slopes].feature = old[place].feature
                n_slopes += 1
        copy(new[:n_slopes], old)
        job.leaves[leaf].n_slopes = job.leaves[split + 1].n_slopes = n_slopes


@kernel
def fit_slopes(job: Lining) -> None:
    _find_paths(job)
    _group_rows(job)
    run_tasks(job.crew, job.fit_leaf, pointer_of(job), job.n_leaves)
