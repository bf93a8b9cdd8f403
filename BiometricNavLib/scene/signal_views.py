"""The raw signals of setting up and training: the echo, M-mode, the navigator and coverage."""

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import positive_number
from BiometricNavLib.errors import InputError
from BiometricNavLib.scene.charts import ORANGE, Chart, Series
from BiometricNavLib.scene.checks import interval, shaped
from BiometricNavLib.scene.decimation import decimate
from BiometricNavLib.scene.nodes import Nodes
from BiometricNavLib.scene.pictures import Axis, Picture
from BiometricNavLib.scene.views import Views
from BiometricNavLib.signals import DEPTH_MM_PER_S

M_MODE_COLUMNS, NAVIGATOR_COLUMNS, MOST_ROWS = 512, 1024, 4096
_ECHO_BINS = 1024
_M_MODE_RANGE_DB = 32
_YELLOW = (1.0, 0.8, 0.15)


class _History:
    """The newest rows, oldest first, and NaN before the first. It starts again when what they mean changes."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._rows = np.empty((length, 0), np.float32)
        self._meaning: object = None

    def append(self, name: str, rows: np.ndarray, meaning: object) -> np.ndarray:
        if not 0 < rows.shape[1] <= MOST_ROWS:
            raise InputError(f"{name} must each have 1 to {MOST_ROWS:,} values, not {rows.shape[1]:,}.")
        if (meaning, rows.shape[1]) != (self._meaning, self._rows.shape[1]):
            self._meaning, self._rows = meaning, np.full((self._length, rows.shape[1]), np.nan, np.float32)
        rows = rows[-self._length :]
        self._rows = np.concatenate([self._rows[len(rows) :], rows], dtype=np.float32)
        return self._rows


class SignalViews:
    def __init__(self, nodes: Nodes, views: Views) -> None:
        self._echo = Chart(nodes, views, "Echo", "Echo", "Amplitude", legend=True)
        self._coverage = Chart(nodes, views, "Coverage", "Coverage", "Echoes")
        self._m_mode = Picture(nodes, views, "MMode", "M-mode", place=1, aspect=2.4)
        self._navigator = Picture(nodes, views, "Navigator", "Navigator", place=2, aspect=1.6)
        self.restart()

    def restart(self) -> None:
        self._m_mode_history = _History(M_MODE_COLUMNS)
        self._profile_history, self._position_history = _History(NAVIGATOR_COLUMNS), _History(NAVIGATOR_COLUMNS)
        self._echo_limit = 0.0

    def show_echo(self, samples: ArrayLike, sample_rate_hz: float, depth_window_mm: ArrayLike | None = None) -> None:
        """Plot one echo (samples,) against depth from its first sample."""
        echo = shaped("The echo", samples, "samples")
        if len(echo) < 2:
            raise InputError("The echo must have at least 2 samples.")
        window_mm = None if depth_window_mm is None else interval("The depth window", depth_window_mm)
        depths_mm = np.arange(len(echo)) * DEPTH_MM_PER_S / positive_number("The sample rate", sample_rate_hz)
        x, (y,) = decimate(depths_mm, echo[None], depths_mm[-1] / _ECHO_BINS)
        peak = float(np.abs(y[np.isfinite(y)]).max(initial=0)) or 1.0
        if not self._echo_limit / 4 < peak < self._echo_limit:  # an axis that followed each echo would hide a change
            self._echo_limit = 1.3 * peak
        limit = self._echo_limit
        self._echo.set_axes("Depth from the first sample (mm)", (0, depths_mm[-1]), (-limit, limit))
        self._echo.draw("samples", x, {"Echo": Series(y, width=1)})
        edges = {"Depth window": Series(np.array([-limit, limit, np.nan] * 2), ORANGE)}
        self._echo.draw("window", np.repeat(window_mm or (), 3), edges if window_mm else {})

    def append_m_mode(
        self, columns_db: ArrayLike, depth_mm: ArrayLike, depth_window_mm: ArrayLike | None = None
    ) -> None:
        """Scroll in envelopes (n, depths), in decibels above any fixed level, that span the two ends `depth_mm`."""
        depths = Axis(*interval("The depth range", depth_mm))
        window_mm = (np.nan, np.nan) if depth_window_mm is None else interval("The depth window", depth_window_mm)
        history = self._m_mode_history.append("M-mode columns", shaped("M-mode", columns_db, "n", "depths"), depths)
        white = _brightest(history)
        black = white - _M_MODE_RANGE_DB
        self._m_mode.draw(np.fmax(history, black - _M_MODE_RANGE_DB), Axis(0, 1, None), depths, (black, white))
        edges_mm = np.repeat(np.clip(window_mm, depths.start, depths.end), 3)
        edges_mm[2::3] = np.nan
        self._m_mode.draw_curve("Depth window", np.array([0, 1, 1] * 2), edges_mm, _YELLOW)

    def append_navigator(self, profiles: ArrayLike, field_of_view_mm: float, positions_mm: ArrayLike) -> None:
        """Scroll in magnitudes (n, pixels) and the position (n,) to draw on each, NaN where there is none.

        Positions are in the profile's own coordinate: 0 at pixel `pixels // 2`, rising with the index and up the view.
        """
        rows = shaped("The navigator profiles", profiles, "n", "pixels")
        positions = shaped("The navigator positions", positions_mm, len(rows))
        n_pixels, span_mm = rows.shape[1], positive_number("The field of view", field_of_view_mm)
        history = self._profile_history.append("Navigator profiles", rows[:, ::-1], span_mm)
        trace_mm = self._position_history.append("Positions", positions[:, None], (span_mm, n_pixels))[:, 0]
        bottom_mm = -(n_pixels // 2 + 0.5) * span_mm / n_pixels
        shots, along = Axis(-0.5, NAVIGATOR_COLUMNS - 0.5, None), Axis(bottom_mm + span_mm, bottom_mm)
        self._navigator.draw(np.fmax(history, 0), shots, along, (0, 1.05 * _brightest(history) or 1))
        self._navigator.draw_curve("Navigator position", np.arange(NAVIGATOR_COLUMNS), trace_mm, _YELLOW)

    def show_coverage(self, edges_mm: ArrayLike, counts: ArrayLike) -> None:
        """Plot a histogram of training echoes: counts (bins,) between edges (bins + 1,)."""
        show_histogram(self._coverage, edges_mm, counts)


def show_histogram(chart: Chart, edges_mm: ArrayLike, counts: ArrayLike) -> None:
    heights = shaped("The counts", counts, "bins", finite=True)
    edges = shaped("The edges", edges_mm, len(heights) + 1, finite=True)
    margin_mm = 0.05 * np.ptp(edges) or 1
    chart.set_axes(
        "Position (mm)", (edges.min() - margin_mm, edges.max() + margin_mm), (0, 1.15 * heights.max(initial=1))
    )
    # Outlines, because VTK's bars have a width in pixels and would not show which positions they cover.
    outline_mm = np.column_stack([edges[:-1], edges[:-1], edges[1:], edges[1:]]).ravel()
    chart.draw("bins", outline_mm, {chart.y_title: Series(np.outer(heights, [0, 1, 1, 0]).ravel())})


def _brightest(history: np.ndarray) -> float:
    """The 99th percentile of a sample of the columns that includes the newest."""
    sample = history[::-32]
    sample = sample[np.isfinite(sample)]
    return float(np.partition(sample, rank := int(0.99 * len(sample)))[rank]) if len(sample) else 0.0
