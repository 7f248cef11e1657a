"""Choosing the format, and what neither format can hold."""

import os
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from stagewise.export.lightgbm_text import to_lightgbm_text
from stagewise.model.model import Model
from stagewise.runtime.files import write_atomically

_WRITTEN_FIELDS = {"schema", "bins", "loss", "init", "rounds", "derived", "drops", "blend", "calibration"}
_WRITTEN_ROLES = {"offset", "exposure", "group", "time"}


def export_model(model: Model, path: str | os.PathLike[str], classes: np.ndarray | None = None) -> None:
    """Write the format that the suffix names. `classes` are a classifier's labels."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".onnx", ".txt"):
        raise ValueError(
            f"export chooses the format by suffix, and {os.fspath(path)!r} ends in neither .onnx nor .txt (LightGBM). "
            "For Stagewise's own file, call save."
        )
    _refuse_unwritten_parts(model)
    if suffix == ".txt":
        write_atomically(path, to_lightgbm_text(model))
        return
    if find_spec("onnx") is None:
        raise ImportError('Export to ONNX needs the onnx extra. In a clone, run: pip install ".[onnx]"')
    from stagewise.export.onnx_model import to_onnx

    write_atomically(path, to_onnx(model, classes))


def _refuse_unwritten_parts(model: Model) -> None:
    """A part that the writers do not know may change predictions, so it is never just left out."""
    if model.learners:
        raise ValueError(
            "A base_learner is Python code, which cannot be exported. Fit with base_learner=None, for trees."
        )
    if model.init_estimator:
        raise ValueError(
            'An estimator as init is Python code, which cannot be exported. Fit with init="auto", or put its raw '
            "scores in a column, name that as offset_column, and export to .onnx."
        )
    if model.linear_leaves:
        raise ValueError('No export can hold linear leaves. Fit with leaf="constant", or use save instead.')
    unknown = [f"{role}_column" for role, _ in model.schema.roles if role not in _WRITTEN_ROLES]
    unknown += [
        field.name
        for field in fields(model)
        if field.name not in _WRITTEN_FIELDS and getattr(model, field.name) is not field.default
    ]
    if unknown:
        raise ValueError(f"This model has {' and '.join(unknown)}, which no export can hold. Use save instead.")
