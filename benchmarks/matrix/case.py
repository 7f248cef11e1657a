"""The base case, and the cells of a case that differs from it: every library's fit and prediction."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from benchmarks.libraries import LIBRARIES, OURS, Settings, build
from benchmarks.matrix.race import Cell, Conditions, Field
from benchmarks.tables import Split, made_up

SEED, BASE_ROWS, BASE_COLUMNS, TEST_ROWS = 10, 50_000, 24, 30_000
Parameters = dict[str, dict[str, Any]]


def mixed(n_rows: int, n_columns: int = BASE_COLUMNS, n_classes: int = 2, n_test: int = TEST_ROWS) -> Split:
    return made_up(n_rows, n_columns, n_classes, True, SEED, n_test)


def only(ours: dict[str, Any], *, lgb: Any = None, xgb: Any = None, cat: Any = None, sk: Any = None) -> Parameters:
    """The parameters that differ from the base case, for the libraries that can do a cell."""
    by_library = dict(zip(LIBRARIES, (ours, lgb, lgb, xgb, cat, sk), strict=True))
    return {library: own for library, own in by_library.items() if own is not None}


def unchanged(X: Any) -> Any:
    return X


@dataclass
class Case:
    """By default: two classes, a float32 array of mixed columns, and 100 rounds of 31 leaves."""

    conditions: Conditions
    make_split: Callable[[int], Split] = mixed
    n_rows: int = BASE_ROWS
    n_leaves: int = 31
    n_rounds: int = 100
    n_threads: int | None = None
    parameters: Parameters = field(default_factory=lambda: {library: {} for library in LIBRARIES})
    contain: Callable[[Any], Any] = unchanged  # makes the cell's container, which is not timed
    conversions: dict[str, Callable[[Any], Any]] = field(default_factory=dict)  # for peers that cannot take it: timed
    weighted: bool = False

    def __post_init__(self) -> None:
        self.settings = Settings(self.n_leaves, self.n_rounds, self.n_threads or self.conditions.n_threads)
        self._fitted: dict[str, tuple[Any, Callable[[Any], Any]]] = {}

    @cached_property
    def split(self) -> Split:
        split = self.make_split(self.conditions.rows(self.n_rows))
        return replace(split, X=self.contain(split.X), X_test=self.contain(split.X_test))

    def build(self, library: str, X: Any) -> tuple[Any, Callable[[Any], Any]]:
        model, prepare = build(library, self.settings, self.split.n_classes, X)
        return model.set_params(**self.parameters[library]), prepare

    def fit(self, library: str, **changes: Any) -> None:
        convert, y = self.conversions.get(library, unchanged), self.split.y
        X = convert(self.split.X)
        model, prepare = self.build(library, X)
        weights = np.random.default_rng(SEED).exponential(size=len(y)) if self.weighted else None
        model.set_params(**changes).fit(prepare(X), y, sample_weight=weights)
        self._fitted[library] = model, lambda X: prepare(convert(X))

    def fitted(self, library: str) -> tuple[Any, Callable[[Any], Any]]:
        """The model, and what makes the cell's container into one that it takes."""
        if library not in self._fitted:
            self.fit(library)
        return self._fitted[library]

    def fitting(self) -> Field:
        return Field(
            {library: partial(self.fit, library) for library in self.parameters},
            lambda library, _: self.split.test_loss(*self.fitted(library)),
            partial(self.fit, OURS, n_estimators=3),
            self.settings.n_threads,
        )

    def predicting(self, rows: slice | None = None) -> Field:
        X = self.split.X_test if rows is None else self.split.X_test[rows]
        libraries = [library for library in self.parameters if library != "lightgbm-quantized"]  # the same predictor
        return Field({library: self._prediction(library, X) for library in libraries}, None, None, self.n_threads)

    def _prediction(self, library: str, X: Any) -> Callable[[], Any]:
        """By each peer's quickest way, which leaves out its scikit-learn face."""
        (model, prepare), n_threads = self.fitted(library), self.settings.n_threads
        if library == "lightgbm":
            predict = partial(model.booster_.predict, num_threads=n_threads)
        elif library == "xgboost":
            predict = model.get_booster().inplace_predict
        else:
            predict = model.predict_proba if self.split.n_classes else model.predict
            predict = partial(predict, thread_count=n_threads) if library == "catboost" else predict
        return lambda: predict(prepare(X))

    def cells(self, group: str, name: str, *, predicts: bool = True) -> Iterator[Cell]:
        yield Cell(group, f"fit: {name}", self.fitting)
        if predicts:
            yield Cell(group, f"predict: {name}", self.predicting)
