"""The splits of a model's trees as SHAP needs them: with their shares of the rows, in depth-first order.

A *branch* numbers a side of the fork that is open at some depth: `2 * depth + side`, with the root at depth 1.
The root hangs on branch 0, which every row passes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stagewise.runtime.intrinsics import greater
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Int32, Span, Struct
from stagewise.trees.tree import Tree


class Fork(Struct):
    """A split. Forks are numbered like the steps of a `Program`."""

    share: float  # of its training rows that went right
    kept: float  # the product of the shares of the branches above it that test the same term
    term: Int32
    branch: Int32  # that it hangs on
    earlier: Int32  # the nearest branch above it that tests the same term, or 0


class Survey(NamedTuple):
    forks: np.ndarray
    tour: np.ndarray  # each fork twice: its number on the way down, and the complement on the way up
    most_terms: np.ndarray  # by tree: on any one path
    leaf_shares: list[np.ndarray]  # by tree


class _Notes(Struct):
    """About one fork, while its tree is surveyed."""

    parent: int
    n_rows: int
    n_forks: int  # itself and those below it
    n_terms: int  # on the path down to it
    visit: int  # its place in the tour
    reach: float  # the product of the shares above it


class _Job(Struct):
    forks: Span[Fork]
    children: Span[Int32]
    tour: Span[Int32]
    notes: Span[_Notes]


class _TreeJob(Struct):
    first_fork: int
    leaf_rows: Span[int]
    leaf_shares: Span[float]


def survey(trees: Sequence[Tree], children: np.ndarray, split_terms: np.ndarray) -> Survey:
    """`children` are those of the trees' `Program`."""
    if any(tree.is_linear for tree in trees):
        raise ValueError('SHAP values are not exact under leaf="linear". Use partial_dependence, or leaf="constant".')
    forks, tour = np.zeros(len(split_terms), Fork.dtype), np.empty(2 * len(split_terms), np.int32)
    forks["term"] = split_terms
    notes = np.zeros(max((len(tree.splits) for tree in trees), default=0), _Notes.dtype)
    job, own = _Job(forks=forks, children=children, tour=tour, notes=notes), _TreeJob()
    most_terms, leaf_shares, first_fork = np.zeros(len(trees), np.int64), [], 0
    for index, tree in enumerate(trees):
        leaf_shares.append(np.ones(len(tree.values)))
        if len(tree.splits):
            leaf_rows = np.ascontiguousarray(tree.leaf_rows, np.int64)
            own.assign(first_fork=first_fork, leaf_rows=leaf_rows, leaf_shares=leaf_shares[-1])
            most_terms[index] = _survey_tree.call(job.address, own.address)
            first_fork += len(tree.splits)
    return Survey(forks, tour, most_terms, leaf_shares)


@kernel
def _survey_tree(job: _Job, tree: _TreeJob) -> int:
    """A fork's number is above its parent's. Returns the most terms on a path."""
    first, n_forks, notes = tree.first_fork, len(tree.leaf_rows) - 1, job.notes
    forks, children, tour = job.forks[first:], job.children[2 * first :], job.tour[2 * first :]
    for turn in range(n_forks):
        index = n_forks - 1 - turn
        note, n_rows = notes[index], 0
        note.n_rows, note.n_forks = 0, 1
        for side in range(2):
            child = children[2 * index + side]
            n_rows = tree.leaf_rows[~child] if child < 0 else notes[child - first].n_rows
            note.n_rows += n_rows
            note.n_forks += 0 if child < 0 else notes[child - first].n_forks
        forks[index].share = n_rows / note.n_rows if note.n_rows else 0.5

    root, most_terms = notes[0], 0
    root.parent, root.n_terms, root.visit, root.reach = -1, 0, 0, 1.0
    for index in range(n_forks):
        fork, note, below = forks[index], notes[index], index
        while notes[below].parent >= 0 and forks[notes[below].parent].term != fork.term:
            below = notes[below].parent
        fork.kept, fork.earlier = 1.0, forks[below].branch
        if fork.earlier:
            above = forks[notes[below].parent]
            fork.kept = above.kept * (above.share if fork.earlier & 1 else 1.0 - above.share)
        else:
            note.n_terms += 1
        most_terms = greater(most_terms, note.n_terms)
        tour[note.visit], tour[note.visit + 2 * note.n_forks - 1] = first + index, ~(first + index)
        visit = note.visit + 1
        for side in range(2):
            child, reach = children[2 * index + side], note.reach * (fork.share if side else 1.0 - fork.share)
            if child < 0:
                tree.leaf_shares[~child] = reach
                continue
            forks[child - first].branch = (fork.branch | 1) + 1 + side
            next_note = notes[child - first]
            next_note.parent, next_note.n_terms, next_note.visit, next_note.reach = index, note.n_terms, visit, reach
            visit += 2 * next_note.n_forks
    return most_terms
