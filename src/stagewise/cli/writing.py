"""Writing rows a batch at a time, so that a file is whole or not there, and never replaces an input."""

import gzip
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from stagewise.cli import lines
from stagewise.cli.problems import OutputProblem, UsageProblem
from stagewise.runtime.files import replacing

STANDARD = "-"
_FORMATS = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}
_UNWRITTEN = (".xlsx", ".xls", ".ods", ".json", ".zip", ".bz2", ".xz")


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
        if os.path.isdir(path) or path.endswith((os.sep, "/")):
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
    else:  # renaming would destroy a device
        with open(path, "wb") if _is_device(path) else replacing(path) as file:
            yield file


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
            file.write(lines.as_delimited([pa.array([name]) for name in first.column_names], delimiter))
        for table in filter(len, chain([first], rest)):
            if destination.format == "parquet":
                parquet.write_table(table.cast(first.schema))
            elif destination.format == "jsonl":
                file.write(lines.as_json(table))
            else:
                file.write(lines.as_delimited([column.combine_chunks() for column in table.columns], delimiter))
            n_rows += len(table)
    return n_rows
