"""The graph's inputs: raw columns, read into the numbers and levels that a `Table` would hold."""

import warnings
from typing import Any

import numpy as np

from stagewise.data.cells import DATETIME, DURATION, TIME, Label
from stagewise.data.column import ColumnSchema
from stagewise.data.names import show
from stagewise.data.raw import EXACT_INTEGERS
from stagewise.data.schema import Schema
from stagewise.data.table import FIRST_LABEL, MISSING, UNSEEN
from stagewise.export.names import as_utf8, distinct_names
from stagewise.export.onnx_graph import ROWS, Graph, Value
from stagewise.export.onnx_ties import gap_marker, integer_type, separate_ties

MATRIX = "X"
# ONNX has no null. ONNX Runtime's Python binding calls str on each cell, so gaps may arrive as these.
_PRINTED_GAPS = ("None", "nan", "<NA>")
_ORIGINS = {DATETIME: " since 1970 in UTC", TIME: " since midnight", DURATION: ""}


class Inputs:
    """Every column is an input, used or not. An array of numbers without names is a single one."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._types = schema, list(map(_input_type, schema))
        self._is_matrix = not schema.has_names and set(self._types) == {np.float64}
        self._read: dict[int, Value] = {}
        self.missing_labels: dict[str, str] = {}  # by input
        if self._is_matrix:
            self.graph = Graph([MATRIX])
            self._given = [self.graph.input(MATRIX, np.float64, [ROWS, len(schema)], "NaN is missing.")]
            return
        spellings = [as_utf8(str(each.name)) if schema.has_names else "" for each in schema]
        names = distinct_names(
            [each.name for each in schema], [name or f"x{index}" for index, name in enumerate(spellings)]
        )
        self.graph, self._given = Graph(names), []
        for name, column, dtype in zip(names, schema, self._types, strict=True):
            self._given.append(self.graph.input(name, dtype, [ROWS], _describe(column, dtype)))
            if dtype is object:
                self.missing_labels[name] = _missing_label(column)

    def n_rows(self) -> Value:
        return self._given[0].apply("Shape", end=1)

    def read(self, index: int) -> Value:
        """A column's numbers as float64, or its levels as int64."""
        if index not in self._read:
            raw = self._given[0].columns([index]) if self._is_matrix else self._given[index].apply("Unsqueeze", [1])
            column = self._schema[index]
            reader = self._read_levels if column.is_category else _read_numbers
            self._read[index] = reader(column, raw)
        return self._read[index]

    def _read_levels(self, column: ColumnSchema, raw: Value) -> Value:
        n_levels = len(column.labels) + FIRST_LABEL
        unseen = n_levels if self._schema.refuses_unseen else UNSEEN
        if _input_type(column) is object:
            by_text = _levels_by_text(column)
            keys, found = np.array(list(by_text), object), np.array(list(by_text.values()), np.int64)
            levels = self.graph.apply_ml(
                "LabelEncoder", raw, keys_strings=keys, values_int64s=found, default_int64=unseen
            )
        else:
            keys, found = np.array(column.labels, np.float64), np.arange(FIRST_LABEL, n_levels)
            levels = self.graph.apply_ml(
                "LabelEncoder", raw, keys_tensor=keys, values_int64s=found, default_int64=unseen
            )
            levels = raw.apply("IsNaN").choose(MISSING, levels)
        if not self._schema.refuses_unseen:
            return levels
        return levels.checked(
            np.arange(n_levels), f"Column {column.name!r} holds a label that was not seen in training"
        )

    def read_role(self, role: str) -> Value:
        """The column that has this role, which must be finite. An exposure comes as its logarithm."""
        index = dict(self._schema.roles)[role]
        values, fault = self.read(index), f"{role}_column {self._schema[index].name!r} is missing or infinite"
        if role == "exposure":
            values, fault = values.apply("Log"), f"{fault}, or not above 0"
        return values + values.apply("IsNaN").apply("Or", values.apply("IsInf")).cast(np.int64).checked(
            np.zeros(1), fault
        )


def _read_numbers(column: ColumnSchema, raw: Value) -> Value:
    if not column.tie_runs:
        return raw
    if integer_type(column) is None:
        raise ValueError(
            f"The model tells apart values of column {column.name!r} that neither float64 nor a 64-bit integer can, "
            "and ONNX has no finer type. Convert the column to float64 before fitting."
        )
    return separate_ties(column, raw)


def _input_type(column: ColumnSchema) -> Any:
    if not column.is_category:
        return integer_type(column) or np.float64
    are_floats = all(
        type(each) is float or (type(each) is int and abs(each) < EXACT_INTEGERS) for each in column.labels
    )
    return np.float64 if column.labels and are_floats else object


def _describe(column: ColumnSchema, dtype: Any) -> str:
    if dtype is object:
        return f"A label, matched exactly. {_missing_label(column)!r} is missing."
    unit, gap = ("Seconds", "NaN") if dtype is np.float64 else ("Nanoseconds", gap_marker(dtype))
    meaning = unit + _ORIGINS[column.kind] if column.kind in _ORIGINS else "A label" if column.labels else "A number"
    return f"{meaning}. {gap} is missing."


def _missing_label(column: ColumnSchema) -> str:
    return _free_text("<missing>", set(column.labels)) if "" in column.labels else ""


def _free_text(wanted: str, taken: Any) -> str:
    while wanted in taken:
        wanted += " "
    return wanted


def _levels_by_text(column: ColumnSchema) -> dict[str, int]:
    """Text labels have the first claim on a spelling, then numbers, then gaps."""
    labelled: list[tuple[int, Label]] = list(enumerate(column.labels, FIRST_LABEL))
    levels = {as_utf8(label): level for level, label in labelled if isinstance(label, str)}
    numbers = [(level, label) for level, label in labelled if not isinstance(label, str)]
    if clashes := [label for _, label in numbers if str(label) in levels]:
        warnings.warn(
            f"Column {column.name!r} has the labels {show(clashes)} both as numbers and as text. "
            f"The ONNX model takes such a number with a space after it, as {_free_text(str(clashes[0]), levels)!r}.",
            stacklevel=2,
        )
    for level, label in numbers:
        levels[_free_text(str(label), levels)] = level
    for level, label in numbers:
        if abs(label) < EXACT_INTEGERS:
            levels.setdefault(str(float(label)), level)  # 1 and 1.0 are one label
    return dict.fromkeys((_missing_label(column), *_PRINTED_GAPS), MISSING) | levels
