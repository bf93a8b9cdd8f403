"""A virtual prostate biopsy: a pelvis that deforms and moves, a device that can slip, and the images of both."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk  # noqa: N813

from BiometricNavLib.biopsy.calibration import Calibration
from BiometricNavLib.biopsy.case import Device
from BiometricNavLib.biopsy.needle import Needle
from BiometricNavLib.biopsy.transrectal import Transrectal
from BiometricNavLib.geometry import posed
from BiometricNavLib.registration.points import FLIP
from BiometricNavLib.simulation import biopsy_images as draw
from BiometricNavLib.simulation.deformation.mechanics import random_load
from BiometricNavLib.simulation.deformation.motion import Motion, deform
from BiometricNavLib.simulation.deformation.pelvis import Pelvis, synthetic_pelvis

NOISE = 16.0
"""The gland's signal is about 20 times as much."""
_FIDUCIAL_SIGNAL = 700.0
_OTHER_DAY_RAS_MM = np.array([12.0, -18.0, 25.0])
_SHIFT_MM, _TURN_DEG, _SLIP_MM, _SLIP_DEG = 4.0, 3.0, 4.0, 1.0


@dataclass(eq=False)
class VirtualBiopsy:
    """The same fields always give the same images."""

    device: Device
    seed: int = 0
    n_moves: int = 0
    """How often the patient has moved. Each time the gland is deformed afresh, and the device is pushed aside."""

    def __post_init__(self) -> None:
        self._motions: dict[int, Motion] = {}
        self._anatomies: dict[int, sitk.Image] = {}

    @cached_property
    def pelvis(self) -> Pelvis:
        return synthetic_pelvis(self.seed, (0.75, 0.75, 1.5))

    def diagnosis(self) -> tuple[sitk.Image, sitk.Image, dict[str, np.ndarray]]:
        """The volume, the gland's mask and the targets, from a day when the patient lay elsewhere in the scanner."""
        volume = draw.with_noise(sitk.BinShrink(self.pelvis.volume, (1, 1, 2)), NOISE, self.seed)
        gland = sitk.Image(self.pelvis.gland)
        for image in (volume, gland):
            image.SetOrigin(image.GetOrigin() + _OTHER_DAY_RAS_MM * FLIP)
        return volume, gland, self._named(self.pelvis.targets_ras_mm + _OTHER_DAY_RAS_MM)

    def planning_volume(self) -> sitk.Image:
        return self._scanned(self._anatomy(), 0)

    def calibration_volume(self) -> sitk.Image:
        """The transrectal device is at zero rotation."""
        pose = self.frame_to_ras
        if isinstance(self.device, Transrectal):
            sagittal = draw.pose_of((0, 90, 0), posed(pose, np.array([-20.0, 0, -12])))
            around = sitk.Resample(self._anatomy(), draw.blank_image(sagittal, (140, 110, 21), (1, 1, 2)))
            return self._scanned(draw.with_markers(around, self.device, pose, _FIDUCIAL_SIGNAL), 1)
        axial = draw.blank_image(draw.pose_of(origin_ras_mm=(0, 0, -100)), (192, 192, 32), (0.8, 0.8, 2.4))
        return self._scanned(draw.with_z_frame(axial, pose, _FIDUCIAL_SIGNAL, self.device.frame), 1)

    def confirmation_volume(self, needle: Needle) -> sitk.Image:
        return self._scanned(draw.with_needle(self._anatomy(), needle), 2 + int(abs(needle.tip_ras_mm.sum()) * 100))

    def true_needle(self, believed: Calibration, expected: Needle) -> Needle:
        """Where a needle really goes that is set to reach `expected` under a calibration."""
        if isinstance(self.device, Transrectal):
            settings = self.device.aim(believed, expected.core_ras_mm(self.device.overshoot_mm)).settings
            return self.device.needle_at(Calibration(self.frame_to_ras), *map(float, settings.values()))
        return Needle(*posed(self.frame_to_ras @ np.linalg.inv(believed.frame_to_ras), expected.ends_ras_mm))

    @property
    def targets_ras_mm(self) -> dict[str, np.ndarray]:
        """Where they really are now."""
        return self._named(self._motion().to_current(self.pelvis.targets_ras_mm))

    @property
    def frame_to_ras(self) -> np.ndarray:
        """Where the device really is now."""
        rng = np.random.default_rng([self.seed, 1, self.n_moves])
        slip = draw.pose_of(_some_way(rng, _SLIP_DEG), (_SLIP_MM * (self.n_moves % 2 - 0.5), 0, rng.uniform(-1, 1)))
        if isinstance(self.device, Transrectal):
            return slip @ draw.pose_of((0, 0, 90), (0, -34, -68))
        return slip @ draw.pose_of(origin_ras_mm=(0, 5, -100))

    def _motion(self) -> Motion:
        if self.n_moves not in self._motions:
            rng = np.random.default_rng([self.seed, 0, self.n_moves])
            shift_mm = _some_way(rng, _SHIFT_MM) * min(self.n_moves, 1)
            shift_mm[1] = abs(shift_mm[1])  # the probe is behind the gland
            self._motions[self.n_moves] = deform(
                self.pelvis.gland, random_load(rng), shift_mm, _some_way(rng, _TURN_DEG)
            )
        return self._motions[self.n_moves]

    def _anatomy(self) -> sitk.Image:
        """In axial slices of 3 mm, with the probe."""
        if self.n_moves not in self._anatomies:
            thin = draw.blank_image(np.eye(4), (144, 144, 52), (0.75, 0.75, 1.5))
            image = sitk.BinShrink(self._motion().image(self.pelvis.volume, thin), (1, 1, 2))
            if isinstance(self.device, Transrectal):
                image = draw.with_probe(image, self.device, self.frame_to_ras)
            self._anatomies[self.n_moves] = image
        return self._anatomies[self.n_moves]

    def _scanned(self, image: sitk.Image, number: int) -> sitk.Image:
        return draw.with_noise(
            image, NOISE, int(np.random.default_rng([self.seed, self.n_moves, number]).integers(2**31))
        )

    def _named(self, points_mm: np.ndarray) -> dict[str, np.ndarray]:
        return {f"T{number + 1}": point for number, point in enumerate(points_mm)}


def _some_way(rng: np.random.Generator, length: float) -> np.ndarray:
    vector = rng.standard_normal(3)
    return length * vector / np.linalg.norm(vector)
