"""Rows as lines of CSV, TSV or JSON."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = r"^(\s*[=@]|\s*[-+].|[\t\r])"
_SIGNED_NUMBER = r"^\s*[-+][$€£]?[0-9.,][0-9.,' \x{a0}\x{202f}]*([eE][-+]?[0-9]+)?\s*[%$€£]?\s*$"


def as_json(table: pa.Table) -> bytes:
    # Python's own times cannot hold nanoseconds.
    cells = [each.cast(pa.string()) if pa.types.is_temporal(each.type) else each for each in table.columns]
    return "".join(map(_as_record, pa.table(cells, table.column_names).to_pylist())).encode()


def _as_record(row: dict[str, Any]) -> str:
    finite = {name: None if isinstance(each, float) and not math.isfinite(each) else each for name, each in row.items()}
    return json.dumps(finite, ensure_ascii=False, default=str) + "\n"


def as_delimited(columns: Sequence[Any], delimiter: str) -> Any:
    """Arrow's own writer puts all text in quotes, and lets formulas through."""
    fields = [_as_fields(column).fill_null("") for column in columns]
    fields[-1] = pc.binary_join_element_wise(fields[-1], "\n", "")
    lines = pc.binary_join_element_wise(*fields, delimiter)
    _, offsets, text = lines.buffers()
    return memoryview(text)[: np.frombuffer(offsets, np.int32)[len(lines)]]


def _as_fields(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        return _as_fields(column.dictionary).take(column.indices)
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column.cast(pa.string())
    try:
        texts = column.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        texts = pa.array([None if each is None else str(each) for each in column.to_pylist()], pa.string())
    is_formula = pc.match_substring_regex(texts, _FORMULA)
    if pc.any(is_formula).as_py():  # a spreadsheet shows text after an apostrophe, and never runs it
        is_formula = pc.and_not(is_formula, pc.match_substring_regex(texts, _SIGNED_NUMBER))
        texts = pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
    # A spreadsheet may split at any of these, whatever the delimiter is meant to be.
    needs_quotes = pc.match_substring_regex(texts, r'[",;\t\r\n]')
    if pc.any(needs_quotes).as_py():
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
        texts = pc.if_else(needs_quotes, quoted, texts)
    return texts
