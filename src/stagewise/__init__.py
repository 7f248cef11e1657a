"""Stagewise: fast gradient boosting for real tables."""

from stagewise import callbacks, losses
from stagewise.callbacks import StopAtTarget
from stagewise.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from stagewise.estimators.classifier import GBMClassifier
from stagewise.estimators.deepboost import DeepBoostClassifier
from stagewise.estimators.forests import ForestClassifier, ForestRegressor
from stagewise.estimators.regressor import GBMRegressor
from stagewise.estimators.saving import load
from stagewise.model.file.envelope import ModelFileError

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "DeepBoostClassifier",
    "ForestClassifier",
    "ForestRegressor",
    "GBMClassifier",
    "GBMRegressor",
    "ModelFileError",
    "StopAtTarget",
    "callbacks",
    "load",
    "losses",
]
__version__ = "0.1.0"
