"""Writing rows a batch at a time, so that a file is whole or not there, and never replaces an input."""

import gzip
import json
import math
import os
import shutil
import stat
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.cli.problems import OutputProblem, UsageProblem

STANDARD = "-"
_FORMATS = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}
_UNWRITTEN = (".xlsx", ".xls", ".ods", ".json", ".zip", ".bz2", ".xz")
_FORMULA = r"^(\s*[=@]|\s*[-+].|[\t\r])"
_SIGNED_NUMBER = r"^\s*[-+][$€£]?[0-9.,][0-9.,' \x{a0}\x{202f}]*([eE][-+]?[0-9]+)?\s*[%$€£]?\s*$"


class Destination(NamedTuple):
    path: str
    format: str

    @classmethod
    def of(cls, path: str, chosen: str | None, as_json: bool) -> "Destination":
        if as_json and chosen not in (None, "jsonl"):
            raise UsageProblem(f"--json and --format {chosen} ask for different things.")
        chosen, suffix = "jsonl" if as_json else chosen, Path(path.lower().removesuffix(".gz")).suffix
        if chosen is None and suffix in _UNWRITTEN:
            raise UsageProblem(f"Rows cannot be written as {suffix}. End the name in .csv, .tsv, .jsonl or .parquet.")
        return cls(path, chosen or _FORMATS.get(suffix, "csv"))


def check_outputs(outputs: Sequence[str | None], inputs: Sequence[str], may_print: bool = False) -> None:
    """Before any work is done. Links and redirections are seen through."""
    paths = [path for path in outputs if path is not None]
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise UsageProblem(f"Two outputs would be written to {paths[0]}. Give each a name of its own.")
    read = [status for path in inputs if (status := _status(path, sys.stdin))]
    for path in paths:
        if not path or (path == STANDARD and not may_print):
            raise UsageProblem("This output needs the name of a file.")
        status = _status(path, sys.stdout)
        if status and stat.S_ISREG(status.st_mode) and any(os.path.samestat(status, each) for each in read):
            name = "Standard output" if path == STANDARD else path
            raise UsageProblem(f"{name} is also an input, which is never overwritten. Choose another name.")
        if path == STANDARD or _is_device(path):
            continue
        folder = os.path.dirname(os.path.realpath(path))
        if os.path.isdir(path) or path.endswith(os.sep):
            raise OutputProblem(f"{path} is a folder. Name a file in it.")
        if not os.path.isdir(folder):
            raise OutputProblem(f"{path} cannot be written: there is no folder {folder}.")
        if not os.access(folder, os.W_OK) or (status and not os.access(path, os.W_OK)):
            raise OutputProblem(f"{path} cannot be written: permission is denied.")


def _status(path: str, standard: Any) -> os.stat_result | None:
    try:
        return os.fstat(standard.fileno()) if path == STANDARD else os.stat(path)
    except (OSError, ValueError, AttributeError):
        return None


def _is_device(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


@contextmanager
def failing_to_write(path: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        name = "Standard output" if path == STANDARD else path
        raise OutputProblem(f"{name} cannot be written: {str(error.strerror or error).rstrip('.')}.") from None


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    if path == STANDARD:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif _is_device(path):  # renaming would destroy it
        with open(path, "wb") as file:
            yield file
    else:
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            with open(draft, "xb") as file:
                with suppress(OSError):
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)


def write_rows(destination: Destination, tables: Iterable[pa.Table]) -> int:
    """There is at least one table, perhaps without rows. Nothing is written before it has been made."""
    rest, n_rows = iter(tables), 0
    first = next(rest)
    with failing_to_write(destination.path), ExitStack() as stack:
        file = stack.enter_context(_opened(destination.path))
        if destination.path.lower().endswith(".gz"):
            file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        delimiter = "\t" if destination.format == "tsv" else ","
        if destination.format == "parquet":
            from pyarrow.parquet import ParquetWriter

            parquet = stack.enter_context(ParquetWriter(file, first.schema))
        elif destination.format != "jsonl":
            file.write(_as_lines([pa.array([name]) for name in first.column_names], delimiter))
        for table in filter(len, chain([first], rest)):
            if destination.format == "parquet":
                parquet.write_table(table.cast(first.schema))
            elif destination.format == "jsonl":
                # Python's own times cannot hold nanoseconds.
                cells = [each.cast(pa.string()) if pa.types.is_temporal(each.type) else each for each in table.columns]
                file.write("".join(map(_as_record, pa.table(cells, table.column_names).to_pylist())).encode())
            else:
                file.write(_as_lines([column.combine_chunks() for column in table.columns], delimiter))
            n_rows += len(table)
    return n_rows


def _as_record(row: dict[str, Any]) -> str:
    finite = {name: None if isinstance(each, float) and not math.isfinite(each) else each for name, each in row.items()}
    return json.dumps(finite, ensure_ascii=False, default=str) + "\n"


def _as_lines(columns: Sequence[Any], delimiter: str) -> Any:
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
