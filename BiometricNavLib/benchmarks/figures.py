"""One measured figure, beside the thesis's method or a peer, and the page that holds them."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    ours: float
    thesis: float | None
    """The thesis's method on the same input in the same run; None where it has no counterpart."""
    unit: str
    target: str = ""
    met: bool | None = None
    peer: str = ""
    """Whose figure `thesis` is, where it is another's or a published one."""


def as_markdown(figures: list[Figure]) -> str:
    """Columns that no figure fills are left out."""
    rows = [("Figure", "BiometricNav", "Thesis or peer", "Target", "Met")]
    for figure in figures:
        other = _number(figure.thesis, figure.unit) + (f" ({figure.peer})" if figure.peer else "")
        met = "" if figure.met is None else "yes" if figure.met else "NO"
        rows.append((figure.name, _number(figure.ours, figure.unit), other, figure.target, met))
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in zip(*columns, strict=True)]
    return "\n".join([lines[0], "|" + "|".join("-" * (width + 2) for width in widths) + "|", *lines[1:]])


def with_section(page: str, part: str, method: str, figures: list[Figure]) -> str:
    """The page with the part's section written anew, or added at its end."""
    section = f"## `{part}`\n\n{method.strip()}\n\n{as_markdown(figures)}\n\n"
    page, found = re.subn(rf"(?ms)^## `{re.escape(part)}`\n.*?(?=^## |\Z)", lambda _: section, page)
    return (page if found else f"{page.rstrip()}\n\n{section}").strip() + "\n"


def _number(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    digits = f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.6g}" if 0.99 < value < 1 else f"{value:.3g}"
    return f"{digits}{unit}" if unit == "%" else f"{digits} {unit}".strip()
