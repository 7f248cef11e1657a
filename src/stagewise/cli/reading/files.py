"""From arguments to files that can be read twice: patterns, standard input, compression and encodings."""

import bz2
import codecs
import glob
import gzip
import lzma
import os
import re
import shutil
import sys
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

from stagewise.cli.problems import DataProblem, UsageProblem, listed, say
from stagewise.cli.reading.names import suggest
from stagewise.cli.reading.source import Desk

STANDARD_INPUT = "-"
MODEL_START = b"\x89SGW"
_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_CHUNK = 1 << 20
_PACKED: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_NARROW, _WIDE = ["utf_8", "cp1252"], ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]


def expand(arguments: Sequence[str]) -> list[str]:
    """A name that exists is taken as it is, and any other as a pattern. A folder stands for its Parquet files."""
    if arguments.count(STANDARD_INPUT) > 1:
        raise UsageProblem("Standard input can be read only once.")
    paths = []
    for argument in arguments:
        if argument != STANDARD_INPUT and os.path.isdir(argument):
            paths += _parquet_files(argument) or [argument]
        elif argument == STANDARD_INPUT or os.path.exists(argument):
            paths.append(argument)
        elif found := sorted(filter(os.path.isfile, glob.glob(os.path.expanduser(argument), recursive=True))):
            paths += found
        else:
            raise DataProblem(describe_absence(argument))
    return paths


def _parquet_files(folder: str) -> list[str]:
    """Writers start the names of their drafts and logs with an underscore or a dot."""
    found = [
        name
        for name in sorted(glob.glob("**", root_dir=folder, recursive=True))
        if name.lower().endswith(_PARQUET_SUFFIXES) and os.path.isfile(os.path.join(folder, name))
    ]
    if os.path.isdir(os.path.join(folder, "_delta_log")):
        raise DataProblem(f"{folder} is a Delta table, whose files may hold deleted rows. Export it as Parquet.")
    found = [name for name in found if not any(part.startswith("_") for part in Path(name).parts)]
    if keys := {part.partition("=")[0] for name in found for part in Path(name).parts[:-1] if "=" in part}:
        say(f"Note: {folder}: the values of {listed(sorted(keys))} in its folders' names are not read as columns.")
    return [os.path.join(folder, name) for name in found]


def describe_absence(path: str) -> str:
    folder, name = os.path.split(path)
    try:
        hint = suggest(name, os.listdir(folder or "."), "")
    except (OSError, ValueError):
        hint = ""
    return f"There is no file {path!r}." + (f" {hint}" if hint.endswith("?") else "")


def as_plain_file(path: str, name: str, desk: Desk) -> Path:
    """A pipe or a compressed file is copied to the scratch folder, which costs disk and no memory."""
    if path == STANDARD_INPUT:
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageProblem("Nothing is piped to standard input. Name a file.")
        plain = _copy(sys.stdin.buffer, desk)
    elif os.path.isdir(path):
        pattern = os.path.join(path, "*.csv")
        raise DataProblem(f"{name} is a folder without .parquet files. Name a file, or a pattern such as '{pattern}'.")
    elif os.path.isfile(path):
        plain = Path(path)
    else:
        with open(path, "rb") as pipe:
            plain = _copy(pipe, desk)
    start = first_bytes(plain)
    for magic, unpack in _PACKED.items():
        if re.match(magic, start):
            try:
                with unpack(plain) as file:
                    return _copy(file, desk)
            except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
                raise DataProblem(f"{name} cannot be unpacked: {error}.") from None
    return plain


def first_bytes(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(4096)


def _copy(file: IO[bytes], desk: Desk) -> Path:
    with open(path := desk.new_path(), "wb") as copy:
        shutil.copyfileobj(file, copy, _CHUNK)
    return path


def as_utf8(path: Path, name: str, desk: Desk) -> Path:
    """The file itself if it is UTF-8, or else a copy that is."""
    encoding = desk.choices.encoding
    if encoding in (None, "utf-8", "utf-8-sig"):
        if (foreign := _first_foreign_chunk(path)) is None:
            return path
        encoding = encoding or _detect(foreign, name, desk)
    try:
        with (
            open(path, encoding=encoding) as text,
            open(copy := desk.new_path(), "w", encoding="utf-8", newline="") as decoded,
        ):
            shutil.copyfileobj(text, decoded, _CHUNK)
    except UnicodeError:
        with open(path, encoding=encoding, errors="replace") as text:
            line = next((number for number, each in enumerate(text, 1) if "\ufffd" in each), 1)
        raise DataProblem(f"{name}, line {line}: this is not {encoding} text. Give the right --encoding.") from None
    return copy


def without_mark(path: Path, desk: Desk) -> Path:
    with open(path, "rb") as file:
        file.seek(len(codecs.BOM_UTF8))
        return _copy(file, desk)


def _is_wide(start: bytes) -> bool:
    return start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) or start[:64].count(0) * 4 > len(start[:64])


def _first_foreign_chunk(path: Path) -> bytes | None:
    """The first stretch that DuckDB could not read as UTF-8."""
    if _is_wide(start := first_bytes(path)):
        return start
    decoder = codecs.getincrementaldecoder("utf-8")()
    with open(path, "rb") as file:
        try:
            while chunk := file.read(_CHUNK):
                if not chunk.isascii() or decoder.getstate()[0]:
                    decoder.decode(chunk)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            return error.object[max(error.start - 2048, 0) : error.start + 2048]
    return None


def _detect(sample: bytes, name: str, desk: Desk) -> str:
    from charset_normalizer import from_bytes

    candidates = _WIDE if _is_wide(sample) else _NARROW
    # A table is not prose, so no amount of disorder counts against an encoding.
    best = from_bytes(sample, cp_isolation=candidates, threshold=100.0, preemptive_behaviour=False).best()
    if best is None or (candidates is _NARROW and 0 in sample):
        raise DataProblem(
            f"{name} is not a table that can be read. The formats are CSV, TSV, Parquet, JSON Lines and xlsx. "
            "If it is text, but not in UTF-8, UTF-16 or Windows-1252, give its --encoding."
        )
    if best.encoding == "cp1252":
        desk.note(f"{name} is not UTF-8, so it is read as Windows-1252. If its letters look wrong, give --encoding.")
    return best.encoding
