"""Which categories, and which crosses of them, tell anything about the target."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from stagewise.boosting.folds import Split
from stagewise.boosting.recipe.features import MOST_EFFECTS, FeatureBank
from stagewise.runtime.hashing import mix

_STRONGEST_KEYS, _FEW_VALUES, _EXTENDED_PAIRS = 10, 64, 4
_MOST_GROUPINGS, _MOST_WIDE_PAIRS = 8, 28
_LEAST_EVIDENCE, _WEIGHED_OUTPUTS = 20.0, 2  # for a cross
_SIGN_OF_LIFE, _SIGN_IN_A_PAIR = 8.0, 17.0  # for a category, beside one for each output
_FEWEST_LEVELS_TO_DOUBT, _PARTNERS, _PARTNER_BINS = 8, 8, 4


def find_suspects(bank: FeatureBank, rows: np.ndarray) -> tuple[int, ...]:
    """The categories of several levels that say nothing by themselves. Trees would fit noise to sets of them."""
    columns = bank.problem.schema.columns
    wide = [index for index in bank.sources if len(columns[index].labels) >= _FEWEST_LEVELS_TO_DOUBT]
    pulls = _first_pulls(bank, rows) if wide else np.empty(0)
    return tuple(
        index
        for index in wide
        if _Evidence({index: bank.digits(index, rows)}, pulls)((index,)) < _SIGN_OF_LIFE + len(pulls)
    )


def clear_suspects(
    bank: FeatureBank, rows: np.ndarray, suspects: tuple[int, ...], strongest: list[int], pulls: np.ndarray
) -> list[int]:
    """Those that explain what a model without them has left: alone, with a strong column, or with each other."""
    if not suspects:
        return []
    bins, partners = bank.codes.bins, [*strongest[:_PARTNERS], *suspects[:_PARTNERS]]
    digits = {index: bank.digits(index, rows) for index in {*partners, *suspects}}
    for index in partners:
        if not bins[index].is_category:
            digits[index] = digits[index] * _PARTNER_BINS // bins[index].n_codes
    alone = _Evidence(digits, pulls)
    beside = {other: _Evidence(digits, _less_main_effects(pulls, [digits[other]])) for other in partners}
    return [
        index
        for index in suspects
        if alone((index,)) > _SIGN_OF_LIFE + len(pulls)
        or any(beside[other]((index, other)) > _SIGN_IN_A_PAIR + len(pulls) for other in partners if other != index)
    ]


def _less_main_effects(pulls: np.ndarray, columns: Iterable[np.ndarray]) -> np.ndarray:
    """Or any cross would get the credit for what one of its columns still has to tell."""
    for digits in columns:
        sizes = np.bincount(digits)[digits]
        pulls = pulls - np.array([np.bincount(digits, own)[digits] / sizes for own in pulls])
    return pulls


def _first_pulls(bank: FeatureBank, rows: np.ndarray) -> np.ndarray:
    return bank.slopes(rows, bank.start_scores(Split(rows, rows[:0])))[0]


def choose_groupings(
    bank: FeatureBank, rows: np.ndarray, strongest: list[int], pulls: np.ndarray
) -> tuple[tuple[int, ...], ...]:
    """Pairs and triples of columns whose groups tell something. `pulls` are what the rough model left unexplained."""
    bins = bank.codes.bins
    countable = [index for index in strongest if bins[index].is_category or len(bins[index].table) < _FEW_VALUES]
    digits = {index: bank.digits(index, rows) for index in sorted(countable[:_STRONGEST_KEYS])}
    if not any(bins[index].is_category for index in digits):
        return ()
    share = 2 / (1 + min(len(pulls), MOST_EFFECTS))  # a grouping gives a count and an effect for each output
    narrow = [own for index, own in digits.items() if (index,) not in bank.wide]
    unexplained = _Evidence(digits, _less_main_effects(pulls, narrow), _WEIGHED_OUTPUTS)

    def telling(candidates: Iterable[tuple[int, ...]], evidence: _Evidence) -> list[tuple[int, ...]]:
        return [each for each in dict.fromkeys(candidates) if bank.may_cross(each) and evidence(each) > _LEAST_EVIDENCE]

    pairs = sorted(telling(itertools.combinations(digits, 2), unexplained), key=unexplained, reverse=True)
    triples = (tuple(sorted({*pair, index})) for pair in pairs[:_EXTENDED_PAIRS] for index in digits)
    best = sorted(telling([*pairs, *triples], unexplained), key=unexplained, reverse=True)

    # Two columns of many levels leave too few rows in a group for that test, and trees can hardly combine them.
    # Their cross is offered if it tells anything at all, as each of them does.
    whole = _Evidence(digits, _first_pulls(bank, rows), _WEIGHED_OUTPUTS)
    wide = [
        index for [index] in telling(((each,) for each in countable if each in digits and (each,) in bank.wide), whole)
    ]
    wide_pairs = telling(
        (tuple(sorted((one, other))) for place, one in enumerate(wide) for other in wide[:place]), whole
    )
    return tuple(sorted({*best[: int(_MOST_GROUPINGS * share)], *wide_pairs[: int(_MOST_WIDE_PAIRS * share)]}))


class _Evidence:
    """How well a row's pull is foretold by the others of its group: about twice a chi-square, summed over outputs."""

    def __init__(self, digits: dict[int, np.ndarray], pulls: np.ndarray, n_outputs: int | None = None) -> None:
        pulls = pulls[np.argsort(-np.abs(pulls).sum(axis=1), kind="stable")[:n_outputs]]
        pulls = pulls - pulls.mean(axis=1, keepdims=True)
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
