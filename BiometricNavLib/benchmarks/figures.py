"""One measured figure, beside the thesis's method and the target."""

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


def as_markdown(figures: list[Figure]) -> str:
    def number(value: float | None, unit: str) -> str:
        return "" if value is None else f"{value:,.0f} {unit}" if abs(value) >= 1000 else f"{value:.3g} {unit}"

    rows = [("Figure", "BiometricNav", "Thesis's method", "Target", "Met")]
    for figure in figures:
        met = "" if figure.met is None else "yes" if figure.met else "NO"
        rows.append(
            (figure.name, number(figure.ours, figure.unit), number(figure.thesis, figure.unit), figure.target, met)
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
    return "\n".join([lines[0], "|" + "|".join("-" * (width + 2) for width in widths) + "|", *lines[1:]])
