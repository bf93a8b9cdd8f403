"""The run on a coarse, lightly smoothed grid, where the default method makes its decisions."""

import numpy as np

from BiometricNavLib.vessels.curves import centred, unit
from BiometricNavLib.vessels.images import binned, blurred, box_mean, dilated, robust_sd

_MOST_CELLS, _TILES = 256, 20
_LOUD = 12.0
_NOISE_FLOOR = 0.004
"""Of the largest change, so that a run without noise still has a scale."""


def cell_sizes(shape: tuple[int, ...]) -> list[int]:
    """In pixels, in the order to try: a vessel that is lost in the noise of small cells may show in larger ones."""
    finest = int(np.ceil(np.sqrt(np.prod(shape)) / _MOST_CELLS))
    return sorted({min(size, max(min(shape) // 16, 1)) for size in (finest, 2 * finest)})


class Cells:
    """`changes` is (frames, cells): each cell less its mean and the source's flicker, in units of its noise."""

    def __init__(self, frames: np.ndarray, size: int) -> None:
        self.size, images = size, binned(frames, size)
        self.shape = images.shape[1:]
        self.side = float(np.sqrt(images[0].size))
        self.tile = max(round(self.side / _TILES), 2)
        self.exposed = np.ptp(images, axis=0) > 0
        """False behind a shutter, and where the detector is saturated."""
        images = blurred(images)
        self.anatomy = images.mean(axis=0)
        self._raw = np.asfortranarray((images - self.anatomy).reshape(len(frames), -1))
        some = self.thinned(self.exposed)
        powers = np.linalg.eigvalsh((self._raw[:, some] @ self._raw[:, some].T).astype(float))
        if powers[1] <= 1e-4 * powers[-1]:  # There is no noise, so a constant cell is just background.
            self.exposed[:] = True
            some = self.thinned(self.exposed)
        self.noise = np.ones(self.shape, np.float32)
        self.remove_flicker(np.eye(len(frames), dtype=np.float32))
        self.noise = self._noise(some)
        self.changes /= self.noise.ravel()

    @staticmethod
    def thinned(chosen: np.ndarray, most: int = 12_000) -> np.ndarray:
        """The flat numbers of at most so many of the chosen cells."""
        numbers = np.flatnonzero(chosen)
        return numbers[np.linspace(0, len(numbers) - 1, min(most, len(numbers))).astype(int)]

    def remove_flicker(self, whitener: np.ndarray) -> None:
        """Fit each frame's offset and gain to the most ordinary cells, judged apart from motion and then with it."""
        background = self.thinned(self.exposed, 6000)
        for view in (whitener, np.eye(len(whitener), dtype=np.float32)):
            seen = view @ self._raw[:, background]
            unlike = (seen - np.median(seen, axis=1, keepdims=True)).var(axis=0) / self.noise.ravel()[background] ** 2
            background = background[unlike <= np.quantile(unlike, 0.7)]
        level, spread = self.anatomy.ravel()[background].mean(), max(float(self.anatomy.std()), 1e-20)
        design = np.stack([self.exposed, self.exposed * (self.anatomy - level) / spread]).reshape(2, -1)
        fitted = design[:, background]
        # On a featureless background, the mean image holds only what comes later, and there is no gain to find.
        seen = unit(centred(self.anatomy.ravel()[background] + self._raw[:2, background]))
        has_features = (seen @ unit(centred(fitted[1]))).max() > 0.7
        gram = fitted @ fitted.T + np.diag([1e-6, (0.01 if has_features else 1e6) * len(background)])
        weights = np.linalg.solve(gram, fitted @ self._raw[:, background].T).astype(np.float32)
        self.gain = weights[1] / spread
        self.offset = weights[0] - self.gain * level
        self.changes = ((self._raw.T - design.T @ weights) / self.noise.reshape(-1, 1)).T

    def at(self, pixels: np.ndarray) -> np.ndarray:
        """The flat numbers of the cells at (points, 2) rows and columns."""
        return np.ravel_multi_index(tuple(pixels.T // self.size), self.shape, mode="clip")

    def pixels(self, places: np.ndarray) -> np.ndarray:
        return np.column_stack(np.unravel_index(places, self.shape)) * self.size + self.size // 2

    def near(self, places: np.ndarray, tiles: int = 1) -> np.ndarray:
        """The cells in a square of so many tiles around any of these."""
        marked = np.zeros(self.shape, bool)
        marked.ravel()[places] = True
        return dilated(marked, tiles * self.tile | 1)

    def energies(self, places: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Of the changes, beyond their noise."""
        changes = self.changes.T[places]
        return np.einsum("...t,...t->...", changes, changes) - len(self.changes)

    def images(self, frames: np.ndarray) -> np.ndarray:
        return self.anatomy + self._raw[frames].reshape(-1, *self.shape)

    def responses(self, places: np.ndarray, filters: np.ndarray) -> np.ndarray:
        """(samples, places) in grey levels, where each sample has its own places and its own filter."""
        return (self.changes.T[places] @ filters[:, :, None])[..., 0] * self.noise.ravel()[places]

    def _noise(self, some: np.ndarray) -> np.ndarray:
        """From the time courses in which the run varies least, which hold neither contrast nor motion."""
        sample = self.changes[:, some].astype(float)
        n_frames = len(sample)
        quiet = np.linalg.eigh(sample @ sample.T + np.sum(sample**2))[1][:, : max((n_frames - 1) // 2, 1)]
        energy = ((quiet.T.astype(np.float32) @ self.changes) ** 2).mean(axis=0).reshape(self.shape)
        width = int(np.sqrt(1600 / quiet.shape[1])) | 1
        # Far noisier parts, as behind a collimator, are measured apart, so that their rim is sharp.
        nearby = box_mean(energy, 3)
        is_loud = dilated(nearby > _LOUD * np.quantile(nearby.ravel()[some], 0.3), 3)
        variance = np.zeros_like(energy)
        for part in (is_loud, ~is_loud):
            counted = (part & self.exposed).astype(np.float32)
            variance += part * box_mean(energy * counted, width) / np.maximum(box_mean(counted, width), 0.01)
        floor = max(_NOISE_FLOOR * float(np.abs(self.changes).max()), 1e-5 * float(np.abs(self.anatomy).max()), 1e-20)
        return np.maximum(
            self._persistence(quiet[:, quiet.shape[1] // 2], some) * np.sqrt(np.maximum(variance, 0)), floor
        )

    def _persistence(self, quiet: np.ndarray, some: np.ndarray) -> float:
        """How much stronger the noise is in slow curves, as after a detector's lag. Noise is rougher than motion."""
        slow = unit(np.cos(np.pi * np.outer(np.arange(1, 4), (np.arange(len(quiet)) + 0.5) / len(quiet))))
        images = (np.vstack([quiet, slow]).astype(np.float32) @ self.changes).reshape(-1, *self.shape)
        for _ in range(2):
            images -= blurred(images)
        in_quiet, *in_slow = robust_sd(images.reshape(len(images), -1)[:, some], axis=1).tolist()
        return float(np.clip(min(in_slow) / max(in_quiet, 1e-20), 1, 10))
