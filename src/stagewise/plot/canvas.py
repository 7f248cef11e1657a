"""Axes, colours and text, as the user's style has them."""

import re
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LinearSegmentedColormap, to_hex, to_rgb, to_rgba
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import PercentFormatter

from stagewise.runtime.hashing import HASH_RANGE, mix

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # or a name such as $x$ would be typeset
MOST_DOTS = 2000
_MARKERS = "o^sDvPX"
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def one_axes(ax: Axes | None, n_lines: int = 0, n_letters: int = 0) -> Axes:
    """A new figure is tall enough for `n_lines` of text, and wide enough for `n_letters`."""
    if ax is None:
        width, height = matplotlib.rcParams["figure.figsize"]
        width = max(width, n_letters * font_size() / 120)
        return _new_axes(1, (width, 1.3 + n_lines * font_size() / 36 if n_lines else height))[0]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one Matplotlib Axes, not a {type(ax).__name__}.")
    return ax


def several_axes(axes: Any, count: int) -> np.ndarray:
    if axes is None:
        width, height = matplotlib.rcParams["figure.figsize"]
        return _new_axes(count, (0.7 * width * count, 0.85 * height))
    given = np.ravel(np.array(axes, object))
    if len(given) != count or not all(isinstance(each, Axes) for each in given):
        raise ValueError(f"This picture has {count} panels, so it needs {count} Matplotlib Axes, or None.")
    return given


def _new_axes(count: int, size: tuple[float, float]) -> np.ndarray:
    from matplotlib import pyplot  # it picks a backend, which a caller with axes of their own may not want

    return pyplot.subplots(1, count, figsize=size, layout="constrained", squeeze=False)[1][0]


def font_size(size: str = "medium") -> float:
    return FontProperties(size=size).get_size_in_points()


def ink() -> Any:
    return matplotlib.rcParams["text.color"]


def colour(index: int) -> str:
    """One of the style's own, looked up now: a line would look up "C1" when it is drawn, perhaps in another style."""
    return to_hex(f"C{index}")


def paper(ax: Axes) -> Any:
    """The colour behind the data. If all is transparent, the opposite of the text's."""
    colours = (ax.get_facecolor(), to_rgba(ax.figure.get_facecolor()))
    return next((each for each in colours if to_rgba(each)[3]), tuple(1.0 - np.array(to_rgb(ink()))))


def tint(ax: Axes, pure: Any, strength: Any) -> np.ndarray:
    """Opaque mixes of a colour with the background, light enough to write on up to a strength of about a half."""
    behind = np.array(to_rgb(paper(ax)))
    return behind + np.multiply.outer(strength, np.array(to_rgb(pure)) - behind)


def two_sided(ax: Axes, strength: float = 1.0, middle: float = 0.0) -> Colormap:
    """From the style's first colour through the background, or a grey, to its second."""
    colours = [tint(ax, "C0", strength), tint(ax, ink(), middle), tint(ax, "C1", strength)]
    return LinearSegmentedColormap.from_list("two-sided", colours)


def marker(index: int) -> Any:
    return _MARKERS[index % len(_MARKERS)]


def dots(n_rows: int) -> dict[str, Any]:
    """The more there are, the smaller and fainter."""
    crowding = float(np.clip(np.log10(max(n_rows, 1) / 100), 0.0, 1.3))
    return {"s": 22 - 12 * crowding, "alpha": 0.85 - 0.3 * crowding, "linewidths": 0, "rasterized": n_rows > 500}


def some_rows(n_rows: int, most: int = MOST_DOTS) -> np.ndarray:
    """Ascending, and the same on every call."""
    rows = np.arange(n_rows)
    return rows if n_rows <= most else np.sort(np.argpartition(mix(0, rows), most)[:most])


def jitter(n_rows: int) -> np.ndarray:
    """From -0.5 to 0.5."""
    return mix(1, np.arange(n_rows)) / HASH_RANGE - 0.5


def brief(text: Any, most: int = 32) -> str:
    """On one line. A long text loses its middle, since names often differ only at the end."""
    text = _UNPRINTABLE.sub(" ", str(text))
    return text if len(text) <= most else f"{text[: most - most // 3 - 1]}…{text[-(most // 3) :]}"


def class_name(label: Any, most: int = 24) -> str:
    """For a phrase such as "probability of ...", in which a bare number would read as a value."""
    return brief(label, most) if isinstance(label, str) else f"class {brief(label, most)}"


def amount(value: float, signed: bool = False) -> str:
    """Three digits, or all those before the point."""
    sign = "+" * signed
    text = f"{value:{sign},.0f}" if 100 <= abs(value) < 1e12 else f"{value + 0.0:{sign}.3g}"
    return text.replace("-", "\N{MINUS SIGN}")


def rows_text(n_shown: int, n_rows: int) -> str:
    return "rows" if n_shown == n_rows else f"{n_shown:,} of {n_rows:,} rows"


def describe(ax: Axes, title: str | None = None, x: str | None = None, y: str | None = None) -> Axes:
    for text, write in ((title, ax.set_title), (x, ax.set_xlabel), (y, ax.set_ylabel)):
        if text is not None:
            write(text, **LITERAL)
    return ax


def name_ticks(axis: Any, names: Sequence[Any], most: int = 32) -> None:
    """A tick at 0, 1, 2 and so on."""
    texts = [brief(name, most) for name in names]
    is_crowded = axis.axis_name == "x" and len(texts) * (max(map(len, texts)) + 1) > 36
    slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axis.set_ticks(range(len(texts)), texts, **LITERAL, **slant)
    axis.set_ticks([], minor=True)


def percent_ticks(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_formatter(PercentFormatter(1.0))


def legend(ax: Axes, entries: Sequence[tuple[Any, Any]], **options: Any) -> None:
    """Entries are artists with their texts, which are set afterwards: Matplotlib hides one that starts with _."""
    handles, options = [handle for handle, _ in entries], {"fontsize": "small", "loc": "best"} | options
    made = ax.legend(handles, ["-"] * len(entries), **options)
    for text, (_, content) in zip(made.get_texts(), entries, strict=True):
        text.set(text=brief(content, 48), **LITERAL)
    made.get_title().set(**LITERAL)


def colour_bar(ax: Axes, colours: Any, label: str) -> Any:
    """It belongs to the axes, so it goes when they are cleared and takes no room from their neighbours."""
    bar = ax.figure.colorbar(colours, cax=ax.inset_axes((1.03, 0.0, 0.035, 1.0)))
    bar.set_label(label, **LITERAL)
    return bar


def guide() -> dict[str, Any]:
    """The look of a line of reference."""
    return {"color": ink(), "alpha": 0.5, "linewidth": 0.9, "linestyle": "--", "zorder": 1.5}
