"""What a model remembers of the files that it was fitted on, to settle what a later file leaves open."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np

_ATTRIBUTE = "command_line"  # a model file keeps any attribute that is plain data
_SAMPLED = 10_000


@dataclass
class Habit:
    """How one column was written."""

    kind: str = ""
    delimiter: str = ""  # of its file
    decimal: str = ""
    order: str = ""
    unit: str = ""
    is_fraction: bool = False  # whether 12% was read as 0.12
    small: float = 0.0  # the sizes between which nearly all its numbers lay, leaving out zeros
    large: float = 0.0
    is_flag: bool = False  # whether it held only 0 and 1
    n_gaps: int = 0

    def measure(self, cells: Any) -> None:
        values = cells.take(np.arange(0, len(cells), len(cells) // _SAMPLED + 1)).drop_null().to_numpy()
        sizes = np.abs(values[np.isfinite(values) & (values != 0)]).astype(np.float64)
        self.is_flag = bool(np.isin(values, (0, 1)).all())
        if len(sizes):
            self.small, self.large = np.quantile(sizes, (0.01, 0.99)).tolist()

    def is_plausible(self, size: float) -> bool:
        return self.small / 2 <= size <= self.large * 2


@dataclass
class Memory:
    target: str = ""
    weight: str = ""
    missing: list[str] = field(default_factory=list)
    not_missing: list[str] = field(default_factory=list)
    habits: dict[Any, Habit] = field(default_factory=dict)
    event: str = ""
    held_out: dict[str, Any] = field(default_factory=dict)  # as `fit --json` gives it

    def attach(self, model: Any) -> None:
        setattr(model, _ATTRIBUTE, asdict(self))

    @classmethod
    def of(cls, model: Any) -> "Memory":
        """An empty one for a model that was fitted in Python."""
        memory = _restore(cls, getattr(model, _ATTRIBUTE, None))
        memory.habits = {name: _restore(Habit, stored) for name, stored in memory.habits.items()}
        memory.missing, memory.not_missing = list(map(str, memory.missing)), list(map(str, memory.not_missing))
        return memory


def _restore(kind: Any, stored: Any) -> Any:
    """From those fields that have the right type, since no prediction depends on the others."""
    usual, stored = kind(), stored if isinstance(stored, dict) else {}
    names = [each.name for each in fields(kind) if type(stored.get(each.name)) is type(getattr(usual, each.name))]
    return kind(**{name: stored[name] for name in names})
