"""Rows in memory with their scores and gradients, whatever is then fitted to those."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stagewise.boosting.holder import Hand, Targets, Totals
from stagewise.boosting.linked_terms import LinkedTerms
from stagewise.boosting.user_terms import UserTerms
from stagewise.losses import Loss
from stagewise.losses.compiled import as_compiled
from stagewise.losses.linked import as_linked
from stagewise.losses.rows import LossRows
from stagewise.runtime import sums
from stagewise.runtime.intrinsics import clear, invoke, lesser, pointer_of
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Span, Struct, Structs, zeros
from stagewise.runtime.sums import TALLY_LENGTH, Addition
from stagewise.runtime.team import Crew, Team, run_tasks

_TILE_ROWS = 480  # not a power of two, or the outputs of a tile would share cache sets
_SCORES_PER_CALL = 1 << 23  # then back to Python, for Ctrl-C
_TRAINING_LOSS, _VALIDATION_LOSS, _FIRST_MAGNITUDE = range(3)


class _Desk(Struct):
    """One thread's buffers."""

    rows: LossRows
    addition: Addition
    tallies: Span[int]
    weighted: Span[float]  # two tiles
    ones: Span[float]


class _Evaluation(Struct):
    crew: Crew
    desks: Span[_Desk]
    n_rows: int
    n_training: int
    n_training_tiles: int
    n_tiles: int
    first_tile: int  # of the call in progress
    weights: Span[float]  # empty if all are 1
    gradient_factor: float
    hessian_factor: float
    output_factors: Span[float]
    unit_hessians: bool
    is_flat: bool  # every curvature counts as 1
    given: LossRows  # every row's terms, if the loss is not compiled
    slopes: Span[float]  # by output and training row: the gradient, and the hessian unless that is 1
    totals: Span[float]
    fill_terms: int
    add_block: int
    evaluate_tile: int


def step_factors(loss: Loss, step: str) -> tuple[float, float]:
    """What the gradient and the curvature are multiplied by. Only Newton's step has a curvature other than 1."""
    return loss.newton_factors if step == "newton" else (1.0 if step == "gradient" else loss.newton_factors[0], 1.0)


def as_totals(totals: np.ndarray, loss: Loss, step: str, n_unit_hessians: int) -> Totals:
    """From an evaluation's sums. Hessians that are all 1 were not summed, only counted."""
    found = totals.tolist()
    if n_unit_hessians:
        count = n_unit_hessians / step_factors(loss, step)[1]
        found[_FIRST_MAGNITUDE + 1 :: 2] = [count] * (len(found) // 2 - 1)
    if step == "newton" and (factors := loss.output_factors) is not None:
        found[_FIRST_MAGNITUDE:] = (found[_FIRST_MAGNITUDE:] * factors.repeat(2)).tolist()
    return Totals.from_list(found)


class ScoredRows:
    def __init__(self, targets: Targets, loss: Loss, team: Team, step: str, unit_hessians: bool) -> None:
        self.targets, self.loss, self.team, self.factors = targets, loss, team, step_factors(loss, step)
        self.step, self._n_unit_hessians = step, targets.n_training * unit_hessians
        self.numbers = np.empty(0, np.int32) if targets.numbers is None else targets.numbers
        self.draws_by_size, self.row_factors = False, np.empty(0)  # which the slopes have been multiplied by
        self.scores = zeros((loss.n_outputs, len(targets.y)), np.float64)
        self.slopes = zeros((loss.n_outputs, targets.n_training, 1 if unit_hessians else 2), np.float64)
        compiled = as_compiled(loss)
        self.target_columns = np.ascontiguousarray(targets.y.T)
        self._settings = np.array(compiled.settings if compiled else (), np.float64)
        output_factors = loss.output_factors if step == "newton" else None
        self._given: LinkedTerms | UserTerms | None = None
        if linked := as_linked(loss):
            self._given = LinkedTerms(linked, targets, self.scores, team)
        elif not compiled:
            self._given = UserTerms(loss, targets.y, self.scores, team, step == "newton")
        self._totals = np.empty(_FIRST_MAGNITUDE + 2 * loss.n_outputs)
        n_training_tiles = -(-targets.n_training // _TILE_ROWS)
        desks = [self._make_desk() for _ in range(team.size)]
        self.tallies: Any = desks[0].tallies  # of the latest evaluation
        self._evaluation = _Evaluation(
            crew=team.crew,
            desks=Structs(desks),
            n_rows=len(targets.y),
            n_training=targets.n_training,
            n_training_tiles=n_training_tiles,
            n_tiles=n_training_tiles + -(-(len(targets.y) - targets.n_training) // _TILE_ROWS),
            weights=np.empty(0) if targets.weights is None else targets.weights,
            gradient_factor=self.factors[0],
            hessian_factor=self.factors[1],
            output_factors=np.ones(loss.n_outputs) if output_factors is None else output_factors,
            unit_hessians=unit_hessians,
            is_flat=step != "newton",
            given=self._given.rows if self._given else 0,
            slopes=self.slopes,
            totals=self._totals,
            fill_terms=compiled.kernel if compiled else 0,
            add_block=sums.add_block,
            evaluate_tile=_evaluate_tile,
        )
        tiles_per_call = max(_SCORES_PER_CALL // (_TILE_ROWS * loss.n_outputs), team.size)
        self._first_tiles = range(0, self._evaluation.n_tiles, tiles_per_call)

    def _make_desk(self) -> _Desk:
        rows = LossRows(
            n_outputs=self.loss.n_outputs,
            targets=self.target_columns,
            settings=self._settings,
            scores=self.scores,
            gradients=zeros((self.loss.n_outputs, _TILE_ROWS), np.float64),
            curvatures=zeros((self.loss.n_outputs, _TILE_ROWS), np.float64),
            values=zeros(_TILE_ROWS, np.float64),
        )
        tallies, weighted = zeros((len(self._totals), TALLY_LENGTH), np.int64), zeros(2 * _TILE_ROWS, np.float64)
        return _Desk(rows=rows, addition=Addition(), tallies=tallies, weighted=weighted, ones=np.ones(_TILE_ROWS))

    def set_scores(self, scores: np.ndarray) -> None:
        self.scores.T[:] = scores

    def evaluate(self) -> Totals:
        if self._given:
            self._given.update()
        for first in self._first_tiles:
            self.team.wake()
            _evaluate.call(self._evaluation.address, first, self._first_tiles.step)
        return as_totals(self._totals, self.loss, self.step, self._n_unit_hessians)

    def hand(self, kind: Callable[..., Hand], *arguments: Any) -> Hand:
        return kind(self, *arguments)

    def draw_by(self, factors: np.ndarray) -> None:
        """From now on the sample is the rows whose factor is not 0."""
        self.draws_by_size, self.row_factors = True, factors

    def training_scores(self) -> np.ndarray:
        return self.scores[:, : self.targets.n_training].T.copy()

    def validation_scores(self) -> np.ndarray:
        return self.scores[:, self.targets.n_training :].T.copy()


@inline
def _weigh_and_add(job: _Evaluation, desk: _Desk, values: Span[float], start: int, total: int) -> Span[float]:
    """Return the weighted values. A gradient's and a curvature's have room side by side."""
    if len(job.weights):
        weights, weighted = job.weights[start:], desk.weighted[(total & 1) * _TILE_ROWS :][: len(values)]
        for row in range(len(values)):
            weighted[row] = values[row] * weights[row]
        values = weighted
    desk.addition.values, desk.addition.tally = values, desk.tallies[total * TALLY_LENGTH :]
    invoke(job.add_block, desk.addition, int(total >= _FIRST_MAGNITUDE))
    return values


@kernel
def _evaluate_tile(job: _Evaluation, task: int, thread: int) -> None:
    desk, tile = job.desks[thread], job.first_tile + task
    rows, is_training = desk.rows, tile < job.n_training_tiles
    start = tile * _TILE_ROWS if is_training else job.n_training + (tile - job.n_training_tiles) * _TILE_ROWS
    n_rows = lesser(_TILE_ROWS, (job.n_training if is_training else job.n_rows) - start)
    terms, first = (rows, 0) if job.fill_terms else (job.given, start)
    if job.fill_terms:
        invoke(job.fill_terms, rows, start, start + n_rows)
    _weigh_and_add(job, desk, terms.values[first:][:n_rows], start, _TRAINING_LOSS if is_training else _VALIDATION_LOSS)
    for output in range(rows.n_outputs * is_training):
        factor = job.output_factors[output]
        gradient_factor, hessian_factor = job.gradient_factor * factor, job.hessian_factor * factor
        gradients = terms.gradients[output * len(terms.values) + first :][:n_rows]
        curvatures = terms.curvatures[output * len(terms.values) + first :][:n_rows]
        gradients = _weigh_and_add(job, desk, gradients, start, _FIRST_MAGNITUDE + 2 * output)
        if job.unit_hessians:
            slopes = job.slopes[output * job.n_training + start :]
            for row in range(n_rows):
                slopes[row] = gradients[row] * gradient_factor
            continue
        curvatures = desk.ones[:n_rows] if job.is_flat else curvatures
        curvatures = _weigh_and_add(job, desk, curvatures, start, _FIRST_MAGNITUDE + 2 * output + 1)
        slopes = job.slopes[2 * (output * job.n_training + start) :]
        for row in range(n_rows):
            slopes[2 * row], slopes[2 * row + 1] = gradients[row] * gradient_factor, curvatures[row] * hessian_factor


@kernel
def _evaluate(job: _Evaluation, first_tile: int, most_tiles: int) -> None:
    job.first_tile, merged = first_tile, job.desks[0].tallies
    if first_tile == 0:
        clear(merged)
    run_tasks(job.crew, job.evaluate_tile, pointer_of(job), lesser(most_tiles, job.n_tiles - first_tile))
    if first_tile + most_tiles < job.n_tiles:
        return
    for thread in range(1, len(job.desks)):
        tallies = job.desks[thread].tallies
        for index in range(len(merged)):
            merged[index] += tallies[index]
        clear(tallies)
    for index in range(len(job.totals)):
        job.totals[index] = sums.total(merged[index * TALLY_LENGTH :])
