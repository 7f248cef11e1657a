"""A batch's raw scores from the card. They are the CPU's, bit for bit: the same values add in the same order."""

import contextlib
import weakref
from typing import NamedTuple

import numpy as np

from stagewise.cuda.coding import CardCoder
from stagewise.cuda.columns import empty_codes, place_columns
from stagewise.cuda.driver import Card, NoCardError
from stagewise.cuda.forest import Carpentry, Forest, Fork, Trunk, add_fork, add_trees
from stagewise.data.table import SparseColumns, Table
from stagewise.model.model import Model
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Int32, Span, Struct
from stagewise.runtime.team import Team, count_threads
from stagewise.trees.state import MAX_SET_LEVELS, Split
from stagewise.trees.tree import join_splits

_FEWEST_WALKS = 1 << 24  # rows x trees: fewer do not repay the copies
_CODES_AT_A_TIME = 1 << 28  # so that a batch of any length fits on the card


class _Trees(NamedTuple):
    trunks: list[np.ndarray]  # by output
    forks: np.ndarray
    levels: np.ndarray
    values: np.ndarray


class _Conversion(Struct):
    work: Carpentry
    sizes: Span[int]  # by tree
    splits: Span[Split]
    leaves: Span[Int32]


_converted: weakref.WeakKeyDictionary[Model, _Trees] = weakref.WeakKeyDictionary()


def scores_on_either(model: Model, table: Table, n_jobs: int | None) -> np.ndarray:
    """Raw scores from the card if there is one and the table is there or is long; otherwise from the CPU."""
    is_long = table.n_rows * len(model.rounds) * len(model.init) >= _FEWEST_WALKS
    if not model.derived and (table.is_on_card or (is_long and not isinstance(table.values, SparseColumns))):
        with contextlib.suppress(NoCardError):
            return card_scores(model, table, n_jobs)
    return model.predictor.scores(table.on_host(), n_jobs)


def card_scores(model: Model, table: Table, n_jobs: int | None) -> np.ndarray:
    """Raw scores, rows x outputs."""
    with Team(count_threads(n_jobs)) as team, Card(team) as card:
        if model not in _converted:
            _converted[model] = _convert(model)
        trees, scores = _converted[model], np.empty((len(model.init), table.n_rows))
        n_at_once = max(min(table.n_rows, _CODES_AT_A_TIME // len(model.bins)), 1)
        codes, totals = empty_codes(card, place_columns(model.bins), n_at_once), card.empty(n_at_once, np.float64)
        coder, trunks = CardCoder(card, model.bins, codes), list(map(card.upload, trees.trunks))
        forks, levels, values = map(card.upload, trees[1:])
        job = Forest(forks=forks, levels=levels, values=values, memory=codes.memory, stride=codes.stride)
        for start in range(0, table.n_rows, n_at_once):
            stretch = table.stretch(start, start + n_at_once)
            coder.code(stretch, 0)
            for output, own in enumerate(scores[:, start : start + n_at_once]):
                own[:] = model.init[output]
                card.write(own, totals.address)
                job.assign(trunks=trunks[output], scores=totals.part(0, len(own)))
                card.launch(add_trees, job)
                card.download(totals.address, own)
    return np.ascontiguousarray(scores.T)


def _convert(model: Model) -> _Trees:
    trees = model.trees
    stored = join_splits(trees)
    sizes, splits = np.array([len(tree.splits) for tree in trees], np.int64), np.zeros(len(stored), Split.dtype)
    for name in ("feature", "cut", "n_levels", "zero_left"):
        splits[name] = stored[name]
    set_levels = np.concatenate([np.empty(0, np.uint16), *(tree.levels for tree in trees)])
    splits["levels"][stored["n_levels"][:, None] > np.arange(MAX_SET_LEVELS)] = set_levels
    forks = np.zeros(len(splits), Fork.dtype)
    levels = np.zeros(len(splits) * MAX_SET_LEVELS * bool(len(set_levels)), np.uint16)
    holders = np.empty(sizes.max(initial=0) + 1, np.int64)
    work = Carpentry(columns=place_columns(model.bins), forks=forks, levels=levels, holders=holders)
    conversion = _Conversion(work=work, sizes=sizes, splits=splits, leaves=stored["leaf"].copy())
    _make_forks.call(conversion.address)

    trunks: list[list[tuple[int, int, int]]] = [[] for _ in model.init]
    values, n_values = [np.empty(0)], 0
    for tree, first_fork in zip(trees, (np.cumsum(sizes) - sizes).tolist(), strict=True):
        for output, leaf_values in enumerate(tree.values.T, tree.first_output):
            trunks[output].append((first_fork, len(tree.splits), n_values))
            values.append(leaf_values)
            n_values += len(leaf_values)
    return _Trees([np.array(own, Trunk.dtype) for own in trunks], forks, levels, np.concatenate(values))


@kernel
def _make_forks(job: _Conversion) -> None:
    first = 0
    for tree in range(len(job.sizes)):
        for number in range(job.sizes[tree]):
            add_fork(job.work, first, number, job.splits[first + number], job.leaves[first + number])
        first += job.sizes[tree]
