"""Reading targets and weights from any container, with errors that name the argument and the row."""

from collections.abc import Mapping
from decimal import Decimal
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.validation import column_or_1d

from stagewise.data import limits
from stagewise.data.names import show
from stagewise.data.table import on_host
from stagewise.estimators.domains import NOT_NEGATIVE
from stagewise.losses import Loss, MultiOutput
from stagewise.losses.compiled import weighted_mean

# Gains are squares of sums of targets, and must stay within float64.
LARGEST_TARGET, SMALLEST_TARGET = 1e100, 1e-100
_FEWEST_CLASSES_TO_DOUBT = 30
_FEW_CLASSES, _GLANCED_ROWS = 8, 1024


class Labelled(NamedTuple):
    """One table's targets and weights, without the rows of weight zero."""

    name: str
    y: np.ndarray
    weights: np.ndarray | None
    rows: np.ndarray | None  # their numbers in the table, or None for all

    def refuse(self, is_bad: np.ndarray, problem: str) -> None:
        if is_bad.any():
            is_bad = np.asarray(is_bad.any(axis=1)) if is_bad.ndim > 1 else is_bad
            first = int(is_bad.argmax())
            row, value = (
                first if self.rows is None else self.rows[first],
                self.y[first : first + 1].tolist()[0],
            )
            raise ValueError(f"{self.name} contains {problem}: the first is {value!r}, in row {row}.")

    def reweighted(self, factors: np.ndarray, name: str) -> "Labelled":
        weights = factors if self.weights is None else self.weights * factors
        if weights.all():
            return self._replace(weights=weights)
        if not weights.any():
            raise ValueError(f"{name} leaves no rows: every weight is zero.")
        kept = np.flatnonzero(weights)
        return Labelled(self.name, self.y[kept], weights[kept], kept if self.rows is None else self.rows[kept])


def read_labelled(y: Any, sample_weight: Any, n_rows: int, suffix: str = "", takes_columns: bool = False) -> Labelled:
    """`suffix` is "_val" for the validation arguments. With `takes_columns`, y may have several."""
    labelled = _read_vector(y.toarray() if takes_columns and issparse(y) else y, "y", n_rows, suffix, takes_columns)
    if sample_weight is None or not n_rows:
        return labelled
    given = _read_vector(sample_weight, "sample_weight", n_rows, suffix)
    weights = as_numbers(given)
    given.refuse(weights < 0, "negative values")
    return labelled.reweighted(weights / (weights.max() or 1.0), given.name)


def _read_vector(values: Any, name: str, n_rows: int, suffix: str, takes_columns: bool = False) -> Labelled:
    name += suffix
    if values is None:
        raise ValueError(f"fit requires {name} to be passed, but the target {name} is None.")
    try:
        array = as_array(on_host(values))
    except ValueError as error:
        raise ValueError(f"{name} should be a 1d array, with one value for each row: {error}") from None
    if array.ndim == 2 and array.shape[1] == 1:
        array = column_or_1d(array, warn=True)
    if array.ndim != 1 and not (takes_columns and array.ndim == 2 and array.shape[1]):
        raise ValueError(f"{name} should be a 1d array, with one value for each row, but its shape is {array.shape}.")
    if len(array) != n_rows:
        raise ValueError(f"X{suffix} and {name} have different lengths: {n_rows:,} rows and {len(array):,} values.")
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {array.dtype}.")
    return Labelled(name, array, None, None)


def as_array(values: Any) -> np.ndarray:
    """`np.asarray`, except where that would change a value."""
    if np.ma.is_masked(values):
        return np.where(values.mask, np.array(None), values.data)
    if hasattr(values, "to_pylist") and getattr(values, "null_count", None):
        return np.array(values.to_pylist(), object)  # Arrow gives a label for a null in a chunked dictionary
    array = np.asarray(values)
    if array.dtype.kind in "Uf" and isinstance(values, list | tuple):
        types = set(map(type, values))
        if types != {str} if array.dtype.kind == "U" else types == {int}:
            return np.asarray(values, object)  # a NaN or a number among text, or integers from 2**63 up
    return array


def _is_missing(value: Any) -> bool:
    return value is None or str(value != value) != "False"  # pandas' NA compares as NA


def _refuse_missing(labelled: Labelled) -> None:
    y = labelled.y
    is_missing = np.array(list(map(_is_missing, y.flat)), bool).reshape(y.shape) if y.dtype.kind == "O" else y != y
    labelled.refuse(is_missing, "NaN or missing values")


def as_numbers(labelled: Labelled, takes_infinity: bool = False) -> np.ndarray:
    if labelled.y.dtype.kind in "mM":
        raise ValueError(f"{labelled.name} holds dates or durations. Convert them to numbers, in the unit you want.")
    _refuse_missing(labelled)
    try:
        numbers = np.ascontiguousarray(labelled.y, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{labelled.name} must hold numbers: {error}.") from None
    if not takes_infinity:
        labelled.refuse(np.isinf(numbers), "infinity")
    return numbers


def as_regression_targets(labelled: Labelled) -> np.ndarray:
    numbers = as_numbers(labelled)
    sizes = np.abs(numbers)
    labelled.refuse(sizes > LARGEST_TARGET, f"values beyond {LARGEST_TARGET:g}; rescale it")
    if sizes.max(initial=0) < SMALLEST_TARGET:
        labelled.refuse(sizes > 0, f"only values nearer to 0 than {SMALLEST_TARGET:g}; rescale it")
    return numbers


def for_each_column(loss: Loss, labelled: Labelled) -> Loss:
    """The loss for these targets, which may have several columns."""
    if labelled.y.ndim == 1 or loss.n_targets > 1:
        return loss
    limits.refuse_above(limits.MAX_CLASSES, labelled.y.shape[1], labelled.name, "columns", "Fit several models.")
    return MultiOutput([loss] * labelled.y.shape[1])


def refuse_invalid(labelled: Labelled, loss: Loss) -> None:
    """Name the first target outside the loss's domain."""
    width = labelled.y.shape[1] if labelled.y.ndim > 1 else 1
    if width != loss.n_targets and loss.has_true_gradient:  # a ranker's second column comes from X
        raise ValueError(
            f"{labelled.name} has the shape {labelled.y.shape}, but {loss!r} takes {loss.n_targets} a row."
        )
    needs = f" (it needs {loss.target_words})" * bool(loss.target_words)
    labelled.refuse(~loss.is_valid_target(labelled.y), f"values that {loss!r} does not take{needs}")


def find_classes(labelled: Labelled) -> np.ndarray:
    """The distinct labels, sorted, in the type that they came in."""
    y = labelled.y
    if y.dtype.kind == "O" and any(
        issubclass(kind, list | tuple | dict | set | np.ndarray) for kind in set(map(type, y))
    ):
        raise ValueError(f"{labelled.name} holds collections, but each row needs one label.")
    labels = list(set(y)) if y.dtype.kind == "O" else _distinct(y)
    if any(map(_is_missing, labels[-1:] if isinstance(labels, np.ndarray) else labels)):
        _refuse_missing(labelled)
    try:
        classes = labels if isinstance(labels, np.ndarray) else np.array(sorted(labels), object)
    except TypeError:
        raise ValueError(
            f"{labelled.name} mixes kinds of label, or has labels that cannot be sorted: {show(list(labels))}. "
            "Give all text or all numbers."
        ) from None
    if classes.dtype.kind == "O" and not isinstance(classes[0], str):
        classes = as_array(classes.tolist())
    if classes.dtype.kind == "f" or isinstance(classes[0], Decimal):
        labelled.refuse(np.isinf(y.astype(np.float64, copy=False)), "infinity")
        if (classes.astype(np.float64) % 1).any():
            raise ValueError(f"Unknown label type: continuous. {labelled.name} has fractions; use GBMRegressor.")
    if isinstance(classes[0], Number) and len(classes) >= max(_FEWEST_CLASSES_TO_DOUBT, len(y) // 2 + 1):
        raise ValueError(
            f"Unknown label type: continuous. {labelled.name} has {len(classes):,} different numbers in {len(y):,} "
            "rows; use GBMRegressor. If they really are classes, give them as strings."
        )
    advice = "If it is a continuous quantity, use GBMRegressor."
    limits.refuse_above(limits.MAX_CLASSES, len(classes), labelled.name, "classes", advice)
    return classes


def _distinct(y: np.ndarray) -> np.ndarray:
    """`np.unique`. A few comparisons with every row are far quicker, and show whether a glance has found all labels."""
    glanced = np.unique(y[:: len(y) // _GLANCED_ROWS + 1])
    if len(glanced) <= _FEW_CLASSES and sum(np.count_nonzero(y == label) for label in glanced) == len(y):
        return glanced
    return np.unique(y)


def as_class_numbers(labelled: Labelled, classes: np.ndarray, origin: str = "y") -> np.ndarray:
    y = labelled.y
    kinds = {y.dtype.kind, classes.dtype.kind}
    if len(classes) <= _FEW_CLASSES and y.dtype == classes.dtype and kinds <= set("biufU"):
        counted = np.zeros(len(y), np.int8)
        for number, label in enumerate(classes, 1):
            counted += (y == label) * np.int8(number)
        numbers, is_unknown = np.subtract(counted, 1, dtype=np.int64), counted == 0
    elif kinds <= set("biuf"):
        numbers = np.searchsorted(classes[:-1], y)
        is_unknown = classes[numbers] != y
    else:
        known = {label: number for number, label in enumerate(classes.tolist())}
        numbers = np.array([known.get(label, -1) for label in y.tolist()], np.int64)
        is_unknown = numbers < 0
    if is_unknown.any():
        _refuse_missing(labelled)
        labelled.refuse(is_unknown, f"labels that are not in {origin}")
    return numbers


def read_classes(
    parts: list[Labelled], given_y: Any, class_weight: Any, kept: np.ndarray | None = None
) -> tuple[np.ndarray, list[Labelled]]:
    """The first part's classes, unless an earlier fit's are `kept`; and all parts as class numbers, reweighted."""
    classes = find_classes(parts[0]) if kept is None else kept
    origin = "y" if kept is None else "the first fit, whose classes warm_start keeps"
    parts = [part._replace(y=as_class_numbers(part, classes, origin)) for part in parts]
    if class_weight is not None:
        dropped = set() if parts[0].rows is None else set(np.ravel(on_host(given_y)).tolist())
        factors = weigh_classes(class_weight, classes, parts[0], dropped)
        parts = [part.reweighted(factors[part.y], "class_weight") for part in parts]
    if parts[0].y.min() == parts[0].y.max():
        only = classes.tolist()[parts[0].y[0]]
        raise ValueError(f"y has only one class with any weight, {only!r}. A classifier needs two or more.")
    return classes, parts


def weigh_classes(class_weight: Any, classes: np.ndarray, training: Labelled, dropped: set[Any]) -> np.ndarray:
    """A factor for each class. `training` holds class numbers; `dropped` are labels that only had zero weights."""
    if not isinstance(class_weight, Mapping):
        totals = np.array([weighted_mean(training.y == number, training.weights) for number in range(len(classes))])
        is_present = totals > 0  # under warm_start, new rows may lack a class
        return totals[is_present].min() / np.where(is_present, totals, 1.0)
    labels = classes.tolist()
    by_label = {key.item() if isinstance(key, np.generic) else key: factor for key, factor in class_weight.items()}
    if unknown := [label for label in by_label if label not in labels and label not in dropped]:
        raise ValueError(f"class_weight names {show(unknown)}, but the classes are {show(labels)}.")
    if not all(map(NOT_NEGATIVE.holds, by_label.values())):
        raise ValueError(f"class_weight must hold finite numbers from 0 up, not {class_weight!r}.")
    factors = np.array([by_label.get(label, 1.0) for label in labels], np.float64)
    return factors / (factors.max() or 1.0)
