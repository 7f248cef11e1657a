"""A model as the text that LightGBM saves: its header, its trees, and the labels for pandas."""

import json
import re
import warnings

import numpy as np

from stagewise.data.binning import ColumnBins
from stagewise.data.cells import NUMBER, TEXT
from stagewise.data.column import ColumnSchema
from stagewise.data.names import show
from stagewise.data.schema import Schema
from stagewise.data.table import MISSING, UNSEEN
from stagewise.export.lightgbm_trees import write_trees
from stagewise.export.links import translate_link
from stagewise.export.names import as_utf8, distinct_names, free_name
from stagewise.export.nodes import Nodes, Thresholds
from stagewise.model.model import Model

UNSEEN_LABEL = "<unseen>"
_READ_AS_ZERO = float(np.float32(1e-35))  # LightGBM's kZeroThreshold
# Spaces part the names, "=" ends a key, and LightGBM's JSON dump, which shap reads, escapes nothing.
_UNSAFE_IN_NAMES = re.compile(r'[\s"\\\x00-\x1f]|^=|=$')
_INTERVAL = re.compile(r"[(\[].+, .+[)\]]")  # as pandas prints one


def to_lightgbm_text(model: Model) -> bytes:
    schema, n_outputs = model.schema, len(model.init)
    objective = _choose_objective(model)
    nodes = Thresholds([np.empty(0) if each.is_category else each.table for each in model.bins]).link(model.trees)
    _refuse_inexact(model, nodes)
    trees = [f"Tree={number}\n{text}\n\n" for number, text in enumerate(write_trees(model, nodes))]
    _warn_of_respelled_labels(schema)
    with_unseen = _find_unseen_unlike_missing(model, nodes)
    labels = {
        index: _list_labels(column, index in with_unseen) for index, column in enumerate(schema) if column.is_category
    }
    ranges = [
        ":".join(map(str, range(-1, len(labels[index])))) if index in labels else _write_range(model.bins[index])
        for index in range(len(schema))
    ]
    header = [
        "tree",
        "version=v4",
        f"num_class={n_outputs}",
        f"num_tree_per_iteration={n_outputs}",
        "label_index=0",
        f"max_feature_idx={len(schema) - 1}",
        *([f"objective={objective}"] if objective else []),
        f"feature_names={' '.join(_spell_names(schema))}",
        f"feature_infos={' '.join(ranges)}",
        f"tree_sizes={' '.join(str(len(tree)) for tree in trees)}",
    ]
    footer = [
        "end of trees\n",
        "parameters:",
        f"[objective: {objective.partition(' ')[0] or 'custom'}]",  # shap takes the link from here
        f"[num_class: {n_outputs}]",
        "\nend of parameters\n",
        f"pandas_categorical:{json.dumps(list(labels.values()))}\n",
    ]
    return "".join(["\n".join(header), "\n\n", *trees, "\n".join(footer)]).encode()


def _choose_objective(model: Model) -> str:
    """Empty for several raw scores, which LightGBM returns as they are only if it has no objective."""
    objective, n_outputs = translate_link(model.loss).objective, len(model.init)
    if n_outputs > 1 and objective == "regression":
        return ""
    if objective is None or (n_outputs > 1 and "{}" not in objective):
        raise _refusal(f"has no objective that gives the predictions of loss={model.loss!r}", "choose another loss")
    return objective.format(n_outputs)


def _refusal(reason: str, way_out: str) -> ValueError:
    return ValueError(f"LightGBM's format {reason}. Export to .onnx, or {way_out}.")


def _refuse_inexact(model: Model, nodes: Nodes) -> None:
    schema, features = model.schema, nodes.splits["feature"]
    used = np.unique(features).tolist()
    if derived := [model.derived[each - len(schema)].describe(schema) for each in used if each >= len(schema)]:
        raise _refusal(
            f"cannot compute the features that this model derives from its columns ({show(derived)})",
            "fit with an integer n_estimators, which derives none",
        )
    if model.has_offset:
        role = "offset" if "offset" in dict(schema.roles) else "exposure"
        raise _refusal(f"has no place for the {role}_column", "fit without it")
    if schema.refuses_unseen and any(column.is_category for column in schema):
        raise _refusal('cannot refuse an unseen label, as handle_unknown="error" asks', 'set it to "ignore"')
    if tied := [schema[each].name for each in used if schema[each].tie_runs]:
        raise _refusal(
            f"holds float64, which merges values that this model tells apart in {show(tied)}",
            "subtract a constant from such a column, or convert it to float64, before fitting",
        )
    is_tiny = (nodes.thresholds != 0) & (np.abs(nodes.thresholds) <= _READ_AS_ZERO)
    if tiny := [schema[each].name for each in np.unique(features[is_tiny]).tolist()]:
        raise _refusal(
            f"reads any number within 1e-35 of zero as zero, and this model splits such numbers in {show(tiny)}",
            "rescale such a column before fitting",
        )


def _find_unseen_unlike_missing(model: Model, nodes: Nodes) -> list[int]:
    """The columns in which it matters that LightGBM reads a frame's unseen labels as missing."""
    used = np.unique(nodes.splits["feature"][nodes.splits["n_levels"] > 0]).tolist()
    columns = [index for index in used if model.bins[index].table[MISSING] != model.bins[index].table[UNSEEN]]
    if columns:
        warnings.warn(
            "LightGBM reads an unseen label as missing, but this model treats the two differently in "
            f"{show([model.schema[index].name for index in columns])}. "
            f"Replace unseen labels there with {UNSEEN_LABEL!r} before passing them to LightGBM.",
            stacklevel=6,
        )
    return columns


def _warn_of_respelled_labels(schema: Schema) -> None:
    def is_respelled(column: ColumnSchema) -> bool:
        are_intervals = column.labels and all(_INTERVAL.fullmatch(str(label)) for label in column.labels)
        return bool(are_intervals or set(column.label_kinds) - {NUMBER, TEXT})

    if names := [column.name for column in schema if is_respelled(column)]:
        warnings.warn(
            f"The labels of {show(names)} are written as text, and LightGBM reads an interval or a time as missing. "
            "Pass the text that schema_ shows.",
            stacklevel=6,
        )


def _list_labels(column: ColumnSchema, with_unseen: bool) -> list[object]:
    """In the order of LightGBM's codes."""
    # pandas finds True and False among the labels 0 and 1 only if those are Python objects, as a text makes them.
    with_unseen |= set(column.labels) <= {0, 1}
    texts = {label for label in column.labels if isinstance(label, str)}
    return [*column.labels, *[free_name(UNSEEN_LABEL, texts)] * with_unseen]


def _write_range(bins: ColumnBins) -> str:
    """Readers tell a number from a category by these brackets. The model knows its edges, not the data's range."""
    edges = bins.table[np.isfinite(bins.table)].tolist() or [0.0]
    return f"[{edges[0]!r}:{edges[-1]!r}]"


def _spell_names(schema: Schema) -> list[str]:
    spellings = [_UNSAFE_IN_NAMES.sub("_", as_utf8(str(each.name))) if schema.has_names else "" for each in schema]
    return distinct_names(
        [each.name for each in schema], [name or f"Column_{index}" for index, name in enumerate(spellings)]
    )
