"""Every library at matched settings: rate 0.1, 255 bins, 20 rows a leaf, no penalties, no sampling."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

OURS, REFERENCE = "stagewise", "lightgbm"
LIBRARIES = (OURS, REFERENCE, "lightgbm-quantized", "xgboost", "catboost", "scikit-learn")


@dataclass(frozen=True)
class Settings:
    n_leaves: int = 31
    n_rounds: int = 100
    n_threads: int = 2


def build(library: str, settings: Settings, n_classes: int, X: Any) -> tuple[Any, Callable[[Any], Any]]:
    """An estimator, and the least preparation of a table that it needs."""
    role, leaves, rounds = "Classifier" if n_classes else "Regressor", settings.n_leaves, settings.n_rounds
    categories = list(X.select_dtypes(["category", "string", "object"])) if hasattr(X, "select_dtypes") else []
    shared = {"learning_rate": 0.1, "n_estimators": rounds, "n_jobs": settings.n_threads}

    def as_categories(X: Any) -> Any:
        texts = [name for name in categories if X[name].dtype != "category"]
        return X.astype(dict.fromkeys(texts, "category")) if texts else X

    def as_text(X: Any) -> Any:
        filled = {name: X[name].astype(object).fillna("(missing)").astype(str) for name in categories}
        return X.assign(**filled) if filled else X

    def wide_as_codes(X: Any) -> Any:
        X = as_categories(X)
        codes = {name: X[name].cat.codes for name in categories if len(X[name].cat.categories) > 255}
        return X.assign(**codes) if codes else X

    if library == OURS:
        import stagewise

        return getattr(stagewise, f"GBM{role}")(max_leaf_nodes=leaves, verbose=False, **shared), lambda X: X
    if library.startswith("lightgbm"):
        import lightgbm

        options = {"num_leaves": leaves, "use_quantized_grad": library != REFERENCE, "verbose": -1}
        return getattr(lightgbm, f"LGBM{role}")(**options, **shared), as_categories
    if library == "xgboost":  # it has no limit on rows in a leaf; its least hessian of 1 stands in
        import xgboost

        options = {"grow_policy": "lossguide", "max_leaves": leaves, "max_depth": 0, "max_bin": 255, "reg_lambda": 0}
        return getattr(xgboost, f"XGB{role}")(enable_categorical=True, **options, **shared), as_categories
    if library == "catboost":  # its own symmetric trees, which are its fastest, with as many leaves
        import catboost

        options = {"depth": math.ceil(math.log2(leaves)), "border_count": 254, "bootstrap_type": "No"}
        options |= {"boosting_type": "Plain", "leaf_estimation_iterations": 1, "cat_features": categories or None}
        options |= {"verbose": 0, "allow_writing_files": False, "thread_count": shared.pop("n_jobs")}
        return getattr(catboost, f"CatBoost{role}")(**options, **shared), as_text
    from sklearn import ensemble

    options = {"max_iter": rounds, "max_leaf_nodes": leaves, "early_stopping": False}
    return getattr(ensemble, f"HistGradientBoosting{role}")(**options), wide_as_codes
