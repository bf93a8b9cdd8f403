"""A sonication in the breathing liver, with a focus that is steered after the lesion (Schwartz 2012, section 3.6)."""

from functools import partial
from typing import Any

import numpy as np

from BiometricNavLib.demo.session import SETTINGS, TARGET_ORGAN_MM, Findings, Review, Session
from BiometricNavLib.procedure.record import Record
from BiometricNavLib.procedure.temperatures import TemperatureFrame, Temperatures
from BiometricNavLib.reports.page import Section
from BiometricNavLib.reports.style import ORANGE
from BiometricNavLib.reports.temperature import findings, heating_sections
from BiometricNavLib.simulation.heat_truth import HeatTruth
from BiometricNavLib.simulation.suite_settings import CLOCK_START_S, CORONAL
from BiometricNavLib.thermometry.frame import HEATING, INVALID, NO_HEATING
from BiometricNavLib.thermometry.series import Heating

_POWER_W, _HEATING_S = 55.0, 7.0
_SCAN: dict[str, Any] = {
    "echo_time_s": SETTINGS.echo_time_s,
    "field_t": SETTINGS.field_t,
    "method": "default",
    "body_c": 37.0,
}
_REACH_MM = 40.0
_TITLE = "Temperature in the breathing liver"
_TEXT = (
    "The plane and the focus both follow the lesion, through shallow breaths. Each line of k-space is compared with "
    "baselines from the same position. The images are as the scanner stored them, with superior to the right."
)


def sonicate(session: Session) -> Review:
    engine, suite = session.engine, session.suite
    engine.command("set_plane", plane_to_organ=CORONAL)
    engine.command("set_target", target_organ_mm=TARGET_ORGAN_MM, reach_mm=_REACH_MM)
    suite.send("depth", scale=0.6)  # So short a run of baselines cannot cover deep breaths.
    baselines = session.task("Recording baselines", "record_baselines", 13, **_SCAN)
    suite.send("depth", scale=0.5)
    session.arm_until_open()
    suite.send("sonicate", power_w=_POWER_W, seconds=_HEATING_S, mode="steered")
    session.run("Sonicating", _HEATING_S, session.arm)  # Again, if a busy computer has latched the gate.
    session.run("Cooling", 2.4)
    engine.command("disarm")
    return partial(_review, suite.heat_truth(), baselines["summary"][0])


def _review(truth: HeatTruth, baselines: str, record: Record) -> Findings:
    temperatures = Temperatures(record)
    frames = [frame for version in record.versions("temperature") if (frame := temperatures.frame(version.id))]
    if not any(frame.valid for frame in frames):
        return Findings([baselines, "Sonication: no frame was valid"])
    heating, pixel_mm = _as_series(frames), SETTINGS.field_of_view_mm / SETTINGS.matrix
    stamps = record.readouts.during(frames[0].time_s, frames[-1].time_s).times()
    simulated_s = heating.times_s - np.min(stamps.time_s - stamps.source_time_s) - CLOCK_START_S
    true_c = np.array([truth.change_c(min(time_s, truth.time_s[-1])).max() for time_s in simulated_s])

    # An image arrives a little after its centre of k-space.
    images = np.array([record.images.during(frame.time_s, np.inf)[0][0] for frame in frames])
    maps, curve = heating_sections(_TITLE, heating, images, _SCAN | {"pixel_mm": pixel_mm, "phase_sign": 1})
    assert curve.picture is not None
    panel = curve.picture.axes[0]
    panel.plot(heating.times_s, true_c, "--", color=ORANGE, label="simulated truth")
    panel.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    hottest = np.nanargmax(heating.peak_c)
    facts = [
        f"Sonication: {truth.energy_j[-1]:.0f} J; a peak of {heating.peak_c[hottest]:+.1f} C, truly "
        f"{true_c[hottest]:+.1f} C, with {heating.valid.sum()} of {len(frames)} frames valid",
        *(line for line in findings(heating, pixel_mm) if line.startswith("Area")),
    ]
    shown = [baselines, *(line for line in maps.facts if not line.startswith("Frames"))]
    return Findings(facts, {"temperature": Section(_TITLE, _TEXT, shown, picture=maps.picture), "peak": curve})


def _as_series(frames: list[TemperatureFrame]) -> Heating:
    def column(name: str) -> np.ndarray:
        return np.array([getattr(frame, name) for frame in frames])

    warm = column("peak_c") > 3 * column("peak_uncertainty_c")
    states = np.where(column("valid"), np.where(warm, HEATING, NO_HEATING), INVALID)
    return Heating(
        times_s=column("time_s"),
        change_c=column("change_c")[:, 0],
        uncertainty_c=column("uncertainty_c")[:, 0],
        peak_c=column("peak_c"),
        peak_uncertainty_c=column("peak_uncertainty_c"),
        valid=column("valid"),
        **{name: getattr(frames[-1], name)[0] for name in ("dose_cem43", "dose_lower_cem43", "dose_upper_cem43")},
        reasons=tuple(column("reason").tolist()),
        states=tuple(states.tolist()),
        state=HEATING if warm.any() else NO_HEATING,
        focus=None,
        alarms=(),
    )
