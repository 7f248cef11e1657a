"""What an export needs of an estimator: its model, and its classes if it has any."""

import os
from typing import Any

from sklearn.base import is_classifier

from stagewise.export.formats import export_model


def export(estimator: Any, path: str | os.PathLike[str]) -> None:
    export_model(estimator._fitted(), path, estimator.classes_ if is_classifier(estimator) else None)
