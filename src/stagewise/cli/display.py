"""Results on standard output: tables for people, or JSON for scripts."""

import json
import math
import sys
import textwrap
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from stagewise.cli.problems import printable

_WIDTH_IN_A_FILE, _LONGEST_BAR = 200, 20


def print_json(result: Any) -> None:
    print(json.dumps(_plain(result), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if value is None or isinstance(value, str | int | float) else repr(value)


def print_line(text: str = "") -> None:
    print(printable(text))


def print_entry(title: str, text: str) -> None:
    print(title, textwrap.indent(textwrap.fill(text, 96), "    "), sep="\n")


def print_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[object]], figures: Collection[int] = ()
) -> None:
    """The columns in `figures` are set to the right. No text is taken for markup."""
    from rich.console import Console
    from rich.padding import Padding
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, show_header=any(header), header_style="dim", pad_edge=False)
    for position, name in enumerate(header):
        table.add_column(Text(printable(name)), justify="right" if position in figures else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _WIDTH_IN_A_FILE, highlight=False)
    with console.capture() as captured:
        console.print(Text(f"\n{printable(title)}", "bold"), soft_wrap=True)
        console.print(Padding.indent(table, 2))
    print(*map(str.rstrip, captured.get().splitlines()), sep="\n")


def figure(value: float | None) -> str:
    """Four digits, or all those before the point."""
    if value is None:
        return ""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:#.4g}" if value else "0"


def bar(share: float) -> str:
    return ("█" if (sys.stdout.encoding or "").lower().startswith("utf") else "#") * round(share * _LONGEST_BAR)


def print_scores(title: str, scores: Sequence[dict[str, Any]]) -> None:
    rows = [(each["name"], figure(each["value"]), figure(each["baseline"])) for each in scores]
    print_table(title, ("", "model", "baseline"), rows, (1, 2))
    print_line("  The baseline is the best guess that learns from no column.")


def print_columns(title: str, columns: Sequence[dict[str, Any]]) -> None:
    rows = [
        (each["name"], each["kind"], f"{each['missing']:,}" if each.get("missing") else "", each["detail"])
        for each in columns
    ]
    print_table(title, ("column", "read as", "missing", ""), rows, (2,))


def print_top_columns(top: Sequence[dict[str, Any]]) -> None:
    if top:
        rows = [(each["name"], f"{each['gain']:.1%}", bar(each["gain"] / top[0]["gain"])) for each in top]
        print_table("Top columns, by share of the gain", ("", "", ""), rows, (1,))


def print_held_out(held_out: dict[str, Any]) -> None:
    if held_out["scores"]:
        print_scores(f"Held-out scores, on {held_out['origin']}", held_out["scores"])
    else:
        print_line()
        print_line(f"There are no held-out scores: {held_out['origin']}.")
