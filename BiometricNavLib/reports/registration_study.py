"""Pictures of a registration study: maps of the maximum and the mean error, and their distributions."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from BiometricNavLib.reports.page import Section
from BiometricNavLib.reports.style import BLUE, ORANGE, panels
from BiometricNavLib.simulation.deformation.study import Study

_PLANES = {"axial": 0, "sagittal": 2, "coronal": 1}
_TEXT = (
    "Each voxel of the gland has a maximum and a mean error over the cases. Ranges are the 5th and 95th percentiles "
    "over the voxels. The planes go through the gland's centre, in the radiological convention; the probe presses "
    "from behind. Each row has its own scale."
)


def study_section(study: Study) -> Section:
    return Section(study.name, _TEXT, study.summary(), error_picture(study))


def error_picture(study: Study) -> Figure:
    n_rows = len(study.maps)
    figure, axes = panels(n_rows, 7, 0.5 + 1.75 * n_rows, width_ratios=[1] * 6 + [1.6])
    figure.suptitle(f"{study.name}: target registration error in {study.n_cases} cases")
    for row, (name, maps) in zip(axes.reshape(n_rows, 7), study.maps.items(), strict=True):
        both = {"Maximum": maps.max_mm, "Mean": maps.mean_mm}
        top_mm = max(float(np.nanmax(both["Maximum"])), 0.1)
        for views, colour, (kind, values_mm) in zip((row[:3], row[3:6]), (ORANGE, BLUE), both.items(), strict=True):
            for view, plane in zip(views, _PLANES, strict=True):
                image = _draw_plane(view, values_mm, plane, top_mm)
                view.set_title(f"{kind}, {plane}", fontsize=8)
            row[6].hist(values_mm[np.isfinite(values_mm)], 30, range=(0, top_mm), color=colour, alpha=0.7, label=kind)
        row[0].set_ylabel(name.replace(" ", "\n"))
        figure.colorbar(image, ax=row[5], shrink=0.75, label="mm")
        row[6].set(yticks=[], xlabel="Error, mm")
    axes[6].legend(fontsize=7, frameon=False)
    return figure


def _draw_plane(view: Axes, values_mm: np.ndarray, plane: str, top_mm: float) -> AxesImage:
    cut = np.take(values_mm, len(values_mm) // 2, _PLANES[plane])
    view.set(xticks=[], yticks=[])
    view.spines[:].set_visible(False)
    return view.imshow(cut[::-1, ::-1], "viridis", vmin=0, vmax=top_mm)
