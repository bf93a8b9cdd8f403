"""The older ways to stack a run (Lasso 2.3.1), for comparison. `frames` is (frames, ...), with contrast positive."""

import numpy as np

from BiometricNavLib.vessels.curves import centred, unit


def subtraction(frames: np.ndarray, mask_frames: int, contrast_frame: int) -> np.ndarray:
    """One frame less the mean of the first `mask_frames`."""
    return frames[contrast_frame] - frames[:mask_frames].mean(axis=0)


def peak_opacification(frames: np.ndarray, mask_frames: int, polarity: int = 1) -> np.ndarray:
    """Each pixel's highest later value, less the mean of the first `mask_frames`. A `polarity` of -1 takes dark
    contrast, without a negated copy of the run.
    """
    fullest = np.max if polarity > 0 else np.min
    return polarity * (fullest(frames[mask_frames:], axis=0) - frames[:mask_frames].mean(axis=0))


def recursive_filter(
    frames: np.ndarray, times_s: np.ndarray, mask_frames: int = 1, fast_s: float = 1.0, slow_s: float = 8.0
) -> np.ndarray:
    """The peak of a band-pass: the difference of two running averages (Kruger 1981).

    The thesis gives no time constants. These pass a bolus of a few seconds.
    """
    fast = frames[:mask_frames].mean(axis=0)
    slow, peak = fast.copy(), np.zeros_like(fast)
    for frame, step_s in zip(frames[1:], np.diff(times_s).tolist(), strict=True):
        fast += (frame - fast) * (step_s / (fast_s + step_s))
        slow += (frame - slow) * (step_s / (slow_s + step_s))
        np.maximum(peak, fast - slow, out=peak)
    return peak


def matched_filter(frames: np.ndarray, curve: np.ndarray) -> np.ndarray:
    """Equation 2-12 with unit weights. `curve` is (frames,), or is shaped as `frames` to give each pixel its own."""
    return np.einsum("t...,...t->...", frames, unit(centred(np.moveaxis(curve, 0, -1))))


def approximate_matched_filter(frames: np.ndarray, curve: np.ndarray) -> np.ndarray:
    """The highest correlation with one curve at any delay that keeps its peak in the run (Kump 2001)."""
    numbers = np.arange(len(curve))
    delayed = [np.interp(numbers - delay, numbers, curve) for delay in numbers[1:] - curve.argmax()]
    kernels = unit(centred(np.array(delayed, np.float32)))
    rows = np.array_split(frames.reshape(len(frames), -1), 1 + frames.size // 2**22, axis=1)
    return np.concatenate([(kernels @ part).max(axis=0) for part in rows]).reshape(frames.shape[1:])
