"""The look that all pictures share."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

BLUE, ORANGE, RED, GREY = "#1f6fb2", "#e08a1e", "#c8372d", "#7b8794"
_MOST_POINTS = 20_000


def panels(n_rows: int, n_columns: int, height: float, **options: Any) -> tuple[Figure, np.ndarray]:
    """A figure of the page's width, and its axes in a flat array."""
    figure = Figure(figsize=(11, height), layout="constrained")
    axes = figure.subplots(n_rows, n_columns, squeeze=False, **options).ravel()
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def thinned(n_points: int) -> slice:
    """Every so many points, as many as a picture can show."""
    return slice(None, None, n_points // _MOST_POINTS + 1)
