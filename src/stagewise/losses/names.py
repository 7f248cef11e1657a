"""The names that the parameter `loss` takes, for each kind of estimator. Model files use them too."""

from stagewise import losses
from stagewise.losses import Loss

REGRESSION: dict[str, type[Loss]] = {
    "squared_error": losses.SquaredError,
    "absolute_error": losses.AbsoluteError,
    "huber": losses.Huber,
    "student_t": losses.StudentT,
    "quantile": losses.Quantile,
    "expectile": losses.Expectile,
    "poisson": losses.Poisson,
    "gamma": losses.Gamma,
    "tweedie": losses.Tweedie,
    "normal": losses.Normal,
    "negative_binomial": losses.NegativeBinomial,
    "log_loss": losses.LogLoss,
}
CLASSIFICATION: dict[str, type[Loss]] = {
    "log_loss": losses.LogLoss,
    "exponential": losses.Exponential,
    "huberized_hinge": losses.HuberizedHinge,
    "focal": losses.Focal,
}
RANKING: dict[str, type[Loss]] = {
    "ndcg": losses.NDCG,
    "map": losses.MAP,
    "mrr": losses.MRR,
    "pairwise": losses.Pairwise,
}
SURVIVAL: dict[str, type[Loss]] = {"cox": losses.Cox, "aft": losses.AFT}
ALL = REGRESSION | CLASSIFICATION | RANKING | SURVIVAL


def named_loss(given: str | Loss, known: dict[str, type[Loss]], owner: str) -> Loss:
    """The first that is `known` stands for "auto"."""
    if isinstance(given, Loss):
        return given
    if given != "auto" and given not in known:
        raise ValueError(f"loss={given!r} is not for {owner}, which takes {', '.join(map(repr, known))}.")
    return known.get(given, next(iter(known.values())))()
