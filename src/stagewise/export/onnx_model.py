"""A model as one ONNX graph, from raw columns to what `predict` and `predict_proba` return."""

import json

import numpy as np
from onnx import checker, helper

from stagewise.export.links import translate_link
from stagewise.export.names import as_utf8
from stagewise.export.onnx_graph import ROWS, Value
from stagewise.export.onnx_inputs import Inputs
from stagewise.export.onnx_trees import make_scores
from stagewise.model.model import Model


def to_onnx(model: Model, classes: np.ndarray | None) -> bytes:
    link, inputs = translate_link(model.loss), Inputs(model.schema)
    graph, n_outputs = inputs.graph, len(model.init)
    scores = make_scores(model, inputs, in_order=link.has_ties)
    notes = {"missing_labels": json.dumps(inputs.missing_labels)}
    for role in [role for role, _ in model.schema.roles if role in ("offset", "exposure")]:
        shares = model.loss.spread(np.ones(1))
        scores += inputs.read_role(role) if shares.all() else inputs.read_role(role) * shares
    for index, column in enumerate(model.schema):
        if model.schema.refuses_unseen and column.is_category:  # so that it is checked even if no tree uses it
            scores += inputs.read(index).cast(np.float64) * 0.0
    if classes is None:
        predictions = link.inverse(scores)
        if link.spread:
            graph.output("prediction", predictions.flat(), np.float64, [ROWS])
            graph.output(link.spread[0], link.spread[1](scores.columns([1])).flat(), np.float64, [ROWS])
        elif n_outputs == 1:
            graph.output("prediction", predictions.flat(), np.float64, [ROWS])
        else:
            graph.output("prediction", predictions, np.float64, [ROWS, n_outputs])
    elif model.loss.n_targets > 1:
        graph.output("label", scores.apply("Greater", link.even_score).cast(np.int64), np.int64, [ROWS, n_outputs])
        graph.output("probabilities", link.inverse(scores), np.float64, [ROWS, n_outputs])
    else:
        assert link.probabilities  # or no classifier would have taken this loss
        labels = _as_tensor(classes)
        graph.output("label", _choose_classes(scores, n_outputs, link.even_score).look_up(labels), labels.dtype, [ROWS])
        graph.output("probabilities", link.probabilities(scores, n_outputs), np.float64, [ROWS, len(labels)])
        notes["classes"] = json.dumps(labels.tolist())
    helper.set_model_props(graph.proto, notes)
    if graph.n_bytes > checker.MAXIMUM_PROTOBUF:
        raise ValueError("An ONNX file holds 2 GB, and this model needs more. Lower n_estimators or max_leaf_nodes.")
    return graph.proto.SerializeToString()


def _choose_classes(scores: Value, n_outputs: int, even_score: float) -> Value:
    if n_outputs == 1:
        return scores.flat().apply("Greater", even_score).cast(np.int64)
    return scores.apply("ArgMax", axis=1, keepdims=0)


def _as_tensor(classes: np.ndarray) -> np.ndarray:
    """Booleans, 64-bit numbers, or else text."""
    kind = classes.dtype.kind
    if kind in "biuf":
        whole = np.uint64 if classes.dtype == np.uint64 else np.int64
        return classes.astype(bool if kind == "b" else np.float64 if kind == "f" else whole)
    texts = [each.decode(errors="surrogateescape") if isinstance(each, bytes) else str(each) for each in classes]
    return np.array(list(map(as_utf8, texts)), object)
