"""Pictures of a registration: the plan's edges on the current images, before and after."""

from collections.abc import Iterator, Sequence

import numpy as np
import SimpleITK as sitk  # noqa: N813
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from BiometricNavLib.files.targets import Targets
from BiometricNavLib.geometry import posed
from BiometricNavLib.registration.images import image_of
from BiometricNavLib.registration.patches import as_acquired
from BiometricNavLib.registration.points import to_current
from BiometricNavLib.registration.result import Registration
from BiometricNavLib.registration.volume import Volume
from BiometricNavLib.reports.style import ORANGE, RED, name_directions, panels

_SIDE = 260
_MOST_VIEWS = 3
_CYAN = "#35d0e8"
_VIEWS = {"Sagittal": ((0, -1, 0), (0, 0, -1)), "Coronal": ((-1, 0, 0), (0, 0, -1)), "Axial": ((-1, 0, 0), (0, -1, 0))}
"""For each RAS normal: the directions that radiologists show rightward and downward."""


def before_after(
    planning: sitk.Image, current: Sequence[sitk.Image], result: Registration, targets: Targets | None = None
) -> Figure:
    """Up to three planes of the current images. Targets are projected onto each."""
    about = Volume.of(planning if result.uncertainty_map is None else result.uncertainty_map)
    corners = about.corners_ras_mm
    centre = np.nan_to_num(to_current(result.rigid, corners.mean(axis=0))[0])
    views = sorted(_planes(current, centre), key=lambda view: view[0])[:_MOST_VIEWS]
    figure, axes = panels(2, len(views), 7.6)
    planning = sitk.Cast(planning, sitk.sitkFloat32)
    rows = [("before", sitk.Transform()), ("after" if result.valid else "rejected", result.attempt)]
    for column, (_, image, origin, normal) in enumerate(views):
        name, ijk_to_ras = _view(origin, normal, np.ptp(corners, axis=0).max() / _SIDE)
        grid = image_of(np.zeros((1, _SIDE, _SIDE), np.float32), ijk_to_ras)
        seen = _resampled(image, grid, sitk.Transform())
        for row, (stage, transform) in enumerate(rows):
            panel = axes[row * len(views) + column]
            _overlay(panel, seen, _resampled(planning, grid, transform))
            name_directions(panel, ijk_to_ras[:3, 0], -ijk_to_ras[:3, 1])
            panel.set_title(f"{name}, {stage}", color=RED if stage == "rejected" else "black")
            if targets and stage != "rejected":
                _mark(panel, targets.names, posed(np.linalg.inv(ijk_to_ras), to_current(transform, targets.ras_mm)))
    figure.suptitle("Outlines of the planning volume on the current images" + ": NOT VALID" * (not result.valid))
    return figure


def _planes(
    current: Sequence[sitk.Image], centre: np.ndarray
) -> Iterator[tuple[float, sitk.Image, np.ndarray, np.ndarray]]:
    """Each slice, and three cuts through each volume: the distance from the centre, the image, a point, the normal."""
    for image in current:
        volume = as_acquired(Volume.of(image))
        normals = (volume.kji_to_ras[:3, :3] / volume.spacing_mm).T
        if len(volume.values) > 1:
            yield from ((0.0, image, centre, normal) for normal in normals)
        else:
            gap_mm = (volume.kji_to_ras[:3, 3] - centre) @ normals[0]
            yield abs(gap_mm), image, centre + gap_mm * normals[0], normals[0]


def _view(centre: np.ndarray, normal: np.ndarray, pixel_mm: float) -> tuple[str, np.ndarray]:
    name = list(_VIEWS)[np.abs(normal).argmax()]
    basis, signs = np.linalg.qr(np.transpose([normal, *_VIEWS[name]]))
    ijk_to_ras = np.eye(4)
    ijk_to_ras[:3, :3] = (basis * np.sign(signs.diagonal()))[:, [1, 2, 0]] * pixel_mm
    ijk_to_ras[:3, 3] = centre - ijk_to_ras[:3, :2].sum(axis=1) * (_SIDE - 1) / 2
    return name, ijk_to_ras


def _resampled(image: sitk.Image, grid: sitk.Image, transform: sitk.Transform) -> np.ndarray:
    return sitk.GetArrayFromImage(sitk.Resample(image, grid, transform, sitk.sitkLinear, np.nan, sitk.sitkFloat32))[0]


def _overlay(panel: Axes, seen: np.ndarray, planned: np.ndarray) -> None:
    shown = seen[np.isfinite(seen)]
    low, high = np.percentile(shown, [1, 99.5]) if shown.size else (0, 1)
    panel.imshow(seen, cmap="gray", norm=PowerNorm(0.7, low, high, clip=True))
    if (known := planned[np.isfinite(planned)]).size and known.min() < (level := known.mean()) < known.max():
        filled = Volume(np.where(np.isfinite(planned), planned, level)[None].astype(np.float32), np.eye(4))
        smooth = np.ma.masked_array(filled.smoothed(2.0).values[0], ~np.isfinite(planned))
        panel.contour(smooth, [level], colors=ORANGE, linewidths=0.8)
    panel.set(xlim=(0, _SIDE - 1), ylim=(_SIDE - 1, 0), xticks=[], yticks=[], facecolor="black")


def _mark(panel: Axes, names: Sequence[str], indices: np.ndarray) -> None:
    panel.plot(indices[:, 0], indices[:, 1], "+", color=_CYAN, markersize=10)
    for name, (x, y, _) in zip(names[:30], indices, strict=False):
        panel.annotate(name[:20], (x, y), (5, 5), textcoords="offset points", color=_CYAN, parse_math=False)
