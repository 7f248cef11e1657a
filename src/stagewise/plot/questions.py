"""A tree's splits in words: the user's own names, labels and dates."""

import numpy as np

from stagewise.data.cells import DATETIME, DURATION, TIME
from stagewise.data.derived import CalendarPart
from stagewise.explain.cells import as_shown, as_text
from stagewise.model.model import Model
from stagewise.plot.canvas import amount, brief
from stagewise.plot.scales import as_duration, column_name
from stagewise.trees.tree import Tree

_SHOWN_LABELS = 3
_CALENDAR_NAMES = {
    "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
    "month": ("", "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
}
AT_MOST = "≤\N{NO-BREAK SPACE}"


def question(model: Model, tree: Tree, index: int) -> str:
    """Rows for which it holds go left. Gaps, and labels that have no code, go where `zero_left` says."""
    split, schema = tree.splits[index], model.schema
    feature, cut = int(split["feature"]), int(split["cut"])
    derived = model.derived[feature - len(schema)] if feature >= len(schema) else None
    name = brief(derived.describe(schema), 64) if derived else column_name(schema, feature)
    table = model.bins[feature].table
    if split["n_levels"]:
        first = int(tree.splits["n_levels"][:index].sum())
        levels = np.flatnonzero(np.isin(table, tree.levels[first : first + split["n_levels"]]))
        return f"{name} is {_either([brief(label, 20) for label in as_shown(schema[feature], levels)])}"
    if not 0 < cut <= len(table):
        return f"{name} is {'present' if cut else 'missing'}"
    edge = float(table[cut - 1])
    if isinstance(derived, CalendarPart) and derived.part in _CALENDAR_NAMES:
        names = _CALENDAR_NAMES[derived.part]
        first_name, last_name = names[derived.part == "month"], names[int(edge)]
        return f"{name} is {first_name}" + f" to {last_name}" * (last_name != first_name)
    return f"{name} {AT_MOST}{_threshold(model, None if derived else feature, table, cut - 1)}"


def _either(labels: list[str]) -> str:
    if len(labels) > _SHOWN_LABELS + 1:
        labels = [*labels[:_SHOWN_LABELS], f"{len(labels) - _SHOWN_LABELS} others"]
    return " or ".join(filter(None, (", ".join(labels[:-1]), labels[-1]))) or '""'


def _threshold(model: Model, position: int | None, edges: np.ndarray, at: int) -> str:
    """With no more digits than it takes to tell this edge well from its neighbours."""
    edge, kind = float(edges[at]), None if position is None else model.schema[position].kind
    if not np.isfinite(edge):
        return amount(edge)
    room = float(np.diff(edges[max(at - 1, 0) : at + 2]).min(initial=np.inf))
    if kind == DURATION:
        return as_duration(edge)
    if position is not None and kind in (DATETIME, TIME):
        step = next((step for step in (86_400.0, 60.0, 1.0)[kind == TIME :] if step <= room < np.inf), 1.0)
        rounded = edge if room < 1 else edge // step * step
        return as_shown(model.schema[position], np.array([rounded]))[0].replace("T", " ")
    texts = (as_text(edge, n_digits) for n_digits in range(3, 18))
    slack = room / 20 if room < np.inf else abs(edge) * 1e-6
    return next((text for text in texts if abs(float(text) - edge) <= slack), repr(edge))
