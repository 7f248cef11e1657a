"""Results as text and as dataframes."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from stagewise.explain.cells import as_text

_SHOWN_LINES = 20
_BACKENDS = ("pandas", "polars", "pyarrow")


def name_outputs(given: Sequence[Any] | None, n_outputs: int) -> tuple[str, ...]:
    """No names for a lone output, which has no axis of its own in any result."""
    if n_outputs == 1:
        return ()
    return tuple(f"output {index}" for index in range(n_outputs)) if given is None else tuple(map(str, given))


def as_lines(title: str, columns: Mapping[str, Any], n_digits: int = 4) -> str:
    """The first lines of a table, with numbers to the right and text to the left."""
    padded = []
    for name, cells in columns.items():
        are_figures = isinstance(cells, np.ndarray) and cells.dtype.kind in "fi"
        texts = [name, *(as_text(cell, n_digits) if are_figures else as_text(cell) for cell in cells[:_SHOWN_LINES])]
        justify = str.rjust if are_figures else str.ljust
        padded.append([justify(text, max(map(len, texts))) for text in texts])
    n_left = len(cells) - _SHOWN_LINES
    lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
    return "\n".join([title, *lines, *[f"... and {n_left:,} more"] * (n_left > 0)])


def as_frame(columns: Mapping[str, Any], backend: str) -> Any:
    """A frame of this library. "auto" takes the first of pandas, Polars and PyArrow that is installed."""
    import narwhals

    if backend not in ("auto", *_BACKENDS):
        raise ValueError(f'backend must be "auto", "pandas", "polars" or "pyarrow", not {backend!r}.')
    found: Any = next(filter(find_spec, _BACKENDS), None) if backend == "auto" else backend
    if found is None:
        raise ImportError("to_frame needs pandas, Polars or PyArrow. Install one of them.")
    return narwhals.from_dict(columns, backend=found).to_native()
