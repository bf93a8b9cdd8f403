"""Lay two streams of the same trigger pulses over each other."""

from dataclasses import dataclass, replace

import numpy as np

from BiometricNavLib.procedure.timeline import Timeline

MAX_LAG_S = 1.0
_GUESSED_LAG_SHOTS = (-1, 10)
"""Counts or clocks that imply another lag are taken to have different origins."""
_MIN_COHERENCE = 0.6
_MATCH = 0.4
"""In periods."""


@dataclass(frozen=True, eq=False)
class PulseTrain:
    line: Timeline
    period_s: float
    time_s: np.ndarray
    sure: np.ndarray
    sure_alone: np.ndarray
    """Without its neighbours. An item that was held back over a pause is not."""

    @classmethod
    def of(cls, line: Timeline, period_s: float) -> "PulseTrain":
        return cls(line, period_s, *line.times_s(period_s))

    def pauses(self, period_s: float) -> np.ndarray:
        """(pauses, 2): the rows on both sides of each."""
        return np.flatnonzero(np.diff(self.time_s) > (np.diff(self.line.pulse) + 4) * period_s)[:, None] + [0, 1]


def without_delay_steps(readouts: PulseTrain, echoes: PulseTrain) -> PulseTrain:
    """Close up the gaps between counted readouts through which triggered echoes went on: the delay rose there."""
    period_s = readouts.period_s
    gaps_s = np.diff(readouts.time_s - period_s * readouts.line.pulse, prepend=np.nan)
    rows = np.flatnonzero(gaps_s > 0.6 * period_s)
    rows = rows[readouts.line.trigger[rows] > readouts.line.trigger[rows - 1]]  # A wrap can hide a lost readout.
    before = np.searchsorted(echoes.line.arrival_s, readouts.time_s[rows - 1] - 32 * period_s) - 1
    after = np.searchsorted(echoes.time_s, readouts.line.arrival_s[rows] + 32 * period_s)
    idle_s = echoes.time_s - period_s * echoes.line.pulse
    rows = rows[idle_s.take(after, mode="clip") - idle_s.take(before, mode="clip") < gaps_s[rows] / 2]
    return replace(readouts, time_s=readouts.time_s - np.bincount(rows, gaps_s[rows], len(gaps_s)).cumsum())


def common_lag(echoes: PulseTrain, readouts: PulseTrain) -> tuple[float, bool, bool]:
    """How much later readouts arrive than echoes; whether they share their pulses; and whether the lag is proven.

    A steady train fits at any whole number of shots. It takes two witnesses that agree to prove one: both sides of a
    pause, the first and last pulses, or the counts and the clocks.
    """
    period_s = readouts.period_s
    first_s, last_s = readouts.time_s[[0, -1]] - echoes.time_s[[0, -1]]
    by_count_s, by_clock_s = _lag_by_count_s(echoes, readouts), _lag_by_clock_s(echoes, readouts)
    witnesses_s = [_lags_by_pause_s(echoes, readouts), (by_clock_s, by_count_s)]
    # Streams cut from a running sequence also start and end together, whatever their lag.
    arrival_s = readouts.line.arrival_s
    if arrival_s[0] - echoes.line.arrival_s[0] > np.quantile(np.diff(arrival_s), 0.99):
        witnesses_s.insert(1, (first_s, last_s))
    proven_s = [one for one, other in witnesses_s if abs(one - other) < _MATCH * period_s and abs(one) < MAX_LAG_S]
    low_s, high_s = np.multiply(_GUESSED_LAG_SHOTS, period_s)
    guesses_s = [lag_s for lag_s in (by_count_s, by_clock_s, first_s) if low_s <= lag_s <= high_s]
    for lag_s in (*proven_s, *guesses_s, 0.0):
        nearest, miss_s = _nearest(readouts.time_s, echoes.time_s + lag_s)
        usable = echoes.sure & readouts.sure[nearest] & (abs(miss_s) < 0.55 * period_s)
        # Few echoes agree in phase by chance, so the mean is shrunk.
        phasor = np.exp(2j * np.pi * miss_s[usable] / period_s).sum() / (usable.sum() + 4)
        if abs(phasor) > _MIN_COHERENCE:
            return float(lag_s + np.angle(phasor) / (2 * np.pi) * period_s), True, lag_s in proven_s
    return (by_clock_s if low_s <= by_clock_s <= high_s else 0.0), False, False


def match_pulses(echoes: PulseTrain, readouts: PulseTrain, lag_s: float, exact: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each echo's readout or NaN, and whether it was discarded as doubtful.

    Sure times decide. Between two such pairs that show no slip, the counts pair the rest.
    """
    nearest, miss_s = _nearest(readouts.time_s, echoes.time_s + lag_s)
    sure = echoes.sure & readouts.sure[nearest]
    matched = sure & (abs(miss_s) < _MATCH * readouts.period_s)
    index = np.where(matched, nearest, np.nan)
    echo_pulse, readout_pulse = echoes.line.pulse, readouts.line.pulse
    if readouts.line.counted:  # Otherwise a lost readout could hide a missed pulse.
        anchors = np.flatnonzero(matched)
        slips = np.r_[0, readout_pulse[nearest[anchors]] - echo_pulse[anchors], readout_pulse[-1] - echo_pulse[-1]]
        following = np.searchsorted(anchors, np.arange(len(index)))
        steady = ~matched & (slips[following] == slips[following + 1])
        if not exact:  # Counts would carry the lag beyond the ends, and across a pause, where it is no longer small.
            rows = nearest[anchors]
            unbroken = np.diff(readouts.time_s[rows]) < (1.01 * np.diff(readout_pulse[rows]) + 4) * readouts.period_s
            steady &= np.r_[False, unbroken, False][following]
        by_count, gap = _nearest(readout_pulse, echo_pulse + slips[following])
        index = np.where(steady & (gap == 0), by_count, index)
        sure |= steady
    return index, ~sure


def _nearest(rising: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row nearest each value, and how far it lies after the value."""
    rows = np.searchsorted((rising[1:] + rising[:-1]) / 2, values)
    return rows, rising[rows] - values


def _lags_by_pause_s(echoes: PulseTrain, readouts: PulseTrain) -> tuple[float, float]:
    """The lags after and before the pauses that both streams show."""
    pauses = [(train, train.pauses(readouts.period_s)) for train in (echoes, readouts)]
    echo_s, readout_s = (train.time_s[rows[train.sure_alone[rows].all(axis=1)]] for train, rows in pauses)
    if not len(echo_s) or not len(readout_s):
        return np.nan, np.nan
    lags_s = readout_s[_nearest(readout_s[:, 1], echo_s[:, 1])[0]] - echo_s
    before_s, after_s = np.quantile(lags_s, 0.5, axis=0, method="lower")
    return after_s, before_s


def _lag_by_count_s(echoes: PulseTrain, readouts: PulseTrain) -> float:
    """If both began counting together. Only the first shots can say, since each missed pulse shifts the rest."""
    if not (echoes.line.counted and readouts.line.counted):
        return np.nan
    _, ours, theirs = np.intersect1d(echoes.line.trigger[:32], readouts.line.trigger[:32], return_indices=True)
    return float(np.median(readouts.time_s[theirs[:5]] - echoes.time_s[ours[:5]])) if len(ours) else np.nan


def _lag_by_clock_s(echoes: PulseTrain, readouts: PulseTrain) -> float:
    """If both senders read the same clock."""
    if not (echoes.line.stamped.any() and readouts.line.stamped.any()):
        return np.nan
    echo_s, readout_s = (np.nanmedian(train.time_s - train.line.source_s) for train in (echoes, readouts))
    return float(readout_s - echo_s)
