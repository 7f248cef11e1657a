"""From a batch's sums to its answers: a block scores each feature of a node, then one reports the node's best."""

import functools

from stagewise.cuda.batch import Batch
from stagewise.cuda.blocks import BLOCK, block_max, block_share, running_sum
from stagewise.cuda.categories import search_category
from stagewise.cuda.compiler import CardKernel, on_card
from stagewise.cuda.cuts import best_rank, rows_in
from stagewise.cuda.primitives import load_pair, sync_block, thread_index
from stagewise.runtime.intrinsics import bits_of, from_bits, lesser
from stagewise.runtime.memory import Pair, Span
from stagewise.trees.gain import cut_of, score_of
from stagewise.trees.state import NONE


@on_card
def _cells(job: Batch, answer: int, feature: int) -> Span[Pair]:
    task, own = job.sums[answer >> 1], job.features[feature]
    return job.pool[(task.sibling_slot if answer & 1 else task.slot) * job.n_cells + own.cell_start :][: own.n_cells]


@on_card
def _cumulate(job: Batch, index: int, feature: int) -> None:
    """Turn the summed node's cells into running sums, and take them from its parent's for the sibling."""
    cells, carried = _cells(job, 2 * index, feature), Pair(0, 0)
    has_sibling = job.sums[index].sibling_slot != NONE
    others = _cells(job, 2 * index + has_sibling, feature)
    for start in range(0, len(cells), BLOCK):
        code = lesser(start + thread_index(), len(cells) - 1)
        is_own, parent = code == start + thread_index(), load_pair(others, code)
        running, total = running_sum(load_pair(cells, code) if is_own else Pair(0, 0))
        if is_own:
            cells[code] = carried + running
            if has_sibling:
                others[code] = parent - (carried + running)
        carried += total
    sync_block()


@on_card
def search_number(job: Batch, answer: int, feature: int, cells: Span[Pair], reports: bool) -> float:
    """Return the best cut's score; with `reports`, also write it out as the answer."""
    rules, thread, last = job.rules, thread_index(), len(cells) - 1
    zero, left, total = load_pair(cells, 0), load_pair(cells, lesser(thread, last)), load_pair(cells, last)
    best = best_rank(job, answer, feature, left, total, rules.l2, rules.min_rows)
    zero_left = 2 * rows_in(job, left) >= rows_in(job, total)
    if rows_in(job, zero):
        rank = best_rank(job, answer, feature, left - zero if thread < last else total, total, rules.l2, rules.min_rows)
        zero_left = not score_of(rank) > score_of(best)
        if not zero_left:
            best, left = rank, left - zero
    if reports and thread == cut_of(best):
        split = job.found[answer]
        split.cut, split.n_levels, split.zero_left, job.found_sums[answer] = thread, 0, zero_left, left
    return score_of(best)


@on_card
def _search_either(job: Batch, answer: int, feature: int, cells: Span[Pair], reports: bool) -> float:
    if job.features[feature].is_category:
        return search_category(job, answer, feature, cells, reports)
    return search_number(job, answer, feature, cells, reports)


@functools.cache
def scan_kernels(has_categories: bool) -> tuple[CardKernel, CardKernel]:
    """The kernel that scores features and the one that reports. Without categories they are smaller and quicker."""
    search = _search_either if has_categories else search_number

    def score_features(job: Batch) -> None:
        n_features = len(job.features)
        for task in block_share(job.header.n_sums * n_features):
            index = task // n_features
            feature = task - index * n_features
            _cumulate(job, index, feature)
            for answer in range(2 * index, 2 * index + 1 + (job.sums[index].sibling_slot != NONE)):
                score = 0.0
                if job.allowed[answer * job.allowed_stride + feature]:
                    score = search(job, answer, feature, _cells(job, answer, feature), False)
                if thread_index() == 0:
                    job.scores[answer * n_features + feature] = score

    def report_splits(job: Batch) -> None:
        n_features = len(job.features)
        for answer in block_share(2 * job.header.n_sums):
            if answer & 1 and job.sums[answer >> 1].sibling_slot == NONE:
                continue
            own_best = own_feature = 0
            for feature in range(thread_index(), n_features, BLOCK):
                bits = bits_of(job.scores[answer * n_features + feature])
                if bits > own_best:
                    own_best, own_feature = bits, feature
            best = block_max(own_best)
            feature = -block_max(-own_feature if own_best == best else -n_features)  # ties go to the lowest
            cells = _cells(job, answer, feature)
            if best:
                search(job, answer, feature, cells, True)
            if thread_index() == 0:
                job.found[answer].score, job.found[answer].feature = from_bits(best), feature
                if answer == 0:
                    job.found_sums[len(job.found)] = cells[len(cells) - 1]

    variant = "with_categories" * has_categories
    return CardKernel(score_features, BLOCK, variant), CardKernel(report_splits, BLOCK, variant)
