"""A sonication in the breathing liver, with a focus that is steered after the lesion (Schwartz 2012, section 3.6)."""

from dataclasses import replace
from functools import partial

import numpy as np

from BiometricNavLib.demo.session import SETTINGS, TARGET_ORGAN_MM, Findings, Review, Session
from BiometricNavLib.procedure.record import Record
from BiometricNavLib.procedure.temperatures import Temperatures
from BiometricNavLib.procedure.time_axes import TimeAxes
from BiometricNavLib.reports.history import spans_of
from BiometricNavLib.reports.recorded_heat import heat_sections
from BiometricNavLib.reports.style import ORANGE, legend_above
from BiometricNavLib.simulation.heat_truth import HeatTruth
from BiometricNavLib.simulation.suite_settings import CLOCK_START_S, CORONAL

_POWER_W, _HEATING_S = 55.0, 7.0
_SCAN = {"echo_time_s": SETTINGS.echo_time_s, "field_t": SETTINGS.field_t}
_REACH_MM = 40.0
_TEXT = "The plane and the focus follow the lesion through shallow breaths, and k-space is compared line by line. "


def sonicate(session: Session) -> Review:
    engine, suite = session.engine, session.suite
    engine.command("set_plane", plane_to_organ=CORONAL)
    engine.command("set_target", target_organ_mm=TARGET_ORGAN_MM, reach_mm=_REACH_MM)
    suite.send("depth", scale=0.6)  # So short a run of baselines cannot cover deep breaths.
    baselines = session.task("Recording baselines", "record_baselines", 13, None, **_SCAN)
    suite.send("depth", scale=0.5)
    session.arm_until_open()
    suite.send("sonicate", power_w=_POWER_W, seconds=_HEATING_S, mode="steered")
    session.run("Sonicating", _HEATING_S, session.arm)  # Again, if a busy computer has latched the gate.
    session.run("Cooling", 2.4)
    engine.command("disarm")
    return partial(_review, suite.heat_truth(), baselines["summary"][0])


def _review(truth: HeatTruth, baselines: str, record: Record) -> Findings:
    curve = Temperatures(record).curve()
    times_s, peak_c = curve["time_s"], curve["peak_c"]
    if not np.isfinite(peak_c).any():
        return Findings([baselines, "Sonication: no frame was valid"])
    stamps = record.readouts.during(times_s[0], times_s[-1]).times()
    simulated_s = times_s - np.min(stamps.time_s - stamps.source_time_s) - CLOCK_START_S
    true_c = np.array([truth.change_c(min(time_s, truth.time_s[-1])).max() for time_s in simulated_s])

    maps, over_time = heat_sections(TimeAxes(record), spans_of(record, record.events()))
    assert over_time.picture is not None
    over_time.picture.axes[0].plot(times_s, true_c, "--", color=ORANGE, label="Simulated truth")
    legend_above(over_time.picture.axes[0])
    hottest = np.nanargmax(peak_c)
    peak = f"{peak_c[hottest]:+.1f} C (SD {curve['peak_uncertainty_c'][hottest]:.1f})"
    fact = (
        f"Sonication: {truth.energy_j[-1]:.0f} J; a peak of {peak}, truly {true_c[hottest]:+.1f} C, "
        f"with {np.isfinite(peak_c).sum()} of {len(peak_c)} frames valid"
    )
    maps = replace(maps, text=_TEXT + maps.text, facts=[baselines, *maps.facts])
    return Findings([fact], {"temperature": maps, "peak": over_time})
