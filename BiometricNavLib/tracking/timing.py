"""Whether positions keep step with their echoes: a constant lag, which is measured, or a slip, which is refused.

Both are found from `similar` (2, pairs), the shots of similar echoes, which should have the same position. Positions
are (shots, components) for the whole run, and NaN where unknown.
"""

import math

import numpy as np
from numpy.polynomial.legendre import legvander

from BiometricNavLib.errors import TrainingError

_FEWEST_SHOTS, _MOST_PAIRS = 40, 300
_N_MOMENTS = 12
_END_SHARE, _FEWEST_AT_END = 8, 15
_WILD, _NEGLIGIBLE = 0.25, 0.001  # of the range: the most and the least that two positions count as apart
# Times the disagreement that a slip leaves. In a run of few breaths, a slip can also fit noise and drift.
_CLEAR, _CLEAR_IF_SHORT, _SHORT_QUARTERS = 1.4, 3.0, 11


def mismatch_mm2(positions_mm: np.ndarray, pairs: np.ndarray) -> float:
    """The mean squared distance between pairs (2, n) of shots, but for the furthest tenth."""
    squares = np.sort(np.sum(np.subtract(*positions_mm.take(pairs, axis=0, mode="clip")) ** 2, axis=1))
    known = np.count_nonzero(np.isfinite(squares))
    return float(squares[: max(int(0.9 * known), 1)].mean()) if known else math.inf


def measure_lag(positions_mm: np.ndarray, similar: np.ndarray, rows: np.ndarray) -> tuple[float, bool]:
    """How many shots the positions come after their echoes (NaN if unknowable), and whether that matters.

    Similar echoes met in opposite directions agree only at the right lag. `rows` are shots spread over the path.
    """
    along_mm, reach = _breathing(positions_mm)
    # Half a breath of lag would fit just as well, with the motion reversed, so look no further than a quarter.
    if reach < 3:
        return math.nan, False
    along_mm, step = np.nan_to_num(along_mm), max(reach // 4, 1)
    usual, speed = (
        along_mm.take(at + step, mode="clip") - along_mm.take(at - step, mode="clip") for at in (rows, similar)
    )
    opposed = np.prod(np.sign(speed) * (np.abs(speed) > 0.6 * np.quantile(np.abs(usual), 0.75)), axis=0) < 0
    pairs = similar[:, opposed][:, :: opposed.sum() // 1000 + 1]
    if pairs.shape[1] < 10:
        return math.nan, False

    def mismatch(lag: int) -> float:
        return mismatch_mm2(positions_mm, pairs + lag)

    stride = reach // 50 + 1
    best = min(range(-(reach // stride) * stride, reach + 1, stride), key=mismatch)
    best = min(range(best - stride, best + stride + 1), key=mismatch)
    # Noise in the positions makes single shots jagged; a parabola through the valley is steadier.
    floor = mismatch(best)
    half = next((n for n in range(1, reach) if min(mismatch(best - n), mismatch(best + n)) > 2 * floor), 0)
    if not half or abs(best) >= reach:
        return math.nan, False
    offsets = np.arange(-half, half + 1)
    curvature, slope, _ = np.polyfit(offsets, [min(mismatch(best + int(n)), 1e12) for n in offsets], 2)
    lag = best - float(np.clip(slope / (2 * curvature), -half, half))
    return lag, abs(lag) > 0.5 and mismatch(0) > 1.3 * mismatch(round(lag))


def check_in_step(given_mm: np.ndarray, smooth_mm: np.ndarray, similar: np.ndarray) -> None:
    """Raise `TrainingError` if one slip, or a steady loss, explains the positions far better than a constant lag.

    After a slip, similar echoes have positions that differ by the speed times the slip, so the difference changes sign
    with the direction of motion. That of a drifting navigator does not, and hysteresis is the same all through a run.
    """
    if np.nanvar(smooth_mm, axis=0).sum() < np.nanvar(given_mm, axis=0).sum() / 2:
        return  # The shots are in no order of time.
    along_mm, quarter = _breathing(smooth_mm)
    similar = similar[:, np.abs(similar[0] - similar[1]) > quarter]
    similar = similar[:, np.random.default_rng(0).permutation(similar.shape[1])[:_MOST_PAIRS]]
    shots, (one, other) = np.unique(similar.astype(np.int32), return_inverse=True)
    if len(shots) < _FEWEST_SHOTS or quarter < 3:
        return
    padded_mm = np.pad(along_mm, 1, constant_values=np.nan).astype(np.float32)
    range_mm, time = float(np.ptp(np.quantile(along_mm[shots], [0.02, 0.98]))), shots / len(along_mm)
    drifts = np.linalg.qr((legvander(time[one], 2) - legvander(time[other], 2))[:, 1:])[0].astype(np.float32)
    slips = np.unique(np.geomspace(1, quarter, 32).astype(int))
    slips = np.r_[0, slips, -slips]

    def moved(lags: np.ndarray, shares: np.ndarray, most: float = quarter) -> tuple[float, np.ndarray]:
        """Change each shot's lag by its share of the best slip. Return what drift leaves unexplained, and the lags."""
        options = lags[:, None] + np.outer(shares, slips).round().astype(np.int32)
        paired = shots[:, None] + options
        at_mm = padded_mm.take(paired + 1, mode="clip")
        apart_mm = (at_mm[one] - at_mm[other]).clip(-_WILD * range_mm, _WILD * range_mm)
        # A long lag would agree by giving two echoes the very same position, or by putting all in a pause.
        unknown = np.isnan(apart_mm) | (np.abs(paired[one] - paired[other]) < quarter / 2)
        apart_mm[unknown], known = 0, 1 - unknown.mean(axis=0)
        left_mm = np.abs(apart_mm - drifts @ (drifts.T @ apart_mm)).mean(axis=0) + _NEGLIGIBLE * range_mm
        left_mm = np.where(
            (known > 0.7) & (np.abs(options).max(axis=0) <= most), left_mm / known.clip(0.7) ** 2, np.inf
        )
        return float(left_mm.min()), options[:, left_mm.argmin()]

    lags = 0 * shots
    for _ in range(2):
        steady_mm, lags = moved(lags, np.ones(len(shots)), 0.7 * quarter)
    steps = np.heaviside(time - np.quantile(time, np.linspace(0.07, 0.93, _N_MOMENTS))[:, None], 0)
    shapes = [time, *steps]
    # The constant lag is that of the early part, that of the late part, or between the two.
    tries = [(*moved(lags, shape - fixed), shape) for shape in shapes for fixed in (0, 1, shape.mean())]
    left_mm, lags, shape = min(tries, key=lambda tried: tried[0])
    for shares in (1 - shape, shape) * 2:
        left_mm, lags = moved(lags, shares)
    if steady_mm > left_mm * (_CLEAR if len(along_mm) > _SHORT_QUARTERS * quarter else _CLEAR_IF_SHORT):
        raise _out_of_step("as the run goes on" if shape is time else f"near echo {shots[shape.argmax()]:,}")


def check_ends_in_step(errors_mm: np.ndarray, width_mm: float) -> None:
    """A slip too long to find shows in a table's `errors_mm` (n, components), in time order, at an end of the run."""
    if (n_end := len(errors_mm) // _END_SHARE) < _FEWEST_AT_END:
        return
    first_mm, last_mm, whole_mm = (
        np.median(np.linalg.norm(part - np.median(part, axis=0), axis=1))
        for part in (errors_mm[:n_end], errors_mm[-n_end:], errors_mm)
    )
    if max(first_mm, last_mm) > max(_CLEAR_IF_SHORT * whole_mm, width_mm / 3):
        raise _out_of_step(f"near the {'start' if first_mm > last_mm else 'end'} of the run")


def _out_of_step(when: str) -> TrainingError:
    return TrainingError(
        f"Echoes and positions fall out of step {when}: the same tissue has other positions late than early. "
        "Some of either were dropped, or their rates differ. Pair them by time stamps, or train on a part in step."
    )


def _breathing(positions_mm: np.ndarray) -> tuple[np.ndarray, int]:
    """The component that moves most, about its mean, and the number of shots in a quarter of a breath."""
    along_mm = (positions_mm - np.nanmean(positions_mm, axis=0))[:, np.nanstd(positions_mm, axis=0).argmax()]
    memory = np.fft.irfft(np.abs(np.fft.rfft(np.nan_to_num(along_mm), 2 * len(along_mm))) ** 2)[: len(along_mm)]
    return along_mm, int(np.argmax(memory < 0))
