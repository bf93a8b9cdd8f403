"""The objects that were kept in a record, and the transforms between their times."""

import numpy as np

from BiometricNavLib.procedure import engine_objects
from BiometricNavLib.procedure.catalogue import Link
from BiometricNavLib.procedure.time_axes import TimeAxes
from BiometricNavLib.reports.history import listed
from BiometricNavLib.reports.images import Upright
from BiometricNavLib.reports.page import Section, millimetres
from BiometricNavLib.reports.style import panels
from BiometricNavLib.signals import ScanImage

_MOST_IMAGES, _N_COLUMNS = 12, 4


def object_sections(axes: TimeAxes) -> list[Section]:
    names = [name for name in axes.names() if name not in engine_objects.NAMES]
    sections = [_links_section(axes, names)] if axes.links() else []
    if images := [version for name in names for version in axes.versions(name) if version.kind == "image"]:
        images.sort(key=lambda version: version.original_s)
        shown = [images[row] for row in np.unique(np.linspace(0, len(images) - 1, _MOST_IMAGES).round().astype(int))]
        n_rows = -(-len(shown) // _N_COLUMNS)
        figure, cells = panels(n_rows, _N_COLUMNS, 3 * n_rows)
        for panel, version in zip(cells, shown, strict=False):
            image = axes.content(version)
            Upright.of(ScanImage(image.pixels, image.ijk_to_ras, 0)).draw(panel)
            panel.set_title(f"{version.name[:24]}, {version.original_s:,.1f} s", fontsize=11, parse_math=False)
        for panel in cells[len(shown) :]:
            panel.remove()
        text = f"The middle slices of {len(shown)} of {len(images):,}, as acquired, in radiological convention."
        sections.append(Section("Kept images", text, picture=figure))
    rows = [["Object", "Time (s)", "Kind", "Source", "Details"]]
    for version in sorted((each for name in names for each in axes.versions(name)), key=lambda each: each.original_s):
        details = version.details | (axes.content(version) if version.kind == "dictionary" else {})
        source = version.source + " (override)" * version.override
        rows.append([version.name, f"{version.original_s:,.1f}", version.kind, source, listed(details)])
    return [*sections, Section("Versions", table=rows)] if names else sections


def _links_section(axes: TimeAxes, names: list[str]) -> Section:
    def cells(link: Link) -> list[str]:
        times = f"{link.start_s:,.1f} to {link.end_s:,.1f}"
        uncertainty = millimetres(link.uncertainty_mm) if link.digest else ""
        state = link.state + ", as an override" * link.override
        return [link.anatomy, times, link.source, uncertainty, state, listed(link.details)]

    facts = []
    for version in axes.newest():
        if version.name in names and version.kind in ("points", "line", "pose"):
            placed = axes.place(version, at_rest=True)
            if placed.disagreement_mm > 0:
                verdict = "MORE than" if placed.conflict else "within what"
                apart = f"{placed.disagreement_mm:.1f} mm at the end, {verdict} their uncertainties explain"
                facts.append(f"Disagreement on {version.name}: {apart}")
    rows = [["Anatomy", "Times (s)", "Source", "Uncertainty (mm)", "State", "Details"], *map(cells, axes.links())]
    return Section("Registrations", "Only those that are approved move anything.", facts, table=rows)
