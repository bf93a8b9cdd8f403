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
