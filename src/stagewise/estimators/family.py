"""What forests, AdaBoost and DeepBoost share: the parameters of their trees, and `fit`."""

# ruff: noqa: RUF009 (`like` makes a field)

import copy
import inspect
import math
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from sklearn.base import is_classifier

from stagewise.boosting.weighted import Task, scaled_to_mean_one
from stagewise.data import limits
from stagewise.data.binning import MAX_BINS
from stagewise.data.fingerprint import take_fingerprint
from stagewise.data.schema import Schema, count_rows, learn_schema
from stagewise.estimators.classifier import GBMClassifier
from stagewise.estimators.constraints import read_constraints
from stagewise.estimators.domains import (
    NOT_NEGATIVE,
    NOTHING,
    SHARE,
    Domain,
    check_parameters,
    integer,
    is_auto,
    names,
    parameter,
)
from stagewise.estimators.fitted import TableEstimator
from stagewise.estimators.parameters import documented
from stagewise.estimators.resolve import category_keys, draw_seed, folded_seed
from stagewise.estimators.targets import Labelled, as_regression_targets, read_classes, read_labelled
from stagewise.losses import SquaredError
from stagewise.losses.votes import BrierScore
from stagewise.model.file.envelope import require
from stagewise.model.model import Model
from stagewise.runtime import notice
from stagewise.trees.grower import TreeSettings

Documented = TypeVar("Documented", bound=type)

_COMMON_ATTRIBUTES = """\
schema_, feature_importances_, params_
    As for gradient boosting.
n_iter_ : int
    Rounds that ran.
"""


def like(owner: Any, name: str, **changes: Any) -> Any:
    """The parameter of that name in another class, perhaps with another `default` or `meaning`."""
    [known] = [each for each in fields(owner) if each.name == name]
    return field(default=changes.pop("default", known.default), metadata={**known.metadata, **changes})


def documented_with_own_attributes(estimator_class: Documented) -> Documented:
    """Put the parameters between the description and the `Attributes` of a docstring."""
    description, heading, attributes = inspect.cleandoc(estimator_class.__doc__ or "").partition("\nAttributes\n")
    estimator_class.__doc__ = description.rstrip()
    start = str(documented(estimator_class).__doc__).partition(heading or "\nAttributes\n")[0]
    estimator_class.__doc__ = f"{start}{heading}{attributes}\n{_COMMON_ATTRIBUTES}"
    return estimator_class


@dataclass(kw_only=True, eq=False, repr=False)
class FamilyEstimator(TableEstimator):
    n_estimators: Any = parameter(100, integer(1), "The most rounds.")
    max_depth: Any = parameter(None, integer(1) | NOTHING, "Splits on the way to a leaf.")
    max_leaf_nodes: Any = parameter(None, integer(2) | NOTHING, "Leaves in a tree; the best splits are made first.")
    min_samples_leaf: Any = parameter(1, integer(1), "Rows in a leaf, whatever their weights.")
    min_weight_fraction_leaf: Any = parameter(
        0.0,
        Domain("a share from 0 to 0.5", lambda value: NOT_NEGATIVE.holds(value) and value <= 0.5),
        "A leaf's least share of the weight that its tree is fitted to.",
    )
    max_features: Any = parameter(
        None,
        names("sqrt", "log2") | integer(1) | SHARE | NOTHING,
        "The columns drawn for each split: a count, a share such as 1.0, or None for all. If none of them can "
        "split a node, twice as many are drawn.",
    )
    max_bins: Any = like(GBMClassifier, "max_bins")
    categorical_features: Any = like(GBMClassifier, "categorical_features")
    handle_unknown: Any = like(GBMClassifier, "handle_unknown")
    interaction_cst: Any = like(GBMClassifier, "interaction_cst")
    n_jobs: Any = like(GBMClassifier, "n_jobs")
    random_state: Any = like(
        GBMClassifier,
        "random_state",
        meaning="Seeds sampling and ties between columns. None draws a seed, which params_ then shows.",
    )
    verbose: Any = like(GBMClassifier, "verbose")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from the table `X`."""
        check_parameters(self)
        notice.respect(self.verbose)
        n_rows = count_rows(X)
        limits.refuse_above(limits.MAX_ROWS, n_rows, "X", "rows", "Fit on a sample.")
        draft = copy.copy(self)  # only a finished fit is copied back, so a failed one leaves this estimator as it was
        given = read_labelled(y, sample_weight, n_rows)
        if not len(given.y):
            learn_schema(X)  # raises the error for an empty table
        if is_classifier(self):
            draft.classes_, [labelled] = read_classes([given], y, getattr(self, "class_weight", None))
        else:
            labelled = given._replace(y=as_regression_targets(given))
        schema, table = learn_schema(
            X, categorical_features=self.categorical_features, handle_unknown=self.handle_unknown, rows=labelled.rows
        )
        draft.params_ = values = self._resolve(schema)
        n_classes = len(getattr(draft, "classes_", ()))
        task = Task(
            schema=schema,
            table=table.on_host(),
            y=labelled.y,
            n_classes=n_classes,
            weights=np.ones(table.n_rows) if labelled.weights is None else scaled_to_mean_one(labelled.weights),
            trees=_tree_settings(values, schema, n_classes),
            n_rounds=values["n_estimators"],
            min_leaf_share=values["min_weight_fraction_leaf"],
            max_bins=values["max_bins"],
            seed=folded_seed(values["random_state"]),
            n_jobs=values["n_jobs"],
            verbose=None if values["verbose"] is None else bool(values["verbose"]),
        )
        draft._train(task, Given(n_rows, given, labelled.rows))
        draft._fingerprint = take_fingerprint(task.table)
        self.__dict__.update(vars(draft))
        return self

    def _resolve(self, schema: Schema) -> dict[str, Any]:
        given = {each.name: getattr(self, each.name) for each in fields(self)}
        defaults = {
            "max_bins": MAX_BINS,
            "handle_unknown": "ignore",
            "verbose": None,
            "categorical_features": category_keys(schema),
        }
        values = {name: defaults[name] if is_auto(value) else value for name, value in given.items()}
        if not isinstance(self.random_state, Integral):
            values["random_state"] = draw_seed(self.random_state)
        values = {name: value.item() if isinstance(value, np.generic) else value for name, value in values.items()}
        return values | {"max_features": _count_features(values["max_features"], len(schema))}

    def _train(self, task: Task, given: "Given") -> None:
        raise NotImplementedError

    def _take(self, model: Model, curves: dict[str, np.ndarray], extras: dict[str, np.ndarray]) -> Self:
        """Become the fitted form of `model`. `extras` is what else the estimator learned, as its file holds it."""
        self._model, self._extras, self.history_ = model, extras, curves
        self.n_features_in_, self.n_iter_ = len(model.schema), len(model.rounds)
        return self

    def _check_stored(self, model: Model, extras: Any) -> None:
        """Raise `ModelFileError` unless `fit` could have made these."""
        raise NotImplementedError

    def _extra(self, name: str) -> np.ndarray:
        self._fitted()
        return self._extras[name]


class Given(NamedTuple):
    """The rows as the user gave them."""

    n_rows: int
    labelled: Labelled  # before any class weights
    rows: np.ndarray | None  # those that the task has, or None for all


def require_array(stored: Any, name: str, kind: str, length: int | None) -> np.ndarray:
    require(isinstance(stored, np.ndarray) and stored.dtype.kind == kind, f"{name} has the wrong type")
    require(kind != "f" or stored.dtype == np.float64, f"{name} does not hold float64")
    require(length in (None, len(stored)), f"{name} has the wrong length")
    return stored


def _count_features(given: Any, n_columns: int) -> int:
    if isinstance(given, str):
        return max(math.isqrt(n_columns) if given == "sqrt" else n_columns.bit_length() - 1, 1)
    if isinstance(given, Integral):
        if int(given) > n_columns:
            raise ValueError(f"max_features={given}, but X has only {n_columns} columns.")
        return int(given)
    return n_columns if given is None else max(int(given * n_columns), 1)


def _tree_settings(values: dict[str, Any], schema: Schema, n_classes: int) -> TreeSettings:
    """Textbook trees: no penalty, and cuts halfway between the values of a node."""
    loss = BrierScore(n_classes) if n_classes else SquaredError()
    return TreeSettings(
        learning_rate=1.0,
        growth="depthfirst" if values["max_leaf_nodes"] is None else "leafwise",
        max_leaf_nodes=values["max_leaf_nodes"],
        max_depth=values["max_depth"],
        min_samples_leaf=values["min_samples_leaf"],
        max_features=values["max_features"] / len(schema),
        n_outputs=loss.n_outputs,
        shared_hessians=True,
        level_smoothing=0.0,
        set_l2=0.0,
        min_rows_among_many=3,  # otherwise deep trees learn a column of identifiers by heart
        centres_cuts=True,
        random_ties=True,
        redraws_features=True,
        **read_constraints({"monotonic_cst": None} | values, schema, loss),
    )
