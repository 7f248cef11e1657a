"""Learning a regressor's intervals from rows that it was not fitted to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stagewise.boosting.holder import Targets
from stagewise.boosting.plan import Plan, Problem
from stagewise.boosting.preparation import team_for
from stagewise.boosting.run import start_run
from stagewise.data.binning import number_bins
from stagewise.data.cells import NUMBER
from stagewise.data.codes import BYTE_CODES, bin_and_code
from stagewise.data.column import ColumnSchema
from stagewise.data.schema import Schema
from stagewise.data.table import Table
from stagewise.losses import SquaredError
from stagewise.losses.compiled import weighted_mean
from stagewise.losses.links import Link
from stagewise.model.dropout import scaled
from stagewise.model.intervals import POWERS, Calibration, Difficulty, as_difficulty
from stagewise.model.model import Model
from stagewise.runtime.hashing import mix
from stagewise.trees.grower import TreeSettings
from stagewise.trees.tree import Tree

_FEWEST_ROWS, _MOST_ROWS = 100, 16_000  # to learn difficulty from
_FOLDS, _MOST_ROUNDS, _PATIENCE, _RATE = 5, 40, 5, 0.15
_MOST_COLUMNS, _SCORE_BINS, _MOST_ERRORS = 24, 64, 2048
_USUAL_COVERAGE, _CLEARLY_NARROWER = 0.9, 0.92  # at which the powers are compared
_WILD_SHARE = 0.005  # of the errors: the largest are pulled in, or they would lead the trees
_FEWEST_AT_LIMIT, _SHARE_AT_LIMIT = 10, 0.01
_FAR = 1e300


class Evidence(NamedTuple):
    """Rows of a table that the scores were not fitted to."""

    table: Table
    rows: np.ndarray
    scores: np.ndarray  # raw, one for each of `rows`
    y: np.ndarray  # likewise

    def take(self, places: np.ndarray) -> "Evidence":
        return Evidence(self.table, self.rows[places], self.scores[places], self.y[places])

    def errors(self, link: Link) -> np.ndarray:
        return np.abs(self.y - link.inverse(self.scores.copy()))

    def inputs(self, columns: Sequence[int]) -> Table:
        return Table(len(self.y), [*self.table.columns_at(columns, self.rows), self.scores])


def cross_conformal(model: Model, evidence: Evidence, all_y: np.ndarray, seed: int, n_jobs: int | None) -> Calibration:
    """Every row's error is ranked, over a difficulty that was learned from the other rows."""
    evidence = evidence.take(_shuffled(evidence, seed)[:_MOST_ROWS])
    difficulty, of_rows = _learn_difficulty(model, evidence, seed, n_jobs)
    link = model.loss.link
    return _ranked(evidence.errors(link) / of_rows, _find_limits(link, all_y), difficulty)


def split_conformal(model: Model, evidence: Evidence, seed: int, n_jobs: int | None) -> Calibration:
    """From all of a table's rows. Some teach difficulty and only the others are ranked, so the guarantee is exact."""
    order, link = _shuffled(evidence, seed), model.loss.link
    n_teaching = min(len(order) // 2, _MOST_ROWS) if len(order) >= 2 * _FEWEST_ROWS else 0
    teaching, ranked = evidence.take(order[:n_teaching]), evidence.take(order[n_teaching:])
    difficulty = _learn_difficulty(model, teaching, seed, n_jobs)[0]
    errors = ranked.errors(link)
    if difficulty:
        errors /= difficulty.of(evidence.table, evidence.scores, n_jobs)[ranked.rows]
    return _ranked(errors, _find_limits(link, evidence.y), difficulty)


def _shuffled(evidence: Evidence, seed: int) -> np.ndarray:
    """The places of the distinct rows. A splitter may hold a row out several times."""
    rows, places = np.unique(evidence.rows, return_index=True)
    return places[np.argsort(mix(mix(seed, -7), rows), kind="stable")]


def _ranked(errors: np.ndarray, limits: tuple[float, float], difficulty: Difficulty | None) -> Calibration:
    n_kept = min(len(errors), _MOST_ERRORS)
    ranks = np.arange(1, n_kept + 1) * len(errors) // n_kept
    return Calibration(len(errors), np.minimum(np.sort(errors)[ranks - 1], _FAR), limits, difficulty)


def _find_limits(link: Link, y: np.ndarray) -> tuple[float, float]:
    """The ends of the link's range; or an extreme of y that many rows share, such as a rating's top mark."""
    with np.errstate(all="ignore"):
        ends = np.sort(link.inverse(np.array([-_FAR, _FAR])))
    low, high = np.where(np.abs(ends) < 1 / _FAR, 0.0, ends).tolist()
    many = max(_FEWEST_AT_LIMIT, _SHARE_AT_LIMIT * len(y))
    least, most = float(y.min()), float(y.max())
    return (
        least if np.count_nonzero(y == least) >= many else low if -_FAR < low <= least else -np.inf,
        most if np.count_nonzero(y == most) >= many else high if most <= high < _FAR else np.inf,
    )


def _choose_columns(model: Model) -> tuple[int, ...]:
    """Those that the model gains most from. A category of many levels has too few errors for each."""
    if model.learners:
        return ()
    shares = model.gain_shares()
    usable = [index for index in model.schema.features if model.bins[index].n_codes <= BYTE_CODES]
    return tuple(sorted(sorted(usable, key=lambda index: -shares[index])[:_MOST_COLUMNS]))


def _learn_difficulty(
    model: Model, evidence: Evidence, seed: int, n_jobs: int | None
) -> tuple[Difficulty | None, np.ndarray]:
    """From shuffled rows: the mean of a few folds' models, and each row's difficulty by the one that did not see it."""
    errors, n_rows = evidence.errors(model.loss.link), len(evidence.y)
    alike = None, np.ones(n_rows)
    if n_rows < _FEWEST_ROWS:
        return alike
    roots = np.sqrt(np.minimum(errors, np.sort(errors)[-1 - int(_WILD_SHARE * n_rows)]))
    if not 0 < roots.max() < np.inf:
        return alike
    roots /= weighted_mean(roots, None)
    columns = _choose_columns(model)
    bins = (*(model.bins[index] for index in columns), number_bins(np.sort(evidence.scores), _SCORE_BINS)[0])
    schema = Schema((*(model.schema.columns[index] for index in columns), ColumnSchema("score", NUMBER)), False)
    settings = TreeSettings(
        learning_rate=_RATE, max_leaf_nodes=8, min_samples_leaf=min(max(n_rows // 50, 15), 100), max_features=0.5
    )
    plan = Plan(loss=SquaredError(), trees=settings, n_rounds=_MOST_ROUNDS, init=np.ones(1), seed=seed)
    trees: list[Tree] = []
    foretold = np.ones(n_rows)
    with team_for(n_rows * len(bins) // 8, n_jobs) as team:
        codes = bin_and_code(schema, [evidence.inputs(columns)], _SCORE_BINS, 1, team, bins)
        for fold in range(_FOLDS):
            is_held_out = np.arange(n_rows) % _FOLDS == fold
            order = np.argsort(is_held_out, kind="stable")
            targets = Targets(roots[order], None, n_rows - int(is_held_out.sum()))
            problem = Problem(schema=schema, tables=(), rows=None, targets=targets, codes=codes.take(order))
            with start_run(problem, plan, team) as run:
                best, n_best = run.measure()["validation_loss"], 0
                while len(run.rounds) < min(n_best + _PATIENCE, _MOST_ROUNDS):
                    if (loss := run.advance()["validation_loss"]) < best:
                        best, n_best = loss, len(run.rounds)
                        foretold[is_held_out] = run.rows.validation_scores()[:, 0]
                trees += scaled(run.model(n_best).trees, 1 / _FOLDS)
    if not trees:
        return alike
    power = _choose_power(errors, foretold)
    return Difficulty(columns, bins, tuple(trees), power), as_difficulty(foretold, power)


def _choose_power(errors: np.ndarray, roots: np.ndarray) -> int:
    """A high power covers easy and hard rows most evenly, and a lower one is narrower on average.

    So take the highest that is clearly narrower than a constant width, or else the narrowest.
    """
    radii = {power: _mean_radius(errors, as_difficulty(roots, power)) for power in POWERS}
    enough = max(_CLEARLY_NARROWER * _mean_radius(errors, np.ones(len(errors))), min(radii.values()))
    return max(power for power in POWERS if radii[power] <= enough)


def _mean_radius(errors: np.ndarray, difficulties: np.ndarray) -> float:
    return np.sort(errors / difficulties)[int(_USUAL_COVERAGE * len(errors))] * weighted_mean(difficulties, None)
