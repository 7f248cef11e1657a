"""Predicting with linear leaves. Rows find their leaves as ever; this adds the line of each."""

from collections.abc import Sequence

import numpy as np

from stagewise.data.binning import ColumnBins
from stagewise.data.coding import TILE, tile_reader
from stagewise.data.table import Table
from stagewise.model.predictor import Predictor
from stagewise.model.scoring import N_WALKERS, Bench, Line, Lines, Scoring, replay, walk_rows
from stagewise.runtime.intrinsics import greater, invoke, lesser
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.lazy import cached_property
from stagewise.runtime.memory import Span
from stagewise.trees.tree import Slope, Tree, centred

_TERMS_PER_LINE = 100  # of a replayed tree, that cost as much as one row's line


class LinearPredictor(Predictor):
    """Its program has one tree for each output of each tree, with leaves that add nothing."""

    def __init__(self, bins: Sequence[ColumnBins], init: np.ndarray, trees: Sequence[Tree]) -> None:
        bare = [
            tree._replace(values=np.full((len(tree.values), 1), -0.0), first_output=tree.first_output + turn)
            for tree in trees
            for turn in range(tree.values.shape[1])
        ]
        super().__init__(bins, init, bare)
        self._given, self._lines = (bins, init, trees, ()), _make_lines(trees, [len(tree.values) for tree in bare])
        self._most_tiles, self._row_cost = 1, self._row_cost + _TERMS_PER_LINE * len(bare)
        self._standing_rows = min(self._standing_rows, TILE)

    @cached_property
    def _in_pieces(self) -> None:
        """Pieces have no lines."""

    @cached_property
    def _plain(self) -> Predictor:
        return Predictor(*self._given)

    def leaves(self, table: Table, n_jobs: int | None) -> np.ndarray:
        return self._plain.leaves(table, n_jobs)

    def _equip(self, job: Scoring, table: Table, n_threads: int, replays: bool) -> None:
        numbers = np.empty(n_threads * len(self._lines.features) * min(table.n_rows, TILE))
        job.assign(lines=self._lines, numbers=numbers, read_tile=tile_reader(table))
        job.assign(add_terms=_replay_lines if replays else _walk_lines)


def _make_lines(trees: Sequence[Tree], n_leaves: list[int]) -> Lines:
    slopes = np.frombuffer(bytearray().join(tree.slopes.tobytes() for tree in trees), Slope.dtype)
    firsts = np.cumsum([0, *(tree.values.size for tree in trees)])
    places = slopes["place"] + np.repeat(firsts[:-1], [len(tree.slopes) for tree in trees])
    features, slopes["feature"] = np.unique(slopes["feature"], return_inverse=True)
    lines, starts = np.empty(firsts[-1], Line.dtype), np.searchsorted(places, np.arange(firsts[-1] + 1))
    lines["value"] = np.concatenate([tree.values.T.ravel() for tree in trees])
    lines["floor"], lines["ceiling"] = np.concatenate([tree.ranges() for tree in trees]).T
    lines["first_slope"], lines["stop_slope"] = starts[:-1], starts[1:]
    return Lines(features=features, first_lines=np.cumsum([0, *n_leaves]), lines=lines, slopes=slopes)


@inline
def _read_numbers(job: Scoring, bench: Bench, start: int, n_rows: int) -> Span[float]:
    """The values of the features that have slopes, by row and then feature."""
    features, values = job.lines.features, bench.tile.values
    numbers = job.numbers[bench.thread * (len(job.numbers) // len(job.benches)) :]
    for place in range(len(features)):
        invoke(job.read_tile, bench.tile, features[place], start, n_rows)
        for row in range(n_rows):
            numbers[row * len(features) + place] = values[row]
    return numbers


@inline
def _add_lines(job: Scoring, bench: Bench, index: int, leaves: Span[int], numbers: Span[float]) -> None:
    term, slopes, width = job.program.terms[index], job.lines.slopes, len(job.lines.features)
    if term.tree >= 0:
        lines, totals = job.lines.lines[job.lines.first_lines[term.tree] :], bench.totals[term.output * bench.stride :]
        for row in range(len(leaves)):
            line, own = lines[leaves[row]], numbers[row * width :]
            step = line.value
            for place in range(line.first_slope, line.stop_slope):
                slope = slopes[place]
                step += slope.slope * centred(own[slope.feature], slope.low, slope.high, slope.centre)
            totals[row] += lesser(greater(step, line.floor), line.ceiling)


@kernel
def _replay_lines(job: Scoring, bench: Bench, start: int, n_rows: int) -> None:
    program, numbers = job.program, _read_numbers(job, bench, start, n_rows)
    for index in range(len(program.terms)):
        steps = program.steps[program.terms[index].first_step : program.terms[index].stop_step]
        replay(steps, bench.bytes, bench.leaves[:n_rows], program.has_sets)
        _add_lines(job, bench, index, bench.leaves[:n_rows], numbers)


@kernel
def _walk_lines(job: Scoring, bench: Bench, start: int, n_rows: int) -> None:
    n_terms, numbers = len(job.program.terms), _read_numbers(job, bench, start, n_rows)
    for first in range(0, n_terms, N_WALKERS // n_rows):
        n_together = lesser(N_WALKERS // n_rows, n_terms - first)
        walk_rows(job, bench, (first, n_together), (0, n_rows), start)
        for member in range(n_together):
            _add_lines(job, bench, first + member, bench.reached[member * n_rows :][:n_rows], numbers)
