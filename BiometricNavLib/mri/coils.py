"""Combines the images of several coils."""

import numpy as np
from scipy import ndimage

_SENSITIVITY_PIXELS = 7


def coil_weights(coils: np.ndarray) -> np.ndarray:
    """Weights that combine (coils, rows, columns) in phase with the strongest mode of the array.

    Used unchanged for every frame, they leave changes of phase as they are.
    """
    if len(coils) == 1:
        return np.ones(coils.shape, np.float32)
    flat = np.nan_to_num(coils).reshape(len(coils), -1)
    mode = np.linalg.eigh(flat @ flat.conj().T).eigenvectors[:, -1]
    relative = (flat * (mode.conj() @ flat).conj()).reshape(coils.shape)
    sensitivity = ndimage.uniform_filter(relative, _SENSITIVITY_PIXELS, axes=(1, 2))
    norm = np.linalg.norm(sensitivity.astype(complex), axis=0)
    return (sensitivity.conj() / np.where(norm > 0, norm, 1)).astype(np.complex64)
