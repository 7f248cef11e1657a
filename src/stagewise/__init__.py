"""Stagewise: fast gradient boosting for real tables."""

from stagewise import losses
from stagewise.estimators.classifier import GBMClassifier
from stagewise.estimators.regressor import GBMRegressor

__all__ = ["GBMClassifier", "GBMRegressor", "losses"]
__version__ = "0.1.0"
