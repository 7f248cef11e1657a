"""Proposing crosses of the strongest columns. It sees a split's fitted rows only; validation then has the last word."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stagewise.boosting.folds import Split, shuffle
from stagewise.boosting.plan import Plan
from stagewise.boosting.recipe.features import Crosses, FeatureBank
from stagewise.boosting.recipe.groupings import choose_groupings, clear_suspects, find_suspects
from stagewise.boosting.recipe.statistics import Coded
from stagewise.boosting.run import start_run
from stagewise.data.binning import number_bins
from stagewise.data.cells import DATETIME, NUMBER
from stagewise.data.codes import Codes, code_rows
from stagewise.data.derived import Arithmetic, evaluate
from stagewise.data.table import Table
from stagewise.runtime.hashing import mix
from stagewise.runtime.team import Team

_PROBE_ROUNDS, _PROBE_ROWS, _PROBE_TIME = 20, 64_000, 0.2
_SCREEN_ROUNDS, _SCREEN_ROWS, _SCREEN_BINS = 20, 12_000, 32
_CODED_AT_ONCE = 64  # candidates: they share the cost of making a coder
_FEWEST_VALUES = 5  # of a column that is worth doing arithmetic on
_STRONGEST_NUMBERS, _STRONGEST_SHARE = 12, 0.95
_ARITHMETIC_PER_NUMBER = 2.5
# Few rows show no effect clearly; and far more than the sample can learn one that is too weak for it to show.
_FEWEST_ROWS_TO_MUTE, _MOST_SAMPLES_TO_MUTE = 150, 5


class Probe(NamedTuple):
    loss: float  # on the held-out rows, as a share of that before the first round
    crosses: Crosses


def probe(bank: FeatureBank, split: Split, plan: Plan, team: Team) -> Probe:
    """Fit a rough model to a sample, and see which crosses would add to it."""
    if plan.clock.spent >= _PROBE_TIME:
        return Probe(1.0, Crosses())
    order = split.fitted[shuffle(len(split.fitted), plan.seed)]
    n_rows = max(_PROBE_ROWS // max(plan.loss.n_outputs // 3, 1), _SCREEN_ROWS)
    sample = Split(np.sort(order[:n_rows]), split.held_out[shuffle(len(split.held_out), plan.seed)[:_SCREEN_ROWS]])
    bank.keep_sample(np.concatenate(sample))
    suspects = (
        find_suspects(bank, sample.fitted)
        if _FEWEST_ROWS_TO_MUTE <= len(order) <= n_rows * _MOST_SAMPLES_TO_MUTE
        else ()
    )
    with start_run(*bank.pose(sample, plan, Crosses(muted=suspects)), team) as run:
        before = after = run.measure()["validation_loss"]
        while len(run.rounds) < _PROBE_ROUNDS and plan.clock.spent < _PROBE_TIME:
            after = run.advance()["validation_loss"]
        model, pulls = run.model(), bank.slopes(sample.fitted, run.rows.training_scores())[0]
    shares = model.gain_shares()
    strongest = sorted((index for index in bank.sources if shares[index]), key=lambda index: -shares[index])
    crosses = Crosses()
    if plan.clock.spent < _PROBE_TIME:
        cleared = clear_suspects(bank, sample.fitted, suspects, strongest, pulls)
        crosses = Crosses(muted=tuple(index for index in suspects if index not in cleared))
        keys = [index for index in dict.fromkeys([*strongest, *cleared]) if index not in crosses.muted]
    is_additive = 1 in (plan.trees.max_depth, (plan.trees.max_leaf_nodes or 0) - 1)  # as a user's stumps are
    if plan.clock.spent < _PROBE_TIME and not is_additive:
        crosses = crosses._replace(
            groupings=choose_groupings(bank, sample.fitted, keys, pulls),
            arithmetic=_choose_arithmetic(bank, np.sort(order[:_SCREEN_ROWS]), shares, crosses, plan, team),
        )
    return Probe(after / before if before > 0 else 1.0, crosses)


def _choose_arithmetic(
    bank: FeatureBank, rows: np.ndarray, shares: np.ndarray, others: Crosses, plan: Plan, team: Team
) -> tuple[Arithmetic, ...]:
    """Offer all the candidates, coarsely binned, to another rough model, and keep those that gain the most."""
    kinds = [column.kind for column in bank.problem.schema]
    numbers = [
        index
        for index in sorted(bank.sources, key=lambda index: -shares[index])
        if shares[index]
        and kinds[index] in (NUMBER, DATETIME)
        and len(bank.codes.bins[index].table) >= _FEWEST_VALUES - 1
    ]
    n_needed = np.searchsorted(np.cumsum(shares[numbers]), _STRONGEST_SHARE * shares[numbers].sum()) + 1
    columns = {index: bank.column(index, rows) for index in numbers[: min(max(n_needed, 7), _STRONGEST_NUMBERS)]}
    spreads = {index: _spread(values) for index, values in columns.items()}
    formulas = [
        formula
        for pair in filter(bank.may_cross, itertools.combinations(sorted(columns), 2))
        for formula in _formulas(pair, [kinds[index] for index in pair], spreads[pair[0]] / spreads[pair[1]])
    ]
    candidates: list[Coded] = []
    for first in range(0, len(formulas), _CODED_AT_ONCE):
        candidates += _code_coarsely(formulas[first : first + _CODED_AT_ONCE], columns, team)
    if not candidates:
        return ()
    split, plan = Split(rows, rows[:0]), replace(plan, seed=mix(plan.seed, 1))
    with start_run(*bank.pose(split, plan, others, candidates), team) as run:
        while len(run.rounds) < _SCREEN_ROUNDS and plan.clock.spent < _PROBE_TIME:
            run.advance()
        gains = run.model().feature_gains()[len(kinds) :][: len(candidates)]
    best = np.argsort(-gains, kind="stable")[: int(_ARITHMETIC_PER_NUMBER * len(columns))]
    return tuple(candidates[index].feature for index in np.sort(best) if gains[index])  # type: ignore[misc]


def _code_coarsely(formulas: list[Arithmetic], columns: dict[int, np.ndarray], team: Team) -> list[Coded]:
    values = [evaluate(formula, [columns[index] for index in formula.columns]) for formula in formulas]
    n_rows = len(values[0])
    bins = [number_bins(np.sort(each[:: max(n_rows // 1024, 1)]), _SCREEN_BINS)[0] for each in values]
    codes = Codes.allocate(bins, n_rows)
    code_rows(codes, Table(n_rows, values), 0, range(len(bins)), team)
    return list(map(Coded, formulas, bins, codes.narrow))


def _spread(values: np.ndarray) -> float:
    """The width of the middle nine tenths, which no outlier moves; or of all, if most values are the same."""
    finite = np.sort(values[np.isfinite(values)] / 2)
    if not len(finite):
        return 1.0
    margin = len(finite) // 20
    return float(finite[-1 - margin] - finite[margin] or finite[-1] - finite[0] or 1.0)


def _formulas(pair: tuple[int, int], kinds: list[str], ratio: float) -> Iterator[Arithmetic]:
    """`ratio` is that of the two spreads. Columns of like spread may well share a unit, and are added as they are."""
    if kinds == [DATETIME, DATETIME]:
        yield Arithmetic("sum", pair, -1.0)
    elif DATETIME not in kinds:
        weight = 1.0 if 0.5 < ratio < 2 or not 0 < ratio < np.inf else float(f"{ratio:.2g}")
        yield from (Arithmetic("sum", pair, each) for each in dict.fromkeys([weight, -weight, -1.0]))
        yield from (Arithmetic(operation, pair) for operation in ("product", "ratio"))
