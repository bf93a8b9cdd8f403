"""Follows the record, and measures its frames. Whether live or after a restart, it goes through the same steps.

The engine records them as "thermometry" events: baselines, then measure or cancel; invalidate; move; and stop.
"""

import math
from collections import Counter, deque
from dataclasses import fields, replace
from itertools import pairwise
from statistics import median
from typing import Any

import numpy as np

from BiometricNavLib.engine.thermal.image_scans import ImageScans
from BiometricNavLib.engine.thermal.meter import Meter
from BiometricNavLib.engine.thermal.motion import Motion
from BiometricNavLib.engine.thermal.punctuality import Punctuality
from BiometricNavLib.engine.thermal.regions import Region
from BiometricNavLib.engine.thermal.scans import SLOW_S, KspaceScans, Scan
from BiometricNavLib.engine.thermal.sign_check import largest_change_c, near_target, verdict
from BiometricNavLib.errors import InputError
from BiometricNavLib.link.parent import attempt
from BiometricNavLib.procedure.record import Record
from BiometricNavLib.procedure.rows import Event
from BiometricNavLib.procedure.temperatures import TemperatureFrame
from BiometricNavLib.progress import Progress, no_progress
from BiometricNavLib.thermometry.alarms import find_alarms
from BiometricNavLib.thermometry.dose import LETHAL_CEM43
from BiometricNavLib.thermometry.frame import Frame

_ROWS_AT_A_TIME = {"images": 16, "readouts": 2048}
_BIN_MM = 1.0
_LAST_FRAME_S = 1.0
"""A sonication that a loss of tracking cuts off ends within this time of the last valid frame."""

Source = ImageScans | KspaceScans


class Follower:
    """Frames up to `stored_until_s` are in the record already: they rebuild the heat and the dose, but are not sent."""

    def __init__(self, record: Record, phase_sign: int, stored_until_s: float = -math.inf) -> None:
        self._record, self._meter, self._stored_until_s = record, Meter(phase_sign), stored_until_s
        self._n_steps, self._measured_s = 0, -math.inf
        self._source: Source | None = None
        self._running = False
        self._last_scan: Scan | None = None
        self._setup: dict[str, Any] = {}
        self._gathered: dict[Source, list[Scan]] = {}
        self._clocks: dict[Source, Punctuality] = {}
        self._coverage = _coverage([])
        self._regions: list[Region] = []
        self._target_mm: np.ndarray | None = None
        self._test_frames: list[Frame] | None = None
        self._times_s: deque[float] = deque(maxlen=10)

    def advance(
        self,
        target_organ_mm: np.ndarray | None = None,
        regions: list[dict[str, Any]] | None = None,
        check: str = "",
        progress: Progress = no_progress,
    ) -> dict[str, Any]:
        """Take what is new in the record, or the next part of it if it is `behind`. `regions` replace those before.

        `check` says what to do with a test sonication: "begin", "judge" or "drop".
        """
        judged = None
        if check == "judge":
            judged = verdict(self._test_frames or [], self._meter.settings, self._meter.grid, target_organ_mm)
        if check:
            self._test_frames = [] if check == "begin" else None
        self._target_mm = target_organ_mm
        if regions is not None:
            doses = {region.name: region.hottest for region in self._regions}
            self._regions = [Region(**region, hottest=doses.get(region["name"])) for region in regions]
        # The writer commits events before the streams, so none that precedes these items can still be missing.
        end_s = self._record.duration_s
        step = next(iter(self._record.events("thermometry")[self._n_steps :]), None)
        frames, behind, outcome = [], False, None
        for source in self._gathered or ([self._source] if self._source and self._running else []):
            waiting: Any = source.waiting(step.time_s if step else end_s)
            behind |= len(waiting) > _ROWS_AT_A_TIME[waiting.name]
            piece = next(waiting.pieces(_ROWS_AT_A_TIME[waiting.name]), waiting)
            for scan in map(self._clocks[source].judged, source.take(piece)):
                if self._gathered:
                    self._gathered[source].append(scan)
                else:
                    frames += self._measured(scan)
        if step and not behind:
            self._n_steps += 1
            outcome = self._take_step(step, progress)
            if step.details["step"] == "move" and self._running and self._last_scan:
                # No image may come for a long time, and until then the dose would be shown where it was.
                scan = replace(self._last_scan, time_s=step.time_s, fault="The anatomy has moved.")
                frames += self._measured(scan)
        coverage = _coverage(self._chosen()[1]) if self._gathered else self._coverage
        behind |= bool(step)
        return {"frames": frames, "behind": behind, "baselines": outcome, "check": judged, "coverage": coverage}

    def _measured(self, scan: Scan) -> list[dict[str, Any]]:
        self._note_power(scan.time_s)
        frame = self._meter.measure(scan)
        return [self._report(frame, scan)] if frame else []

    def _note_power(self, time_s: float) -> None:
        """Only a device that reports its power shows that it is off."""
        change = self._record.event_at("sonication", time_s)
        self._meter.unpowered_since_s = change.time_s if change and not change.details["power_w"] else math.inf

    def _take_step(self, step: Event, progress: Progress) -> dict[str, Any] | None:
        details, outcome = step.details, None
        if details["step"] == "measure" and self._gathered:
            outcome = attempt(lambda: self._take_baselines(progress)) | {"step_id": step.id}
        elif details["step"] == "move":
            self._meter.move(np.array(details["old_to_new"]))
        elif details["step"] in ("invalidate", "stop"):
            self._meter.void, self._coverage = details["reason"], _coverage([])
        self._running = details["step"] != "stop" and (self._running or bool(outcome and "result" in outcome))
        self._gathered = {}
        if details["step"] == "baselines":
            self._setup, motion, start_s = details, Motion(self._record, details["axes"]), details["start_s"]
            plane = None if details["plane"] is None else np.array(details["plane"])
            self._gathered[ImageScans(self._record, motion, start_s, details["settings"].get("phase_scale"))] = []
            self._gathered[KspaceScans(self._record, motion, start_s, plane)] = []
            self._clocks |= {source: Punctuality(details.get("stale_after_s", 0)) for source in self._gathered}
        return outcome

    def _chosen(self) -> tuple[Source, list[Scan]]:
        """The scanner's own images, unless there are none to use, or they are slow and k-space can do better."""
        images, kspace = (
            (source, [each for each in scans if not each.fault]) for source, scans in self._gathered.items()
        )
        slow_and_moving = any(scan.duration_s > SLOW_S and scan.moved for scan in kspace[1])
        return images if images[1] and not slow_and_moving else kspace

    def _take_baselines(self, progress: Progress) -> dict[str, Any]:
        source, scans = self._chosen()
        if not scans:
            faults = Counter(scan.fault for each in self._gathered.values() for scan in each)
            cause = (
                faults.most_common(1)[0][0] if faults else "No whole frame came, as images with phase or as k-space."
            )
            raise InputError(f"There are no baselines. {cause}")
        target = None if self._setup["target"] is None else np.array(self._setup["target"])
        self._note_power(scans[0].time_s)
        used = self._meter.take_baselines(scans, self._setup["settings"], target, progress)
        self._source, self._coverage = source, _coverage(used)
        self._times_s.clear()
        self._times_s.extend(scan.time_s for scan in used)
        edges_mm, kind = self._coverage["edges_mm"], "k-space" if used[0].is_kspace else "images"
        summary = [
            f"Baselines: {len(used)} of {len(self._gathered[source])} frames, from {kind}",
            f"Coverage: {edges_mm[0]:g} to {edges_mm[-1]:g} mm"
            if used[0].path
            else "Coverage: one position, untracked",
        ]
        changes = self._record.sonications
        fired_s = [each.time_s for each in changes if each.details["power_w"]]
        fired_s += [ended.time_s for each, ended in pairwise(changes) if each.details["power_w"]]
        if unseen_s := [time_s for time_s in fired_s if self._measured_s + _LAST_FRAME_S < time_s < used[0].time_s]:
            ago_s = used[0].time_s - max(unseen_s)
            summary.append(f"Warning: a sonication {ago_s:.0f} s earlier was not measured, so its heat is missing")
        return {"n_baselines": len(used), "summary": summary}

    def _interval_s(self, scan: Scan) -> float:
        return median(np.diff(self._times_s).tolist()) if len(self._times_s) > 2 else scan.duration_s

    def _report(self, frame: Frame, scan: Scan) -> dict[str, Any]:
        self._times_s.append(frame.time_s)
        self._last_scan = scan
        self._measured_s = frame.time_s if frame.valid else self._measured_s
        grid, settings, interval_s = self._meter.grid, self._meter.settings, self._interval_s(scan)
        readings = {
            region.name: region.read(frame, grid, scan.organ_to_scanner, settings.body_c, interval_s)
            for region in self._regions
        }
        focus = grid.pixel_of(self._target_mm)  # The target may have changed since the thermometer was made.
        alarms = find_alarms(
            replace(settings, focus=focus),
            frame.change_c,
            frame.local_uncertainty_c,
            frame.hidden_c,
            focus or frame.focus,
            frame.time_s,
        )
        near = near_target(frame, grid, self._target_mm)
        if self._test_frames is not None:
            self._test_frames.append(near)
        shown = ("state", "reason", "time_s", "peak_c", "peak_uncertainty_c", "running_peak_c")
        status = {name: getattr(frame, name) for name in shown} | {
            "body_c": settings.body_c,
            "ablated_mm2": float(np.sum(frame.dose_lower_cem43 >= LETHAL_CEM43) * grid.spacing_mm[1:].prod()),
            "regions": {name: {"change_c": r.change_c, "dose_cem43": r.dose_cem43} for name, r in readings.items()},
        }
        kept: dict[str, Any] = {
            each.name: getattr(frame, each.name, grid.ijk_to_organ) for each in fields(TemperatureFrame)
        }
        return {
            "status": status,
            "payload": TemperatureFrame(**kept).to_bytes() if frame.time_s > self._stored_until_s + 1e-3 else None,
            "interval_s": interval_s,
            "alarms": {alarm.kind: alarm.message for alarm in alarms},
            "excess": " ".join(each.excess for each in readings.values() if each.excess),
            "uncovered": next((each.uncovered for each in readings.values() if each.uncovered), ""),
            "near_target_c": largest_change_c(near),
        }


def _coverage(scans: list[Scan]) -> dict[str, np.ndarray]:
    """The number of frames at each position of the first component, by their centre of k-space."""
    at_mm = [scan.path.displacements_mm[len(scan.path.directions) // 2, 0] if scan.path else 0.0 for scan in scans]
    bins = np.floor(np.array(at_mm) / _BIN_MM).astype(int)
    first = bins.min() if len(bins) else 0
    counts = np.bincount(bins - first, minlength=1)
    return {"edges_mm": (first + np.arange(len(counts) + 1)) * _BIN_MM, "counts": counts}
