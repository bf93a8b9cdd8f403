"""Pictures of heating and dose. Images keep their stored orientation, so that a focus can be read off the axes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from BiometricNavLib.reports.page import Section
from BiometricNavLib.reports.style import BLUE, GREY, RED, panels
from BiometricNavLib.thermometry.dose import LETHAL_CEM43
from BiometricNavLib.thermometry.frame import HEATING, INVALID, NO_HEATING
from BiometricNavLib.thermometry.series import BASELINE, Heating

_SHOWN_C = 3.0
_CLOSE_UP_MM = 15.0
_UNMEASURED, _CONTOUR = "#4b3f72", "#00e676"
_WARM = LinearSegmentedColormap.from_list("warm", ["#a50f15", "#f4511e", "#ffc107", "#fffde7"])
_COLD = "#40c4ff"


def findings(heating: Heating, pixel_mm: ArrayLike) -> list[str]:
    """Lines of "name: value", alarms first."""
    lines = [f"ALARM at {alarm.time_s:.1f} s: {alarm.message}" for alarm in heating.alarms]
    n_baselines, n_invalid = heating.states.count(BASELINE), heating.states.count(INVALID)
    n_measured = len(heating.states) - n_baselines - n_invalid
    lines.append(f"Frames: {n_baselines} baselines, {n_measured} measured, {n_invalid} invalid")
    if (frame := _hottest_frame(heating)) is None:
        return [*lines, "Result: nothing could be measured"]
    pixel_mm2 = np.broadcast_to(pixel_mm, 2).prod()
    area, least, most = (pixel_mm2 * np.sum(dose >= LETHAL_CEM43) for dose in _doses(heating))
    row, column = _hottest_pixel(heating, frame)
    return [
        *lines,
        f"Result: {heating.state}",
        f"Peak change: {heating.peak_c[frame]:+.1f} C (SD {heating.peak_uncertainty_c[frame]:.1f}) "
        f"at {heating.times_s[frame]:.1f} s, row {row}, column {column}",
        f"Area over {LETHAL_CEM43:.0f} CEM43 minutes: {area:.0f} mm2 (bounds {least:.0f} and {most:.0f})",
        f"Unmeasured: {np.isnan(heating.dose_cem43).mean():.0%} of the image",
    ]


def heating_sections(title: str, heating: Heating, images: np.ndarray, arguments: Mapping[str, Any]) -> list[Section]:
    """`images` and `arguments` are what `temperature` was given for one slice."""
    pixel_mm = np.broadcast_to(arguments["pixel_mm"], 2)
    frame = _hottest_frame(heating)
    maps = None if frame is None else _maps(heating, frame, np.abs(images[frame]), pixel_mm)
    settings = [
        f"Method: {arguments['method']}",
        f"Scan: echo time {1e3 * arguments['echo_time_s']:g} ms, {arguments['field_t']:.4g} T, "
        f"pixels of {pixel_mm[0]:.3g} x {pixel_mm[1]:.3g} mm",
        f"Phase sign: {arguments['phase_sign']:+d}",
        f"Body temperature: {arguments['body_c']:g} C",
    ]
    reasons = " ".join(sorted(set(heating.reasons)))
    return [
        Section(title, facts=findings(heating, pixel_mm) + settings, picture=maps),
        Section(f"{title} over time", reasons, picture=_curve(heating)),
    ]


def notes_section(notes: list[str]) -> Section:
    return Section("Notes", facts=[f"{number}: {note}" for number, note in enumerate(notes, 1)] or ["None"])


def _doses(heating: Heating) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return heating.dose_cem43, heating.dose_lower_cem43, heating.dose_upper_cem43


def _hottest_frame(heating: Heating) -> int | None:
    """Of those after the baselines that measured anything."""
    measured = np.isin(heating.states, (HEATING, NO_HEATING)) & np.isfinite(heating.peak_c)
    return int(np.where(measured, heating.peak_c, -np.inf).argmax()) if measured.any() else None


def _hottest_pixel(heating: Heating, frame: int) -> tuple[int, int]:
    return divmod(int(np.nanargmax(heating.change_c[frame])), heating.change_c.shape[-1])


def _maps(heating: Heating, frame: int, magnitude: np.ndarray, pixel_mm: np.ndarray) -> Figure:
    figure, (whole, close, dose) = panels(1, 3, 5.2)
    change_c, aspect = heating.change_c[frame], pixel_mm[0] / pixel_mm[1]
    hottest_c = max(heating.peak_c[frame], 2 * _SHOWN_C)
    for panel, values in (whole, change_c), (close, change_c), (dose, heating.dose_cem43):
        panel.imshow(magnitude, "gray", vmin=0, vmax=1.4 * np.quantile(magnitude, 0.998) or 1)
        panel.locator_params(integer=True, nbins=6)
        _tint(panel, np.isnan(values), _UNMEASURED)
    for panel in whole, close:
        _tint(panel, change_c <= -_SHOWN_C, _COLD)
        warm = panel.imshow(np.ma.masked_less(change_c, _SHOWN_C), _WARM, vmin=_SHOWN_C, vmax=hottest_c)
    minutes = dose.imshow(np.ma.masked_less(heating.dose_cem43, 1), _WARM, norm=LogNorm(1, 1e4))
    figure.colorbar(warm, ax=[whole, close], location="bottom", aspect=50, label="Temperature change (°C)")
    figure.colorbar(minutes, ax=dose, location="bottom", aspect=23, extend="max", label="Dose (CEM43 minutes)")
    estimate, lower, upper = _doses(heating)
    for panel, values, style in (close, estimate, "-"), (dose, estimate, "-"), (dose, lower, ":"), (dose, upper, ":"):
        if (values >= LETHAL_CEM43).any():
            doublings = np.log2(np.nan_to_num(values).clip(1e-3) / LETHAL_CEM43)  # nearly linear in temperature
            panel.contour(doublings, [0], colors=_CONTOUR, linestyles=style, linewidths=1.5)

    centre = heating.focus if heating.state != HEATING and heating.focus else _hottest_pixel(heating, frame)
    rows, columns = (
        np.clip([at - reach, at + reach], -0.5, size - 0.5)
        for at, reach, size in zip(centre, np.maximum(_CLOSE_UP_MM / pixel_mm, 8), change_c.shape, strict=True)
    )
    whole.set(title=f"Hottest frame, {heating.times_s[frame]:.1f} s", xlabel="Column", ylabel="Row", aspect=aspect)
    for panel, title in (close, "Close up"), (dose, "Final dose"):
        panel.set(title=title, xlabel="Column", xlim=columns, ylim=rows[::-1], aspect=aspect)
    key = [
        Line2D([], [], color=_CONTOUR, label=f"{LETHAL_CEM43:.0f} minutes"),
        Line2D([], [], color=_CONTOUR, linestyle=":", label="by the lower and upper bounds"),
        Patch(color=_COLD, label=f"colder by {_SHOWN_C:.0f} °C or more"),
        Patch(color=_UNMEASURED, label="unmeasured"),
    ]
    figure.legend(handles=key, loc="outside lower center", ncols=len(key), frameon=False)
    return figure


def _tint(panel: Axes, where: np.ndarray, colour: str) -> None:
    panel.imshow(np.ma.masked_where(~where, where), ListedColormap([colour]), interpolation="nearest")


def _curve(heating: Heating) -> Figure:
    figure, (panel,) = panels(1, 1, 3.4)
    times_s, peak_c, margin_c = heating.times_s, heating.peak_c, 2 * heating.peak_uncertainty_c
    panel.fill_between(times_s, peak_c - margin_c, peak_c + margin_c, color=BLUE, alpha=0.2, lw=0, label="± 2 SD")
    panel.plot(times_s, peak_c, ".-", color=BLUE, label="peak")
    edges_s = np.r_[times_s[0], (times_s[1:] + times_s[:-1]) / 2, times_s[-1]]
    for state, colour in (BASELINE, GREY), (INVALID, _UNMEASURED):
        if (marked := np.equal(heating.states, state)).any():
            where = {"transform": panel.get_xaxis_transform(), "fill": True, "alpha": 0.15 + 0.2 * (state == INVALID)}
            panel.stairs(marked.astype(float), edges_s, color=colour, label=state, **where)
    for number, alarm in enumerate(heating.alarms):
        panel.axvline(alarm.time_s, color=RED, label=None if number else "alarm")
    panel.set(xlabel="Time (s)", ylabel="Peak change (°C)")
    panel.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure
