"""Templates, in which all text is escaped, and numbers for a reader."""

import re
from functools import cache
from typing import Any

import jinja2

from stagewise.explain.outcome import counted

_UNWRITABLE = re.compile("[\x00-\x08\x0b\x0e-\x1f\ud800-\udfff]")


def number(value: float) -> str:
    """Three digits, or all those before the point."""
    if 100 <= abs(value) < 1e12:
        text = f"{value:,.0f}"
    else:  # what is not perfect must not be rounded to look it
        text = f"{value:#.3g}" if value else "0"
        text = "0.999" if value < 1 and text == "1.00" else text
    return text.rstrip(".").replace("-", "\N{MINUS SIGN}")


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.{int(0 < share < 1)}%}"


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("stagewise.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"number": number, "percent": percent, "counted": counted}
    return templates


def render(template: str, **values: Any) -> str:
    return _UNWRITABLE.sub("\N{REPLACEMENT CHARACTER}", _templates().get_template(template).render(values))
