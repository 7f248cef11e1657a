"""A line search's sums for a compiled loss. Threads share out pieces of the runs, and sum each tile as it is filled."""

import numpy as np

from stagewise.losses.rows import LossRows
from stagewise.losses.search import CURVATURE, GRADIENT, N_SUMS, PULL, SIZE, WEIGHT, Runs
from stagewise.runtime.intrinsics import atomic_add, clear, greater, invoke, lesser
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.lazy import cached_property
from stagewise.runtime.memory import Span, Struct, zeros
from stagewise.runtime.sums import ENTRY, TALLY_LENGTH, Addition, add_block
from stagewise.runtime.team import Team
from stagewise.runtime.turns import run_in_turns

_TILE_ROWS, _PIECE_ROWS, _SCORES_PER_CALL = 480, 16 * 480, 1 << 23
_APART = 4  # of the threads' structs, so that they share no cache line


class _Job(Struct):
    first_task: int
    n_outputs: int
    output: int
    n_sums: int
    targets: Span[float]
    scores: Span[float]
    shifted: Span[float]  # the scores, with the steps added
    weights: Span[float]
    settings: Span[float]
    # By run.
    stops: Span[int]
    steps: Span[float]
    is_open: Span[bool]
    tallies: Span[int]
    # By thread.
    rows: Span[LossRows]
    additions: Span[Addition]
    room: Span[float]
    own_tallies: Span[int]
    # Kernels.
    fill_terms: int
    add_block: int


class ShiftSums:
    """`search.Sums` for adding a constant to one output of each run."""

    def __init__(self, fill_terms: kernel, settings: list[tuple[float, float]], runs: Runs, output: int) -> None:
        self._fill_terms, self._settings, self._runs, self._output = fill_terms, settings, runs, output
        self._team, self._n_outputs = runs.team or Team(1), 1 if runs.raw.ndim == 1 else runs.raw.shape[1]

    @cached_property
    def _job(self) -> _Job:
        runs, n_threads, scores = self._runs, self._team.size, np.ascontiguousarray(self._runs.raw.T, np.float64)
        return _Job(
            n_outputs=self._n_outputs,
            output=self._output,
            targets=np.ascontiguousarray(runs.y.T, np.float64),
            scores=scores,
            shifted=np.empty_like(scores) if self._n_outputs == 1 else scores.copy(),
            weights=np.empty(0) if runs.weights is None else np.ascontiguousarray(runs.weights, np.float64),
            settings=np.array(self._settings, np.float64),
            stops=np.cumsum(runs.lengths, dtype=np.int64),
            rows=np.zeros(n_threads * _APART, LossRows.dtype),
            additions=np.zeros(n_threads * _APART, Addition.dtype),
            room=zeros((n_threads, 1 + 2 * self._n_outputs, _TILE_ROWS), np.float64),
            own_tallies=np.zeros((n_threads, N_SUMS, TALLY_LENGTH), np.int64),
            fill_terms=self._fill_terms,
            add_block=add_block,
        )

    def __call__(self, steps: np.ndarray, is_open: np.ndarray, n_sums: int) -> np.ndarray:
        tallies, n_pieces = np.zeros((len(steps), n_sums, TALLY_LENGTH), np.int64), -(-len(self._runs.y) // _PIECE_ROWS)
        self._job.assign(steps=steps, is_open=is_open, n_sums=n_sums, tallies=tallies)
        run_in_turns(self._team, _sum_piece, self._job, n_pieces, _SCORES_PER_CALL // (_PIECE_ROWS * self._n_outputs))
        return tallies


@inline
def _sum_tile(job: _Job, thread: int, step: float, start: int, stop: int) -> None:
    rows, addition, n_rows = job.rows[thread * _APART], job.additions[thread * _APART], stop - start
    stride = len(job.scores) // job.n_outputs
    scores, shifted = job.scores[job.output * stride + start :], job.shifted[job.output * stride + start :]
    for row in range(n_rows):
        shifted[row] = scores[row] + step
    invoke(job.fill_terms, rows, start, stop)
    for which in range(job.n_sums):
        values = rows.values[:n_rows]  # no sum needs the loss itself
        if which in (GRADIENT, PULL):
            source = rows.gradients[job.output * _TILE_ROWS :][:n_rows]
        else:
            source = rows.curvatures[job.output * _TILE_ROWS :][:n_rows] if which == CURVATURE else values
        if which >= SIZE:
            for row in range(n_rows):
                values[row] = 1.0 if which == WEIGHT else 0.0
            for output in range(job.n_outputs * (which == SIZE)):
                scores = job.scores[output * stride + start :]
                for row in range(n_rows):
                    values[row] = greater(abs(scores[row]), values[row])
        if len(job.weights):
            weights = job.weights[start:]
            for row in range(n_rows):
                values[row] = source[row] * weights[row]
            source = values
        addition.values, addition.tally = source, job.own_tallies[(thread * N_SUMS + which) * TALLY_LENGTH :]
        invoke(job.add_block, addition, int(which == PULL))


@kernel
def _sum_piece(job: _Job, task: int, thread: int) -> None:
    rows, n_terms = job.rows[thread * _APART], job.n_outputs * _TILE_ROWS
    room = job.room[thread * (_TILE_ROWS + 2 * n_terms) :]
    rows.n_outputs, rows.targets, rows.scores, rows.settings = job.n_outputs, job.targets, job.shifted, job.settings
    rows.gradients, rows.curvatures, rows.values = room, room[n_terms:], room[2 * n_terms :][:_TILE_ROWS]
    own, start = job.own_tallies[thread * N_SUMS * TALLY_LENGTH :], (job.first_task + task) * _PIECE_ROWS
    end, own = start + _PIECE_ROWS, own[: job.n_sums * TALLY_LENGTH]
    for run in range(len(job.stops)):
        stop = lesser(job.stops[run], end)
        if start < stop and job.is_open[run]:
            for first in range(start, stop, _TILE_ROWS):
                _sum_tile(job, thread, job.steps[run], first, lesser(first + _TILE_ROWS, stop))
            for entry in range(0, len(own), ENTRY):
                for index in range(entry, entry + ENTRY * (own[entry + ENTRY - 1] > 0)):
                    atomic_add(job.tallies, run * len(own) + index, own[index])
            clear(own)
        start = greater(start, stop)
