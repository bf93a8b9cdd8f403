"""Echo and readout streams with known acquisition times and every fault of delivery."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np


@dataclass(frozen=True)
class Sender:
    latency: float = 0.1  # in TR, as are jitter and stall
    jitter: float = 0.02
    batch: int = 1
    stall: float = 0
    missed: float = 0
    lost: float = 0
    stamps: str = "fine"
    offset_s: float = 1000.0
    drift: float = 0
    jump_s: float = 0
    counts: str = "rising"
    first_count: int = 0


def deliver(times_s, tr_s, sender, rng):
    """The columns that the engine would hold, with `true_s` and the pulse number `shot` of each."""
    shot = np.flatnonzero(rng.random(len(times_s)) >= sender.missed)
    true_s, n = times_s[shot], len(shot)
    rows = np.arange(n)
    count = sender.first_count + rows
    trigger = {
        "rising": count,
        "none": np.full(n, -1),
        "zero": np.zeros(n, int),
        "wrapping": count % 256,
        "restarting": np.where(rows < n // 3, count, rows - n // 3),
    }[sender.counts]
    clock_s = sender.offset_s + true_s * (1 + sender.drift) + sender.jump_s * (rows >= rng.integers(n // 4, n * 3 // 4))
    source_s = {
        "fine": clock_s,
        "ticks": np.floor(clock_s / 0.0025) * 0.0025,
        "nan": np.full(n, np.nan),
        "zero": np.zeros(n),
        "constant": np.full(n, 5.0),
        "shots": rows + 1.0,
        "patchy": np.where(rng.random(n) < 0.1, rng.choice([0, np.nan], n), clock_s),
        "stuck": clock_s[np.where((rows > n // 5) & (rows < n // 5 + 40), n // 5, rows)],
    }[sender.stamps]
    sent_with = np.minimum(rows // sender.batch * sender.batch + sender.batch - 1, n - 1)
    stalled = rows == rng.integers(n // 8, n * 3 // 4)
    delay = sender.latency + rng.exponential(sender.jitter, n)[sent_with] + sender.stall * stalled
    arrival_s = np.maximum.accumulate(true_s[sent_with] + delay * tr_s) + 1e-6 * (rows % sender.batch)
    arrival_s = np.maximum.accumulate(arrival_s)
    columns = {
        "arrival_time_s": arrival_s,
        "source_time_s": source_s,
        "trigger": trigger,
        "true_s": true_s,
        "shot": shot,
    }
    return select(SimpleNamespace(**columns), rng.random(n) >= sender.lost)


def select(stream, keep):
    return SimpleNamespace(**{name: column[keep] for name, column in vars(stream).items()})


DIGITIZER = Sender()
SCANNER = replace(DIGITIZER, latency=3.4, offset_s=40_000.0)


def session(
    digitizer=DIGITIZER, scanner=SCANNER, *, shots=2000, tr_s=0.0089, pause_s=0, free_rate=0, cut=False, seed=0
):
    """`free_rate` is in echoes for each TR. `cut` keeps a window of arrivals from the running sequence."""
    rng = np.random.default_rng(seed)
    pulses_s = 50 + tr_s * np.arange(shots) + pause_s * (np.arange(shots) >= shots * 0.6)
    echo_s = np.arange(49.9, pulses_s[-1] + 0.1, tr_s / free_rate) if free_rate else pulses_s
    streams = deliver(echo_s, tr_s, digitizer, rng), deliver(pulses_s, tr_s, scanner, rng)
    if cut:
        start_s, end_s = pulses_s[[40, -40]]
        return tuple(select(s, (s.arrival_time_s > start_s) & (s.arrival_time_s < end_s)) for s in streams)
    return streams
