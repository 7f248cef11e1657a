"""Losses: public objects that give a value, a gradient and a curvature for every row."""

from stagewise.losses.aft import AFT
from stagewise.losses.base import Loss
from stagewise.losses.cox import Cox
from stagewise.losses.differences import check_derivatives
from stagewise.losses.distributions import NegativeBinomial, Normal
from stagewise.losses.log_loss import LogLoss, MultinomialLogLoss
from stagewise.losses.margins import Exponential, Focal, HuberizedHinge
from stagewise.losses.multi_output import MultiOutput
from stagewise.losses.quantile import AbsoluteError, Quantile
from stagewise.losses.ranking import MAP, MRR, NDCG, Pairwise
from stagewise.losses.robust import Expectile, Huber, StudentT
from stagewise.losses.squared_error import SquaredError
from stagewise.losses.tweedie import Gamma, Poisson, Tweedie

__all__ = [
    "AFT",
    "MAP",
    "MRR",
    "NDCG",
    "AbsoluteError",
    "Cox",
    "Expectile",
    "Exponential",
    "Focal",
    "Gamma",
    "Huber",
    "HuberizedHinge",
    "LogLoss",
    "Loss",
    "MultiOutput",
    "MultinomialLogLoss",
    "NegativeBinomial",
    "Normal",
    "Pairwise",
    "Poisson",
    "Quantile",
    "SquaredError",
    "StudentT",
    "Tweedie",
    "check_derivatives",
]
