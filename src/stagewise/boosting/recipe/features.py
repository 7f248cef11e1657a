"""The rows of one automatic fit, binned once; and each run's problem, with the derived features that it asks for."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from stagewise.boosting.folds import Split
from stagewise.boosting.plan import Plan, Problem
from stagewise.boosting.preparation import code_tables
from stagewise.boosting.recipe.statistics import N_INNER_FOLDS, Coded, GroupedRows, Groups
from stagewise.boosting.run import first_constant
from stagewise.data.binning import number_bins, spaced_rows
from stagewise.data.cells import DATETIME
from stagewise.data.coding import code_numbers
from stagewise.data.derived import CALENDAR_PARTS, MOST_KEYS, Arithmetic, CalendarPart, Formula, evaluate, radix_of
from stagewise.data.spread_codes import SpreadCodes
from stagewise.data.table import columns_at, split_rows
from stagewise.runtime.hashing import mix
from stagewise.runtime.team import Team

_MANY_LEVELS = 17  # sets of fewer levels are found well enough by the trees
_IDENTIFIER_SHARE = 0.9  # with as many labels a row, too few rows share one to tell anything
MOST_SAMPLED_ROWS = 76_000  # of a table in parts: a run of no more, such as the probe's, fetches them
MOST_EFFECTS = 8  # for a grouping: one for each of the largest classes


class Crosses(NamedTuple):
    """What a run has besides the columns, and the categories that it goes without."""

    arithmetic: tuple[Arithmetic, ...] = ()
    groupings: tuple[tuple[int, ...], ...] = ()
    muted: tuple[int, ...] = ()

    def only_if(self, is_wanted: bool) -> "Crosses":
        return self if is_wanted else Crosses(muted=self.muted)


class FeatureBank:
    """Row numbers run through the training table and then through any validation table."""

    def __init__(self, problem: Problem, plan: Plan, team: Team) -> None:
        self.problem, self.plan, self.n_training = problem, plan, problem.targets.n_training
        schema, least = problem.schema, plan.trees.min_level_rows(self.n_training)
        self.codes = code_tables(schema, problem.tables, plan.max_bins, least, team)
        self._is_spread = isinstance(self.codes, SpreadCodes)
        self.is_at_hand = not self._is_spread or self.codes.n_rows <= MOST_SAMPLED_ROWS
        if self._is_spread and self.is_at_hand:
            self.keep_sample(np.arange(self.codes.n_rows))
        self._formulas: dict[Formula, Coded] = {}
        self._groups: dict[tuple[int, ...], Groups] = {}
        # A monotone column gets no derived features, which would not keep its order.
        directions = plan.trees.monotonic_cst or [0] * len(schema)
        self.sources = [index for index in schema.features if not directions[index]]
        is_wide = [_MANY_LEVELS <= len(column.labels) < _IDENTIFIER_SHARE * self.n_training for column in schema]
        self.wide = [(index,) for index in self.sources if is_wide[index]]
        self._constants = np.flatnonzero(self.codes.find_constants(self.n_training)).tolist()  # would use up draws
        dates = [index for index in self.sources if schema.columns[index].kind == DATETIME]
        parts = [CalendarPart(part, (index,)) for index in dates for part in CALENDAR_PARTS]
        self._calendar = [part for part in parts if len(self._code_formula(part).bins.table)]

    def keep_sample(self, rows: np.ndarray) -> None:
        for table, (_, own) in zip(self.problem.tables, split_rows(self.problem.tables, rows), strict=True):
            table.keep_sample(own)

    def column(self, index: int, rows: np.ndarray | None = None) -> np.ndarray:
        if rows is not None:
            return columns_at(self.problem.tables, [index], rows)[0]
        return np.concatenate([table.column(index) for table in self.problem.tables], dtype=np.float64)

    def digits(self, index: int, rows: np.ndarray | None = None) -> np.ndarray:
        """A column's part in the keys of a `Grouping`."""
        bins, values = self.codes.bins[index], self.column(index, rows)
        return (values if bins.is_category else code_numbers(bins, values)).astype(np.int64)

    def may_cross(self, columns: Sequence[int]) -> bool:
        groups = self.plan.trees.interaction_cst
        fits_a_group = groups is None or any(set(columns) <= set(group) for group in groups)
        return fits_a_group and math.prod(radix_of(self.codes.bins[index]) for index in columns) <= MOST_KEYS

    def derive(self, split: Split, crosses: Crosses, seed: int) -> list[Coded]:
        """The derived features of a run. No statistic knows of the rows that it holds out."""
        rows = np.concatenate(split)
        formulas = [*map(self._code_formula, self._calendar), *map(self._code_formula, crosses.arithmetic)]
        derived = formulas if self._is_spread else [each._replace(codes=each.codes[rows]) for each in formulas]
        if groupings := [*(each for each in self.wide if each[0] not in crosses.muted), *crosses.groupings]:
            inner_folds, slopes = self._inner_folds(split.fitted, seed), self._first_slopes(split.fitted)
        for columns in groupings:
            grouped = GroupedRows(self._find_groups(columns), rows, inner_folds, self.plan.max_bins)
            derived += [grouped.count(), *(grouped.effect(*each) for each in slopes)]
            derived += [grouped.order()] if len(columns) == 1 else []
        return [each for each in derived if len(each.bins.table)]

    def pose(self, split: Split, plan: Plan, crosses: Crosses, extra: Sequence[Coded] = ()) -> tuple[Problem, Plan]:
        """A run's problem; and its plan, with the constraints extended to the derived features."""
        derived = [*extra, *self.derive(split, crosses, plan.seed)]
        barred = {*self._constants, *crosses.muted, *plan.trees.barred}
        # A tree needs one feature, to sum its root.
        is_any_left = derived or not barred.issuperset(self.problem.schema.features)
        rows, features = np.concatenate(split), tuple(each.feature for each in derived)
        codes = self.codes.take(rows).with_numbers([each.bins for each in derived], [each.codes for each in derived])
        if self._is_spread and len(rows) <= MOST_SAMPLED_ROWS:
            codes = codes.of_sample(Team(1))
        directions, groups, first = plan.trees.monotonic_cst, plan.trees.interaction_cst, len(self.problem.schema)
        trees = replace(
            plan.trees,
            barred=tuple(sorted(barred)) if is_any_left else (),
            monotonic_cst=directions and directions + (0,) * len(features),
            interaction_cst=groups
            and tuple(
                (*group, *(index for index, each in enumerate(features, first) if set(each.columns) <= set(group)))
                for group in groups
            ),
        )
        targets = self.problem.targets.take(rows, len(split.fitted))
        problem = replace(self.problem, rows=rows, targets=targets, codes=codes, derived=features)
        return problem, replace(plan, trees=trees)

    def _code_formula(self, formula: Formula) -> Coded:
        """For a table in parts the formula stands for its codes, which are made where the rows are."""
        if formula not in self._formulas:
            sample = self.problem.tables[0].columns_at(formula.columns, spaced_rows(self.n_training))
            bins, codes = number_bins(np.sort(evaluate(formula, sample)), self.plan.max_bins)[0], cast(Any, formula)
            if not self._is_spread:
                codes = code_numbers(bins, evaluate(formula, list(map(self.column, formula.columns))))
            self._formulas.setdefault(formula, Coded(formula, bins, codes))
        return self._formulas[formula]

    def _find_groups(self, columns: tuple[int, ...]) -> Groups:
        if columns not in self._groups:
            keys = np.zeros(self.codes.n_rows, np.int64)
            for index in columns:
                keys = keys * radix_of(self.codes.bins[index]) + self.digits(index)
            self._groups.setdefault(columns, Groups.find(columns, keys, self.n_training))
        return self._groups[columns]

    def _inner_folds(self, fitted: np.ndarray, seed: int) -> np.ndarray:
        """They part the rows as validation does, or the trees would trust a statistic more than new rows allow."""
        roles = dict(self.problem.schema.roles)
        if "group" in roles:
            return mix(seed, np.unique(self.column(roles["group"], fitted), return_inverse=True)[1]) % N_INNER_FOLDS
        if "time" in roles:
            times = self.column(roles["time"], fitted)
            return np.searchsorted(np.sort(times), times) * N_INNER_FOLDS // len(times)
        originals = self.problem.originals
        return mix(seed, fitted if originals is None else originals[fitted]) % N_INNER_FOLDS

    def start_scores(self, split: Split) -> np.ndarray:
        """Those of the split's rows before the first round, rows x outputs."""
        targets = self.problem.targets.take(np.concatenate(split), len(split.fitted))
        init = first_constant(replace(self.problem, targets=targets), self.plan)
        return np.broadcast_to(
            init + (0.0 if targets.offsets is None else targets.offsets), (len(targets.y), len(init))
        )

    def slopes(self, rows: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These rows' weighted negative gradients and curvatures, as outputs x rows."""
        loss, (y, weights) = self.plan.loss, self.problem.targets.part(rows)
        _, gradients, curvatures = loss.on(y, weights)(scores if loss.n_outputs > 1 else scores[:, 0])
        curvatures = np.broadcast_to(curvatures if self.plan.step == "newton" else 1.0, gradients.shape)
        pulls, masses = (
            each.reshape(len(y), -1).T * (factor * (1.0 if weights is None else weights))
            for each, factor in zip((-gradients, curvatures), loss.newton_factors, strict=True)
        )
        if loss.output_factors is not None and self.plan.step == "newton":
            return pulls * loss.output_factors[:, None], masses * loss.output_factors[:, None]
        return pulls, masses

    def _first_slopes(self, fitted: np.ndarray) -> list[tuple[str, np.ndarray, np.ndarray]]:
        pulls, masses = self.slopes(fitted, self.start_scores(Split(fitted, fitted[:0])))
        outputs = np.sort(np.argsort(-masses.sum(axis=1), kind="stable")[:MOST_EFFECTS]).tolist()
        return [
            ("effect" if len(pulls) == 1 else f"effect on output {output}", pulls[output], masses[output])
            for output in outputs
            if masses[output].any()
        ]
