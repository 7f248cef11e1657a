"""Proposing crosses of the strongest columns. It sees a split's fitted rows only; validation then has the last word."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stagewise.boosting.folds import Split, shuffle
from stagewise.boosting.plan import Plan
from stagewise.boosting.recipe.features import MOST_EFFECTS, Crosses, FeatureBank
from stagewise.boosting.recipe.statistics import Coded
from stagewise.boosting.run import start_run
from stagewise.data.binning import number_bins
from stagewise.data.cells import DATETIME, NUMBER
from stagewise.data.coding import code_numbers
from stagewise.data.derived import Arithmetic
from stagewise.runtime.hashing import mix
from stagewise.runtime.team import Team

_PROBE_ROUNDS, _PROBE_ROWS, _PROBE_TIME = 20, 64_000, 0.2
_SCREEN_ROUNDS, _SCREEN_ROWS, _SCREEN_BINS = 20, 12_000, 32
_FEWEST_VALUES = 5  # of a column that is worth doing arithmetic on
_STRONGEST_NUMBERS, _STRONGEST_SHARE = 12, 0.95
_ARITHMETIC_PER_NUMBER = 2.5
_STRONGEST_KEYS, _FEW_VALUES, _EXTENDED_PAIRS = 10, 64, 4
_MOST_GROUPINGS, _MOST_WIDE_PAIRS = 8, 28
_LEAST_EVIDENCE = 20.0  # for a grouping, as a chi-square


class Probe(NamedTuple):
    loss: float  # on the held-out rows, as a share of that before the first round
    crosses: Crosses


def probe(bank: FeatureBank, split: Split, plan: Plan, team: Team) -> Probe:
    """Fit a rough model to a sample, and see which crosses would add to it."""
    order = split.fitted[shuffle(len(split.fitted), plan.seed)]
    n_rows = max(_PROBE_ROWS // max(plan.loss.n_outputs // 3, 1), _SCREEN_ROWS)
    sample = Split(np.sort(order[:n_rows]), split.held_out[shuffle(len(split.held_out), plan.seed)[:_SCREEN_ROWS]])
    with start_run(*bank.pose(sample, plan, bank.derive(sample, Crosses(), plan.seed)), team) as run:
        before = after = run.measure()["validation_loss"]
        while len(run.rounds) < _PROBE_ROUNDS and plan.clock.spent < _PROBE_TIME:
            after = run.advance()["validation_loss"]
        model, pulls = run.model(), bank.slopes(sample.fitted, run.rows.training_scores())[0]
    shares = model.gain_shares()
    strongest = sorted((index for index in bank.sources if shares[index]), key=lambda index: -shares[index])
    crosses = Crosses()
    if plan.clock.spent < _PROBE_TIME:
        groupings = _choose_groupings(bank, sample.fitted, strongest, pulls)
        arithmetic = _choose_arithmetic(bank, np.sort(order[:_SCREEN_ROWS]), strongest, shares, plan, team)
        crosses = Crosses(arithmetic, groupings)
    return Probe(after / before if before > 0 else 1.0, crosses)


def _choose_arithmetic(
    bank: FeatureBank, rows: np.ndarray, strongest: list[int], shares: np.ndarray, plan: Plan, team: Team
) -> tuple[Arithmetic, ...]:
    """Offer all the candidates, coarsely binned, to another rough model, and keep those that gain the most."""
    kinds = [column.kind for column in bank.problem.schema]
    numbers = [
        index
        for index in strongest
        if kinds[index] in (NUMBER, DATETIME) and len(bank.codes.bins[index].table) >= _FEWEST_VALUES - 1
    ]
    n_needed = np.searchsorted(np.cumsum(shares[numbers]), _STRONGEST_SHARE * shares[numbers].sum()) + 1
    columns = {index: bank.column(index, rows) for index in numbers[: min(max(n_needed, 7), _STRONGEST_NUMBERS)]}
    spreads, candidates = {index: _spread(values) for index, values in columns.items()}, []
    for pair in filter(bank.may_cross, itertools.combinations(sorted(columns), 2)):
        for formula in _formulas(pair, [kinds[index] for index in pair], spreads[pair[0]] / spreads[pair[1]]):
            values = bank.evaluate(formula, [columns[index] for index in pair])
            bins = number_bins(np.sort(values[:: max(len(rows) // 1024, 1)]), _SCREEN_BINS)[0]
            candidates.append(Coded(formula, bins, code_numbers(bins, values)))
    if not candidates:
        return ()
    split, plan = Split(rows, rows[:0]), replace(plan, seed=mix(plan.seed, 1))
    with start_run(*bank.pose(split, plan, candidates + bank.derive(split, Crosses(), plan.seed)), team) as run:
        while len(run.rounds) < _SCREEN_ROUNDS and plan.clock.spent < _PROBE_TIME:
            run.advance()
        gains = run.model().feature_gains()[len(kinds) :][: len(candidates)]
    best = np.argsort(-gains, kind="stable")[: int(_ARITHMETIC_PER_NUMBER * len(columns))]
    return tuple(candidates[index].feature for index in np.sort(best) if gains[index])  # type: ignore[misc]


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


def _choose_groupings(
    bank: FeatureBank, rows: np.ndarray, strongest: list[int], pulls: np.ndarray
) -> tuple[tuple[int, ...], ...]:
    """Pairs and triples of columns whose groups tell something. `pulls` are what the rough model left unexplained."""
    bins = bank.codes.bins
    countable = [index for index in strongest if bins[index].is_category or len(bins[index].table) < _FEW_VALUES]
    digits = {index: bank.digits(index, rows) for index in sorted(countable[:_STRONGEST_KEYS])}
    if not any(bins[index].is_category for index in digits):
        return ()
    share = 2 / (1 + min(len(pulls), MOST_EFFECTS))  # a grouping gives a count and an effect for each output
    unexplained = _Evidence(digits, pulls)

    def telling(candidates: Iterable[tuple[int, ...]], evidence: _Evidence) -> list[tuple[int, ...]]:
        return [each for each in dict.fromkeys(candidates) if bank.may_cross(each) and evidence(each) > _LEAST_EVIDENCE]

    pairs = sorted(telling(itertools.combinations(digits, 2), unexplained), key=unexplained, reverse=True)
    triples = (tuple(sorted({*pair, index})) for pair in pairs[:_EXTENDED_PAIRS] for index in digits)
    best = sorted(telling([*pairs, *triples], unexplained), key=unexplained, reverse=True)

    # Two columns of many levels leave too few rows in a group for that test, and trees can hardly combine them.
    # Their cross is offered if it tells anything at all, as each of them does.
    whole = _Evidence(digits, bank.slopes(rows, bank.start_scores(Split(rows, rows[:0])))[0])
    wide = [
        index for [index] in telling(((each,) for each in countable if each in digits and (each,) in bank.wide), whole)
    ]
    wide_pairs = telling(
        (tuple(sorted((one, other))) for place, one in enumerate(wide) for other in wide[:place]), whole
    )
    return tuple(sorted({*best[: int(_MOST_GROUPINGS * share)], *wide_pairs[: int(_MOST_WIDE_PAIRS * share)]}))


class _Evidence:
    """How well a row's pull is foretold by the others of its group, as a chi-square; for the two largest outputs."""

    def __init__(self, digits: dict[int, np.ndarray], pulls: np.ndarray) -> None:
        pulls = pulls[np.argsort(-np.abs(pulls).sum(axis=1), kind="stable")[:2]]
        self._digits, self._pulls = digits, pulls / (np.abs(pulls).max() or 1.0)
        self._known: dict[tuple[int, ...], float] = {}

    def __call__(self, columns: tuple[int, ...]) -> float:
        if columns not in self._known:
            keys: Any = 0
            for index in columns:
                keys = mix(keys, self._digits[index])
            groups = keys * (4 * len(keys)) >> 32  # groups that collide only weaken the evidence
            sizes, self._known[columns] = np.bincount(groups)[groups] + 4.0, 0.0
            for pulls in self._pulls:
                products = pulls * (np.bincount(groups, pulls)[groups] - pulls) / sizes
                self._known[columns] += max(products.sum(), 0.0) ** 2 / ((products * products).sum() or 1.0)
        return self._known[columns]
