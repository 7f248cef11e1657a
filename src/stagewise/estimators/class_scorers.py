"""scikit-learn's scorers of classes take them from the scored rows, but a hold-out may lack a rare one."""

import math
from typing import Any

import numpy as np


def scorer_for_classes(scoring: Any, classes: np.ndarray) -> Any:
    """The named scorer, told the model's classes; or None if it does not need them."""
    from sklearn import metrics

    if not isinstance(scoring, str) or (len(classes) == 2 and scoring != "neg_log_loss"):
        return None
    known: dict[str, tuple[Any, dict[str, Any]]] = {
        "neg_log_loss": (metrics.log_loss, {"greater_is_better": False}),
        "neg_brier_score": (metrics.brier_score_loss, {"greater_is_better": False}),
        "top_k_accuracy": (metrics.top_k_accuracy_score, {}),
    }
    for suffix, average in ("", "macro"), ("_weighted", "weighted"):
        known[f"roc_auc_ovo{suffix}"] = metrics.roc_auc_score, {"multi_class": "ovo", "average": average}
        known[f"roc_auc_ovr{suffix}"] = _area_against_the_rest, {"average": average}
    if scoring not in known:
        return None
    metric, options = known[scoring]
    return metrics.make_scorer(metric, response_method="predict_proba", labels=classes, **options)


def _area_against_the_rest(
    y: np.ndarray, probabilities: np.ndarray, *, labels: np.ndarray, average: str, sample_weight: Any = None
) -> float:
    """Averaged over the classes that have a curve: those that some rows hold, and others do not."""
    from sklearn.metrics import roc_auc_score

    truth = y == 1 if y.ndim > 1 else y[:, None] == labels
    has_curve = truth.any(axis=0) & ~truth.all(axis=0)
    if not has_curve.any():
        return math.nan
    return roc_auc_score(truth[:, has_curve], probabilities[:, has_curve], average=average, sample_weight=sample_weight)
