"""Stagewise: fast gradient boosting for real tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names are imported on first use, so that `stagewise --help` does not wait for scikit-learn and Numba.
# A public name goes in the table, and in the block below it for type checkers.
_HOMES = {
    "AdaBoostClassifier": "estimators.adaboost",
    "AdaBoostRegressor": "estimators.adaboost",
    "Checkpoint": "callbacks",
    "DeepBoostClassifier": "estimators.deepboost",
    "ForestClassifier": "estimators.forests",
    "ForestRegressor": "estimators.forests",
    "GBMClassifier": "estimators.classifier",
    "GBMRanker": "estimators.ranker",
    "GBMRegressor": "estimators.regressor",
    "GBMSurvival": "estimators.survival",
    "ModelFileError": "model.file.envelope",
    "StopAtTarget": "callbacks",
    "load": "estimators.saving",
}
_MODULES = ("callbacks", "losses", "plot")

if TYPE_CHECKING:
    from stagewise import callbacks as callbacks
    from stagewise import losses as losses
    from stagewise import plot as plot
    from stagewise.callbacks import Checkpoint as Checkpoint
    from stagewise.callbacks import StopAtTarget as StopAtTarget
    from stagewise.estimators.adaboost import AdaBoostClassifier as AdaBoostClassifier
    from stagewise.estimators.adaboost import AdaBoostRegressor as AdaBoostRegressor
    from stagewise.estimators.classifier import GBMClassifier as GBMClassifier
    from stagewise.estimators.deepboost import DeepBoostClassifier as DeepBoostClassifier
    from stagewise.estimators.forests import ForestClassifier as ForestClassifier
    from stagewise.estimators.forests import ForestRegressor as ForestRegressor
    from stagewise.estimators.ranker import GBMRanker as GBMRanker
    from stagewise.estimators.regressor import GBMRegressor as GBMRegressor
    from stagewise.estimators.saving import load as load
    from stagewise.estimators.survival import GBMSurvival as GBMSurvival
    from stagewise.model.file.envelope import ModelFileError as ModelFileError
else:  # a type checker that saw these would accept any misspelt name, and lose track of `import *`
    __all__ = [*_HOMES, "callbacks", "losses"]  # without plot, or `import *` would import Matplotlib

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_MODULES})
