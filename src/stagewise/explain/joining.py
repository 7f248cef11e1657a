"""The explanation of a table, from those of its parts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stagewise.explain.explanation import Explanation


def join_explanations(parts: Sequence[Explanation]) -> Explanation:
    by_row = [name for name in ("_values", "_pairs", "_cells") if getattr(parts[0], name) is not None]
    return replace(parts[0], **{name: np.concatenate([getattr(each, name) for each in parts]) for name in by_row})  # type: ignore[arg-type]
