"""Walking rows down trees and adding the leaves' values to their scores: after each tree, and to predict."""

from stagewise.cuda.blocks import BLOCK, thread_share
from stagewise.cuda.columns import Column, goes_left, read_code
from stagewise.cuda.compiler import card_kernel
from stagewise.cuda.primitives import private_copy
from stagewise.runtime.intrinsics import copy
from stagewise.runtime.jit import inline
from stagewise.runtime.memory import Int32, Span, Struct, UInt8, UInt16
from stagewise.trees.state import MAX_SET_LEVELS, Split


class Fork(Struct):
    """A split in 16 bytes, which a thread reads at once. A child is a fork, or the complement of a leaf."""

    left: Int32
    right: Int32
    first_stride: Int32
    is_wide: bool
    cut: UInt8
    n_levels: UInt8
    zero_left: bool


class Trunk(Struct):
    """Where a tree's forks and values start."""

    first_fork: int
    n_forks: int
    first_value: int


class Forest(Struct):
    """Trees that add to the same output, in the order in which they do."""

    trunks: Span[Trunk]
    forks: Span[Fork]
    levels: Span[UInt16]  # by fork, then place in its set
    values: Span[float]
    memory: Span[UInt16]
    stride: int
    scores: Span[float]  # by row


class Carpentry(Struct):
    """Host memory in which forks are made."""

    columns: Span[Column]
    forks: Span[Fork]
    levels: Span[UInt16]  # empty if no column is a category
    holders: Span[int]  # by leaf: the fork of its tree that it hangs from, twice, plus 1 if on the right


@inline
def add_fork(work: Carpentry, first_fork: int, number: int, split: Split, leaf: int) -> None:
    """Make split `number` of a tree, which divides `leaf`, after the earlier ones."""
    fork, column = work.forks[first_fork + number], work.columns[split.feature]
    fork.left, fork.right, fork.first_stride, fork.is_wide = ~leaf, ~(number + 1), column.first_stride, column.is_wide
    fork.cut, fork.n_levels, fork.zero_left = split.cut, split.n_levels, split.zero_left
    if split.n_levels:
        copy(split.levels, work.levels[(first_fork + number) * MAX_SET_LEVELS :])
    if number:
        parent = work.forks[first_fork + (work.holders[leaf] >> 1)]
        if work.holders[leaf] & 1:
            parent.right = number
        else:
            parent.left = number
    work.holders[leaf], work.holders[number + 1] = 2 * number, 2 * number + 1


@card_kernel(BLOCK, registers=32)
def add_trees(job: Forest) -> None:
    for row in thread_share(len(job.scores)):
        score = job.scores[row]
        for index in range(len(job.trunks)):
            trunk = job.trunks[index]
            first_fork, child = trunk.first_fork, 0 if trunk.n_forks else ~0
            while child >= 0:
                fork = private_copy(job.forks[first_fork + child])
                code = read_code(job.memory, fork.first_stride * job.stride, fork.is_wide, row)
                levels = job.levels[(first_fork + child) * MAX_SET_LEVELS * (fork.n_levels > 0) :]
                child = fork.left if goes_left(code, fork.cut, fork.zero_left, levels, fork.n_levels) else fork.right
            score += job.values[trunk.first_value + ~child]
        job.scores[row] = score
