"""Measures where the tissue lies in each bin."""

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from BiometricNavLib.mri.compensation import Compensator, combined_magnitude, find_seam
from BiometricNavLib.mri.poses import compose, inverse
from BiometricNavLib.mri.rigid import RigidMatcher
from BiometricNavLib.progress import Progress
from BiometricNavLib.pseudoposition.bins import Bins

_SHARED = 0.3  # of what two bins know
_N_POINTS = 200


class BinRegistration:
    """Registers `bins` on the tissue that `weights` select in the `first` of them.

    A bin's pose is not quite its seed's: it is that of the few lines that hold most of the image's edges.
    """

    def __init__(self, bins: Bins, weights: np.ndarray, first: int) -> None:
        self.bins, self._weights, self._first = bins, weights, first
        self.turns = True
        """False once the followed tissue has proved to be round, so that its rotation cannot be seen."""
        self._scan, image = bins.scan, bins.images[first]
        self._image_of = Compensator(bins.scan, find_seam(image))
        self._pixel_mm = bins.scan.spacing_mm[:2]

        lines, samples = bins.scan.line_numbers[bins.shots[first]], bins.scan.readouts[bins.shots[first]]
        per_column = 2 * np.pi * (np.arange(samples.shape[2]) / samples.shape[2] - 0.5)
        per_row = 2 * np.pi * (lines[:, None] / image.shape[0] - 0.5)
        power = np.square(np.abs(samples), dtype=float).sum(axis=1) * np.exp(-(per_row**2 + per_column**2))
        self._shares = np.zeros((3, image.shape[0]))
        self._shares[:2, lines] = (power * per_column**2).sum(axis=1), (power * per_row**2).sum(axis=1)
        self._shares /= self._shares.sum(axis=1, keepdims=True) + 1e-300
        self._shares[2] = self._shares[:2].mean(axis=0)

        rows, columns = np.nonzero(image * weights >= 0.3 * (image * weights).max())
        x, y = (columns - image.shape[1] // 2) * self._pixel_mm[0], (rows - image.shape[0] // 2) * self._pixel_mm[1]
        self.points = np.column_stack([x, y, np.zeros(len(x))])[:: len(x) // _N_POINTS + 1]
        """Some of the bright, followed pixels, as poses without rotation."""

    def average(self, shots: np.ndarray, values: np.ndarray) -> np.ndarray:
        """(3, bins, n): the readouts' `values` over each bin's `shots`, as each component of a pose weighs them."""
        shares = self._shares[:, self._scan.line_numbers[shots[0]]] + 1e-12
        return np.einsum("cl,bln->cbn", shares / shares.sum(axis=1, keepdims=True), values[shots])

    def independent(self) -> np.ndarray:
        """(3, bins, bins): for each component, whether two bins rest on different readouts."""
        shots = self.bins.shots
        shares = self._shares[:, self._scan.line_numbers[shots[0]]]
        overlap = np.stack([(shots == one) @ shares.T for one in shots]).transpose(2, 0, 1)
        return (overlap < _SHARED) & ~np.eye(len(shots), dtype=bool)

    def outwards(self, progress: Progress) -> tuple[np.ndarray, np.ndarray]:
        """Each bin's pose (bins, 3) against the first, and the share of variance that it leaves.

        Each starts from its nearest registered bin, so the motion may be large.
        """
        images, first, apart = self.bins.images, self._first, cdist(self.bins.seeds, self.bins.seeds)
        match = RigidMatcher(images[first], self._weights, self._pixel_mm, self.turns)
        poses, unexplained, done = np.zeros((len(apart), 3)), np.zeros(len(apart)), np.arange(len(apart)) == first
        while not done.all():
            progress("Registering the bins", done.mean())
            known, new = np.unravel_index(np.where(done[:, None] & ~done, apart, np.inf).argmin(), apart.shape)
            poses[new], unexplained[new] = match(images[new], poses[known])
            done[new] = True
        far = np.argsort(apart[first])[len(apart) // 2 :: len(apart) // 8 + 1]
        if self.turns and np.mean([match.shows_rotation(images[each], poses[each]) for each in far]) < 0.6:
            self.turns = False
            return self.outwards(progress)
        return poses, unexplained

    def corrected(self, shots: np.ndarray, poses: np.ndarray, progress: Progress) -> np.ndarray:
        """Images of (bins, lines) with each readout moved back by its pose in the scan's plane."""
        in_own_plane, images = compose(inverse(self._scan.applied), poses), list[np.ndarray]()
        for of_bin in shots:
            progress("Refining the motion", len(images) / len(shots))
            images.append(combined_magnitude(self._image_of(of_bin, in_own_plane[of_bin])))
        return np.array(images)

    def left_over(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The small pose of each corrected image against their median, and the share of variance that it leaves."""
        match = RigidMatcher(np.median(images, axis=0), self._weights, self._pixel_mm, self.turns)
        poses, unexplained = zip(*(match(image, np.zeros(3), near=True) for image in images), strict=True)
        return np.array(poses), np.array(unexplained)

    def rms_apart(self, poses: np.ndarray, others: np.ndarray) -> float:
        """In millimetres, between where two sets of poses (n, 3) put the followed tissue."""
        steps = (compose(poses[:, None], self.points) - compose(others[:, None], self.points))[..., :2]
        return float(np.sqrt(2 * np.mean(steps**2)))


def followed_weights(images: np.ndarray, region: np.ndarray | None) -> np.ndarray:
    """What to register in (bins, rows, columns): the `region`, a mask of any resolution, or without one what moves.

    The edges of what stands still, such as the body's wall, would hold the organ back.
    """
    if region is not None and region.size:
        zoom = np.divide(images.shape[1:], region.shape)
        return ndimage.zoom(region.astype(float), zoom, order=1, grid_mode=True, mode="nearest")
    smooth = ndimage.gaussian_filter(images / images.max(), 1.5, axes=(1, 2), mode="wrap")
    change = smooth.std(axis=0)
    slope, most = np.hypot(*np.gradient(smooth.mean(axis=0))) + 1e-12, np.quantile(change, 0.98)
    moved_px = np.median((change / slope)[change >= most])
    still_edges = change < slope * min(1.4, moved_px / 4)
    weights = (change / (0.3 * most + 1e-12)).clip(max=1) ** 2
    return weights * np.where(ndimage.binary_dilation(still_edges), 0.02, 1)
