"""The bytes of a model file: a JSON document, the arrays that it mentions, and a checksum."""

import contextlib
import hashlib
import json
import re
import struct
import sys
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

MAGIC = b"\x89SGW\r\n\x1a\n"  # as in PNG, a transfer in text mode changes it
FORMAT = 1
_PREFIX = struct.Struct("<8sQQ")  # the magic, the format and the document's length
_CHECKSUM_BYTES = 32
_DTYPES = re.compile(r"\|[biu]1|<[iuf][248]|(\|S|<U)[1-9][0-9]{0,7}|<[mM]8\[[A-Za-z]{1,2}\]")


class ModelFileError(ValueError):
    """A model file is damaged, or needs a newer release."""


def require(is_valid: Any, part: str) -> None:
    if not is_valid:
        raise ModelFileError(f"The model file is damaged: {part}.")


def require_known(is_known: bool, addition: str) -> None:
    if not is_known:
        raise ModelFileError(
            f"The model file holds {addition}, which this release of Stagewise does not know. "
            "Upgrade Stagewise; if it is up to date, the file is damaged."
        )


def read_fields(stored: Any, names: Collection[str]) -> list[Any]:
    """The values of exactly these fields. One that we skipped might change the predictions."""
    require(isinstance(stored, dict) and stored.keys() >= set(names), f"one of {list(names)} is missing")
    require_known(len(stored) == len(names), f"the fields {sorted(stored.keys() - names)}")
    return [stored[name] for name in names]


@contextlib.contextmanager
def reporting_damage() -> Iterator[None]:
    """Python's own complaint about a value of the wrong type or shape is one more kind of damage."""
    try:
        yield
    except ModelFileError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ModelFileError(f"The model file is damaged: {str(error)[:200]}") from error


def can_hold(array: np.ndarray) -> bool:
    return array.ndim == 1 and array.dtype.kind != "T" and bool(_DTYPES.fullmatch(array.dtype.newbyteorder("<").str))


def pack(document: Any) -> bytes:
    """`document` is made of JSON's values and of arrays that the file `can_hold`."""
    arrays: list[bytes] = []

    def set_aside(array: np.ndarray) -> dict[str, Any]:
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
        arrays.append(array.tobytes())
        return {"$array": [array.dtype.str, len(array)]}

    text = json.dumps(document, default=set_aside, separators=(",", ":"), allow_nan=False).encode()
    content = b"".join([_PREFIX.pack(MAGIC, FORMAT, len(text)), text, *arrays])
    return content + hashlib.sha256(content).digest()


def unpack(content: bytes) -> Any:
    """Undo `pack`. Each array uses up bytes of its own, so none can be larger than the file."""
    require(content.startswith(MAGIC), "it is cut short, altered or not a Stagewise model file")
    checked, checksum = memoryview(content)[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
    require(len(checked) >= _PREFIX.size and hashlib.sha256(checked).digest() == checksum, "it is cut short or altered")
    _, version, n_text_bytes = _PREFIX.unpack_from(checked)
    require_known(version == FORMAT, f"format {version}, newer than format {FORMAT}")
    require(n_text_bytes <= len(checked) - _PREFIX.size, "its document is longer than the file")
    text, unread = checked[_PREFIX.size :][:n_text_bytes], checked[_PREFIX.size + n_text_bytes :]

    def take_array(stored: dict[str, Any]) -> Any:
        nonlocal unread
        if "$array" not in stored:
            return stored
        [(name, length)] = read_fields(stored, ["$array"])
        require(_DTYPES.fullmatch(name), "an array has an unknown type")
        dtype = np.dtype(name)
        require(type(length) is int and 0 <= length * dtype.itemsize <= len(unread), "an array overruns the file")
        own, unread = unread[: length * dtype.itemsize], unread[length * dtype.itemsize :]
        if dtype.kind in "bU":  # the types in which not every bit pattern is a value
            unit, highest = ("u1", 1) if dtype.kind == "b" else ("<u4", sys.maxunicode)
            require(np.frombuffer(own, unit).max(initial=0) <= highest, "an array has values outside its type")
        return np.frombuffer(own, dtype).astype(dtype.newbyteorder("="))

    with reporting_damage():
        document = json.loads(str(text, "utf-8"), object_hook=take_array)
    require(not unread, "it has bytes that belong to no array")
    return document
