"""Images of a Z-frame, of the transrectal device's markers and of a needle, drawn into any other image."""

import numpy as np
import SimpleITK as sitk  # noqa: N813
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from BiometricNavLib.biopsy.needle import Needle
from BiometricNavLib.biopsy.rods import ZFrame
from BiometricNavLib.biopsy.scan import Scan, frame_along, unit
from BiometricNavLib.biopsy.transrectal import Transrectal
from BiometricNavLib.geometry import LPS_TO_RAS, posed
from BiometricNavLib.simulation.deformation.grids import image_like

_SAMPLES_MM = 0.4


def pose_of(turn_deg: ArrayLike = (0, 0, 0), origin_ras_mm: ArrayLike = (0, 0, 0)) -> np.ndarray:
    """4 x 4, from a rotation vector."""
    pose = np.eye(4)
    pose[:3] = np.c_[Rotation.from_rotvec(np.array(turn_deg, float), degrees=True).as_matrix(), origin_ras_mm]
    return pose


def blank_image(centre_to_ras: np.ndarray, size: tuple[int, int, int], spacing_mm: tuple[float, ...]) -> sitk.Image:
    """With the identity for `centre_to_ras`, an axial stack about isocentre, as scanners store it."""
    to_lps = LPS_TO_RAS @ centre_to_ras @ LPS_TO_RAS
    image = sitk.Image(size, sitk.sitkFloat32)
    image.SetSpacing(spacing_mm)
    image.SetDirection(to_lps[:3, :3].ravel())
    image.SetOrigin(posed(to_lps, -(np.array(size) - 1) / 2 * spacing_mm))
    return image


def with_cylinders(image: sitk.Image, ends_ras_mm: np.ndarray, diameter_mm: float, value: float) -> sitk.Image:
    """Fill (cylinders, 2, 3) with `value`. Each voxel takes the share of its thickness that they cover."""
    scan = Scan.of(image)
    spacing_mm, size = scan.spacing_mm, np.array(image.GetSize())
    n_samples = int(np.ceil(spacing_mm[2] / _SAMPLES_MM))
    through = (np.arange(n_samples) + 0.5) / n_samples - 0.5
    share = np.zeros_like(scan.values)
    for ends in ends_ras_mm:
        to_local = np.linalg.inv(frame_along(unit(ends[1] - ends[0]), ends[0])) @ scan.ijk_to_ras
        length_mm, corners = np.linalg.norm(ends[1] - ends[0]), scan.to_ijk(ends)
        margin = diameter_mm / 2 / spacing_mm + 2
        low, high = (corners.min(axis=0) - margin).clip(0, size), (corners.max(axis=0) + margin).clip(0, size)
        ijk = np.indices(high.astype(int) - low.astype(int)).reshape(3, -1).T + low.astype(int)
        local = posed(to_local, ijk)
        near = np.hypot(local[:, 0], local[:, 1]) < diameter_mm / 2 + spacing_mm.max()
        x, y, z = np.moveaxis(local[near, None] + through[:, None] * to_local[:3, 2], -1, 0)
        across, along = diameter_mm / 2 - np.hypot(x, y), np.minimum(z, length_mm - z)
        covered = (across / spacing_mm[0] + 0.5).clip(0, 1) * (along / spacing_mm[0] + 0.5).clip(0, 1)
        np.maximum.at(share, tuple(ijk[near].T[::-1]), covered.mean(axis=1).astype(np.float32))
    return image_like(image, scan.values + share * (np.float32(value) - scan.values))


def with_noise(image: sitk.Image, sd: float, seed: int = 0) -> sitk.Image:
    """The magnitude, after complex noise."""
    values = sitk.GetArrayFromImage(image)
    real, imaginary = sd * np.random.default_rng(seed).standard_normal((2, *values.shape), np.float32)
    return image_like(image, np.hypot(values + real, imaginary).astype(np.float32))


def with_z_frame(image: sitk.Image, frame_to_ras: np.ndarray, value: float, frame: ZFrame | None = None) -> sitk.Image:
    frame = frame or ZFrame()
    return with_cylinders(image, posed(frame_to_ras, frame.ends_mm), frame.rod_diameter_mm, value)


def with_probe(image: sitk.Image, device: Transrectal, frame_to_ras: np.ndarray) -> sitk.Image:
    """The transrectal probe gives no signal."""
    return with_cylinders(image, posed(frame_to_ras, device.probe_ends_mm[None]), 2 * device.probe_radius_mm, 0)


def with_markers(
    image: sitk.Image, device: Transrectal, frame_to_ras: np.ndarray, value: float, rotation_deg: float = 0
) -> sitk.Image:
    """The probe and the four markers in their housings, with the rotation dial at `rotation_deg`."""
    centres, directions = device.markers_mm()
    turned = frame_to_ras @ pose_of((0, 0, device.sense * rotation_deg))

    def ends(length_mm: float) -> np.ndarray:
        return posed(turned, centres[:, None] + directions[:, None] * np.array([[-0.5], [0.5]]) * length_mm)

    image = with_probe(image, device, frame_to_ras)
    image = with_cylinders(image, ends(device.marker_length_mm + 8), device.marker_diameter_mm + 8, 0)
    return with_cylinders(image, ends(device.marker_length_mm), device.marker_diameter_mm, value)


def with_needle(image: sitk.Image, needle: Needle, void_diameter_mm: float = 3.0) -> sitk.Image:
    return with_cylinders(image, needle.ends_ras_mm[None], void_diameter_mm, 0)
