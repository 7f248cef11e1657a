"""Every loss with an estimator and a target that suit it."""

from typing import Any, NamedTuple

import numpy as np
from support import mixed_table

from stagewise import GBMClassifier, GBMRanker, GBMRegressor, GBMSurvival
from stagewise.losses import AFT, Cox, Expectile, Quantile

X, SIGNAL = mixed_table(600)
_rng = np.random.default_rng(1)
X = X.assign(query=_rng.integers(30, size=len(X)), years=_rng.uniform(0.5, 2, len(X)))
MEAN = np.exp((SIGNAL - SIGNAL.mean()) / 3)
COUNTS, AMOUNTS = _rng.poisson(MEAN * X["years"]), _rng.gamma(4, MEAN)
TIMES = np.rec.fromarrays([_rng.random(len(X)) < 0.7, np.ceil(10 * AMOUNTS) / 10], names="event,time")
SEVERAL = np.column_stack([SIGNAL, X["smooth"], X["count"], -SIGNAL, AMOUNTS, SIGNAL**2])
GRADES = np.digitize(SIGNAL, np.quantile(SIGNAL, [0.6, 0.8, 0.9]))


class Job(NamedTuple):
    estimator: Any
    loss: Any
    y: np.ndarray

    def make(self, **parameters):
        roles = {"group_column": "query"} if self.estimator is GBMRanker else {}
        return self.estimator(**{"loss": self.loss, "n_estimators": 12} | roles | parameters)

    def fit(self, sample_weight=None, **parameters):
        return self.make(**parameters).fit(X, self.y, sample_weight)


JOBS = {
    **{name: Job(GBMRegressor, name, SIGNAL) for name in ["absolute_error", "huber", "student_t", "normal"]},
    "quantile": Job(GBMRegressor, Quantile(0.8), SIGNAL),
    "quantiles": Job(GBMRegressor, Quantile([0.4, 0.5, 0.6]), SIGNAL),
    "expectile": Job(GBMRegressor, Expectile(0.8), SIGNAL),
    **{name: Job(GBMRegressor, name, COUNTS) for name in ["poisson", "tweedie", "negative_binomial"]},
    "gamma": Job(GBMRegressor, "gamma", AMOUNTS),
    "shares": Job(GBMRegressor, "log_loss", MEAN / (1 + MEAN)),
    "targets": Job(GBMRegressor, "squared_error", SEVERAL),
    "medians": Job(GBMRegressor, "absolute_error", SEVERAL[:, :2]),
    "counts": Job(GBMRegressor, "poisson", np.column_stack([COUNTS, GRADES])),
    **{name: Job(GBMClassifier, name, SIGNAL > 1) for name in ["exponential", "huberized_hinge", "focal"]},
    "labels": Job(GBMClassifier, "log_loss", (np.median(SEVERAL, axis=0) < SEVERAL).astype(int)),
    **{name: Job(GBMRanker, name, GRADES) for name in ["ndcg", "map", "mrr", "pairwise"]},
    "cox": Job(GBMSurvival, Cox(), TIMES),
    "aft": Job(GBMSurvival, "aft", TIMES),
    "weibull": Job(GBMSurvival, AFT("extreme"), TIMES),
}


def outputs(model, rows=X):
    return getattr(model, "predict_proba", model.predict)(rows)
