"""Losses: public objects that give a value, a gradient and a curvature for every row."""

from stagewise.losses.base import Loss
from stagewise.losses.differences import check_derivatives
from stagewise.losses.log_loss import LogLoss, MultinomialLogLoss
from stagewise.losses.squared_error import SquaredError

__all__ = ["LogLoss", "Loss", "MultinomialLogLoss", "SquaredError", "check_derivatives"]
