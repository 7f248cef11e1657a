"""The holder for `device="cpu"`: scores and gradients in memory, worked on by the thread team."""

from dataclasses import replace

import numpy as np

from stagewise.boosting.holder import Targets, Totals
from stagewise.data.codes import Codes
from stagewise.losses import Loss
from stagewise.losses.compiled import LossRows, as_compiled
from stagewise.runtime import sums
from stagewise.runtime.intrinsics import clear, invoke, lesser, pointer_of
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Span, Struct, Structs, zeros
from stagewise.runtime.sums import TALLY_LENGTH, Addition
from stagewise.runtime.team import Crew, Team, run_tasks
from stagewise.trees.grower import Grower, TreeSettings
from stagewise.trees.layout import lay_out
from stagewise.trees.local import LocalShards, SideBySide, Tuning

_TILE_ROWS = 480  # not a power of two, or the outputs of a tile would share cache sets
_SCORES_PER_CALL = 1 << 23  # then back to Python, for Ctrl-C
_TRAINING_LOSS, _VALIDATION_LOSS, _FIRST_MAGNITUDE = range(3)


class _Desk(Struct):
    """One thread's buffers."""

    rows: LossRows
    addition: Addition
    tallies: Span[int]


class _Evaluation(Struct):
    crew: Crew
    desks: Span[_Desk]
    n_training: int
    n_training_tiles: int
    n_tiles: int
    first_tile: int  # of the call in progress
    weights: Span[float]  # empty if all are 1
    gradient_factor: float
    hessian_factor: float
    unit_hessians: bool
    given: LossRows  # every row's terms, if the loss is not compiled
    slopes: Span[float]  # by output and training row: the gradient, and the hessian unless that is 1
    totals: Span[float]
    fill_terms: int
    add_block: int
    evaluate_tile: int


class ThreadHolder:
    def __init__(
        self, codes: Codes, targets: Targets, loss: Loss, settings: TreeSettings, team: Team, tuning: Tuning
    ) -> None:
        layout, n_trees = lay_out(codes, targets.n_training, team), loss.n_outputs // settings.n_outputs
        inputs = codes, targets.n_training, layout, settings
        self._shards = LocalShards(*inputs, team, tuning)
        self.bins, self.grower = codes.bins, self._shards.grower
        lone_tuning = replace(tuning, pool_bytes=tuning.pool_bytes // team.size)
        n_lone = team.size if 1 < team.size <= n_trees else 0
        self._lone = (
            SideBySide([LocalShards(*inputs, Team(1), lone_tuning) for _ in range(n_lone)], team) if n_lone else None
        )
        self._team, self._loss, self._targets = team, loss, targets
        self._scores = zeros((loss.n_outputs, codes.n_rows), np.float64)
        slopes = zeros((loss.n_outputs, targets.n_training, 1 if settings.unit_hessians else 2), np.float64)
        for shards in [self._shards, *(self._lone.members if self._lone else ())]:
            shards.held.assign(scores=self._scores, slopes=slopes)

        compiled = as_compiled(loss)
        self._given = None if compiled else LossRows()
        self._totals = np.empty(_FIRST_MAGNITUDE + 2 * loss.n_outputs)
        n_training_tiles = -(-targets.n_training // _TILE_ROWS)
        self._evaluation = _Evaluation(
            crew=team.crew,
            desks=Structs([self._make_desk() for _ in range(team.size)]),
            n_training=targets.n_training,
            n_training_tiles=n_training_tiles,
            n_tiles=n_training_tiles + -(-(codes.n_rows - targets.n_training) // _TILE_ROWS),
            weights=np.empty(0) if targets.weights is None else targets.weights,
            gradient_factor=loss.newton_factors[0],
            hessian_factor=loss.newton_factors[1],
            unit_hessians=settings.unit_hessians,
            given=self._given or 0,
            slopes=slopes,
            totals=self._totals,
            fill_terms=compiled.kernel if compiled else 0,
            add_block=sums.add_block,
            evaluate_tile=_evaluate_tile,
        )
        tiles_per_call = max(_SCORES_PER_CALL // (_TILE_ROWS * loss.n_outputs), team.size)
        self._first_tiles = range(0, self._evaluation.n_tiles, tiles_per_call)

    def _make_desk(self) -> _Desk:
        rows = LossRows(
            n_outputs=self._loss.n_outputs,
            targets=self._targets.y,
            scores=self._scores,
            gradients=zeros((self._loss.n_outputs, _TILE_ROWS), np.float64),
            curvatures=zeros((self._loss.n_outputs, _TILE_ROWS), np.float64),
            values=zeros(_TILE_ROWS, np.float64),
        )
        return _Desk(rows=rows, addition=Addition(), tallies=zeros((len(self._totals), TALLY_LENGTH), np.int64))

    def set_scores(self, scores: np.ndarray) -> None:
        self._scores.T[:] = scores

    def evaluate(self) -> Totals:
        if self._given:
            self._given.assign(**self._call_loss())
        for first in self._first_tiles:
            self._team.wake()
            _evaluate.call(self._evaluation.address, first, self._first_tiles.step)
        return Totals.from_list(self._totals.tolist())

    def _call_loss(self) -> dict[str, np.ndarray]:
        raw = self._scores[0].copy() if len(self._scores) == 1 else self._scores.T.copy()
        terms = {"values": np.empty(len(raw)), "gradients": np.empty_like(self._scores)}
        terms["curvatures"] = np.empty_like(self._scores)
        for target, given in zip(terms.values(), self._loss.terms(self._targets.y, raw), strict=True):
            target[:] = np.transpose(given)
        if (terms["curvatures"] < 0).any():
            raise ValueError(f"The loss {self._loss!r} gave a negative curvature.")
        return terms

    def growers(self, n_wanted: int) -> list[Grower]:
        if self._lone and n_wanted >= len(self._lone.members):
            return [member.grower for member in self._lone.members]
        return [self.grower]

    def grow(self, first_outputs: range, sample_key: int, sample_threshold: int) -> None:
        lone = self._lone if len(first_outputs) > 1 else None
        for first, shards in zip(first_outputs, lone.members if lone else [self._shards], strict=True):
            shards.held.assign(first_output=first, sample_key=sample_key, sample_threshold=sample_threshold)
        (lone or self._shards).grow()

    def validation_scores(self) -> np.ndarray:
        return self._scores[:, self._targets.n_training :].T.copy()


@inline
def _weigh_and_add(job: _Evaluation, desk: _Desk, values: Span[float], start: int, total: int) -> None:
    if len(job.weights):
        weights = job.weights[start:]
        for row in range(len(values)):
            values[row] *= weights[row]
    desk.addition.values, desk.addition.tally = values, desk.tallies[total * TALLY_LENGTH :]
    invoke(job.add_block, desk.addition, int(total >= _FIRST_MAGNITUDE))


@kernel
def _evaluate_tile(job: _Evaluation, task: int, thread: int) -> None:
    desk, tile = job.desks[thread], job.first_tile + task
    rows, is_training = desk.rows, tile < job.n_training_tiles
    start = tile * _TILE_ROWS if is_training else job.n_training + (tile - job.n_training_tiles) * _TILE_ROWS
    n_rows = lesser(_TILE_ROWS, (job.n_training if is_training else len(rows.targets)) - start)
    terms, first = (rows, 0) if job.fill_terms else (job.given, start)
    if job.fill_terms:
        invoke(job.fill_terms, rows, start, start + n_rows)
    _weigh_and_add(job, desk, terms.values[first:][:n_rows], start, _TRAINING_LOSS if is_training else _VALIDATION_LOSS)
    gradient_factor, hessian_factor = job.gradient_factor, job.hessian_factor
    for output in range(rows.n_outputs * is_training):
        gradients = terms.gradients[output * len(terms.values) + first :][:n_rows]
        curvatures = terms.curvatures[output * len(terms.values) + first :][:n_rows]
        _weigh_and_add(job, desk, gradients, start, _FIRST_MAGNITUDE + 2 * output)
        if job.unit_hessians:
            slopes = job.slopes[output * job.n_training + start :]
            for row in range(n_rows):
                slopes[row] = gradients[row] * gradient_factor
            continue
        _weigh_and_add(job, desk, curvatures, start, _FIRST_MAGNITUDE + 2 * output + 1)
        slopes = job.slopes[2 * (output * job.n_training + start) :]
        for row in range(n_rows):
            slopes[2 * row], slopes[2 * row + 1] = gradients[row] * gradient_factor, curvatures[row] * hessian_factor


@kernel
def _evaluate(job: _Evaluation, first_tile: int, most_tiles: int) -> None:
    job.first_tile = first_tile
    run_tasks(job.crew, job.evaluate_tile, pointer_of(job), lesser(most_tiles, job.n_tiles - first_tile))
    if first_tile + most_tiles < job.n_tiles:
        return
    merged = job.desks[0].tallies
    for thread in range(1, len(job.desks)):
        tallies = job.desks[thread].tallies
        for index in range(len(merged)):
            merged[index] += tallies[index]
        clear(tallies)
    for index in range(len(job.totals)):
        job.totals[index] = sums.total(merged[index * TALLY_LENGTH :])
        if job.unit_hessians and index > _FIRST_MAGNITUDE and (index - _FIRST_MAGNITUDE) & 1:
            job.totals[index] = job.n_training / job.hessian_factor
    clear(merged)
