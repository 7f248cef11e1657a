"""Stagewise: fast gradient boosting for real tables."""

from stagewise import losses
from stagewise.estimators.classifier import GBMClassifier
from stagewise.estimators.regressor import GBMRegressor
from stagewise.estimators.saving import load
from stagewise.model.file.envelope import ModelFileError

__all__ = ["GBMClassifier", "GBMRegressor", "ModelFileError", "load", "losses"]
__version__ = "0.1.0"
