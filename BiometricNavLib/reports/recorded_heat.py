"""The temperatures and the dose that a record holds."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize

from BiometricNavLib.geometry import posed
from BiometricNavLib.procedure.comparison import labelled
from BiometricNavLib.procedure.engine_objects import SCANS, TARGET
from BiometricNavLib.procedure.record import Record
from BiometricNavLib.procedure.rows import Event
from BiometricNavLib.procedure.temperatures import TemperatureFrame, Temperatures
from BiometricNavLib.procedure.time_axes import TimeAxes
from BiometricNavLib.reports.history import GREEN, Spans
from BiometricNavLib.reports.images import Upright
from BiometricNavLib.reports.page import Section, millimetres
from BiometricNavLib.reports.spans import TimeBins
from BiometricNavLib.reports.style import BLUE, RED, panels
from BiometricNavLib.reports.targets import ACTUAL, mark
from BiometricNavLib.signals import ScanImage
from BiometricNavLib.thermometry.dose import LETHAL_CEM43

_SHOWN_C, _CLOSE_UP_MM = 3.0, 25.0


def sonication_sections(record: Record, events: list[Event]) -> list[Section]:
    """A row each time that the therapy device went on, or changed its power."""
    changes = [event for event in events if event.kind == "sonication"]
    ends_s = [*(event.time_s for event in changes[1:]), record.duration_s]
    active = [(event, end_s) for event, end_s in zip(changes, ends_s, strict=False) if event.details.get("active")]
    if not active:
        return []
    rows, curve = [["From (s)", "For (s)", "Power (W)", "Peak rise (°C)"]], Temperatures(record).curve()
    for (event, end_s), next_s in zip(active, [*(event.time_s for event, _ in active[1:]), np.inf], strict=True):
        peaks_c = curve["peak_c"][(curve["time_s"] >= event.time_s) & (curve["time_s"] < next_s)]
        peak = f"{np.nanmax(peaks_c):.1f}" if np.isfinite(peaks_c).any() else "not measured"
        rows.append([f"{event.time_s:,.1f}", f"{end_s - event.time_s:,.1f}", f"{event.details['power_w']:g}", peak])
    text = "The times include any pauses by the gate. The peak is the greatest that was measured before the next row."
    return [Section("Sonications", text, table=rows)]


def heat_sections(axes: TimeAxes, spans: Spans) -> list[Section]:
    stored = Temperatures(axes.record)
    curve = stored.curve()
    if not len(times_s := curve["time_s"]):
        return []
    measured = np.isfinite(peak_c := curve["peak_c"])
    facts = [f"Frames: {measured.sum():,} measured, {(~measured).sum():,} invalid"]
    figure, (panel,) = panels(1, 1, 3.2)
    margin_c, bins = 2 * curve["peak_uncertainty_c"], TimeBins.over(times_s[0], times_s[-1])
    panel.fill_between(times_s, peak_c - margin_c, peak_c + margin_c, color=BLUE, alpha=0.2, lw=0, label="± 2 SD")
    panel.plot(times_s, peak_c, color=BLUE, marker="." if len(times_s) < 300 else "", label="Peak")
    opened = [span for span in spans.get("Gate open", []) if span[0] <= times_s[-1] and span[1] >= times_s[0]]
    for marked, colour, label in ((opened, GREEN, "Gate open"), (np.repeat(times_s[~measured], 2), RED, "Invalid")):
        where = panel.get_xaxis_transform()
        bins.shade(panel, bins.touched(marked), (0, 1), colour, alpha=0.25, transform=where, label=label)
    panel.set(xlabel="Time (s)", ylabel="Peak rise (°C)")
    panel.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False)
    over_time = Section("Temperature over time", picture=figure)
    hottest, last = stored.at(times_s[np.argmax(np.where(measured, peak_c, -np.inf))]), stored.at(times_s[-1])
    if not (measured.any() and hottest and last and np.isfinite(hottest.change_c).any()):
        return [Section("Temperature", facts=[*facts, "Result: nothing could be measured"]), over_time]
    return [_maps_section(axes, hottest, last, facts), over_time]


def _maps_section(axes: TimeAxes, hottest: TemperatureFrame, last: TemperatureFrame, facts: list[str]) -> Section:
    pixel_mm2 = np.linalg.norm(np.cross(*last.ijk_to_organ[:3, :2].T))
    doses = last.dose_cem43, last.dose_lower_cem43, last.dose_upper_cem43
    area, least, most = (pixel_mm2 * np.sum(dose >= LETHAL_CEM43) for dose in doses)
    facts = [
        *facts,
        f"Peak rise: {hottest.peak_c:.1f} °C (SD {hottest.peak_uncertainty_c:.1f}) at {hottest.time_s:,.1f} s",
        f"Area over {LETHAL_CEM43:.0f} CEM43 minutes: {area:.0f} mm² (bounds {least:.0f} and {most:.0f})",
    ]
    if not hottest.peak_c > 2 * hottest.peak_uncertainty_c:
        return Section("Temperature", facts=[*facts, "Result: no heating found"])
    # By lower bounds, so that a noisy pixel at the tissue's edge is not taken for the spot.
    spot = _greatest(hottest.change_c - 2 * hottest.uncertainty_c)
    spot_mm = posed(hottest.ijk_to_organ, spot)
    facts.append(f"Hottest pixel at rest: {millimetres(spot_mm)} (RAS mm)")
    if (target_mm := _target_mm(axes, hottest)) is not None:
        facts.append(f"Hottest pixel from the target: {np.linalg.norm(spot_mm - target_mm):.1f} mm")
    figure, cells = panels(1, 2, 5.2)
    dosed = _greatest(last.dose_lower_cem43 if (last.dose_lower_cem43 >= 1).any() else last.dose_cem43)
    maps = [
        (
            "Hottest",
            hottest,
            hottest.change_c,
            spot,
            Normalize(_SHOWN_C, max(hottest.peak_c, 2 * _SHOWN_C)),
            "Rise (°C)",
        ),
        ("Last", last, last.dose_cem43, dosed, LogNorm(1, 1e4), "Dose (CEM43 minutes)"),
    ]
    for panel, (title, frame, values, ijk, norm, label) in zip(cells, maps, strict=True):
        view = _draw_map(axes, panel, frame, ijk[2], values[ijk[2]], norm)
        figure.colorbar(panel.collections[-1], ax=panel, location="bottom", label=label, shrink=0.7)
        if (target_mm := _target_mm(axes, frame)) is not None:
            mark(panel, view, target_mm, ACTUAL, "+", "target")
        x, y = view.place_mm(posed(frame.ijk_to_organ, ijk))
        panel.set(xlim=(x - _CLOSE_UP_MM, x + _CLOSE_UP_MM), ylim=(y - _CLOSE_UP_MM, y + _CLOSE_UP_MM), aspect=1)
        panel.set_title(f"{title} frame, {frame.time_s:,.1f} s")
    text = f"{2 * _CLOSE_UP_MM:g} mm across, in the organ frame. Purple is unmeasured; the cross is the gate's target."
    return Section("Temperature", text, facts, figure)


def _greatest(values: np.ndarray) -> np.ndarray:
    """Its column, row and slice."""
    return np.array(np.unravel_index(np.argmax(np.nan_to_num(values, nan=-np.inf)), values.shape)[::-1])


def _target_mm(axes: TimeAxes, frame: TemperatureFrame) -> np.ndarray | None:
    return labelled(axes.element(TARGET, frame.time_s).content).get(TARGET) if TARGET in axes.names() else None


def _draw_map(
    axes: TimeAxes, panel: Axes, frame: TemperatureFrame, k: int, values: np.ndarray, norm: Normalize
) -> Upright:
    """Over the scanner's image of that time, if that lay in the same plane."""
    slice_to_organ = frame.ijk_to_organ.copy()
    slice_to_organ[:, 3] = frame.ijk_to_organ @ [0, 0, k, 1]
    background = ScanImage(np.zeros((1, *values.shape)), slice_to_organ, 0)
    if SCANS in axes.names() and (image := axes.element(SCANS, frame.time_s).content):
        same_slices = len(image.pixels) == len(frame.change_c)
        if same_slices and np.allclose(image.ijk_to_ras, frame.ijk_to_organ, atol=0.5):
            background = ScanImage(image.pixels[k : k + 1], slice_to_organ, 0)
    view = Upright.of(background)
    view.draw(panel, 1.6 * view.white)
    j, i = np.indices([size + 1 for size in values.shape]) - 0.5
    corners = (posed(slice_to_organ, np.stack([i, j, 0 * i], axis=-1)) - view.centre_ras_mm) @ view.axes_ras.T
    x, y = np.moveaxis(corners, -1, 0)
    panel.pcolormesh(x, y, np.where(np.isnan(values), 0.15, np.nan), cmap="plasma", vmin=0, vmax=1, alpha=0.6)
    panel.pcolormesh(x, y, np.where(values >= norm.vmin, values, np.nan), cmap="autumn", norm=norm)
    return view
