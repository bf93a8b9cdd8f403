"""What thermometry must be told about the images."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import numeric_array, positive_number, real_array
from BiometricNavLib.errors import InputError

REFERENCELESS_METHODS = ("polynomial", "reweighted-l1", "gaussian-spot", "gaussian-spot-refined")
METHODS = ("default", "subtraction", "multi-baseline", *REFERENCELESS_METHODS)
MAX_SIDE = 2048
_RAD_PER_C_T_S = 2 * math.pi * 42.576e6 * -0.01e-6
_AXES = ((), ("slices",), ("coils",), ("slices", "coils"), ("coils", "slices"))
_POSITIVE = ("echo_time_s", "field_t", "alarm_c", "focus_radius_mm", "coverage_margin_mm", "coverage_gap_mm")


@dataclass(frozen=True, eq=False)
class ThermometrySettings:
    echo_time_s: float
    field_t: float
    pixel_mm: float | tuple[float, float]
    """One size, or the spacing of (rows, columns)."""
    focus: tuple[float, ...] | None = None
    """(row, column), or (slice, row, column). None finds it."""
    method: str = "default"
    phase_sign: int = 1
    """1 where heating lowers the phase, and -1 where it raises it."""
    body_c: float = 37.0
    axes: tuple[str, ...] = ()
    """The names of an image's axes before its rows and columns: "slices", "coils", or both in their order."""
    fat_mask: np.ndarray | None = None
    """True in fat, and in any reference that stays cool: (rows, columns) or (slices, rows, columns)."""
    frame_interval_s: float | None = None
    """The usual time between frames, against which lost ones are noticed. None learns it."""
    drift_order: int | None = 2
    """The order of the default method's field-drift polynomial; None corrects no drift."""
    alarm_c: float = 5.0
    """The change that raises an alarm when it is cooling, or heating away from the focus."""
    focus_radius_mm: float = 10.0
    """A hot spot further than this from the focus is away from it."""
    coverage_margin_mm: float = 1.0
    """How far beyond the baselines' positions a frame may lie."""
    coverage_gap_mm: float = 6.0
    """The widest gap between baselines that is interpolated."""

    def __post_init__(self) -> None:
        for name in _POSITIVE:
            object.__setattr__(self, name, positive_number(name, getattr(self, name)))
        if self.frame_interval_s is not None:
            object.__setattr__(self, "frame_interval_s", positive_number("frame_interval_s", self.frame_interval_s))
        object.__setattr__(self, "axes", (self.axes,) if isinstance(self.axes, str) else tuple(self.axes))
        spacing, body = real_array("pixel_mm", self.pixel_mm), real_array("body_c", self.body_c)
        sign = real_array("phase_sign", self.phase_sign)
        for acceptable, complaint in (
            (self.echo_time_s < 0.5, f"echo_time_s is in seconds, and {self.echo_time_s:g} is too long."),
            (self.field_t < 30, f"field_t is in tesla, and {self.field_t:g} is too strong."),
            (
                spacing.shape in ((), (2,)) and np.all((spacing > 0) & np.isfinite(spacing)),
                f"pixel_mm must be one positive number or two, not {self.pixel_mm!r}.",
            ),
            (self.method in METHODS, f"method must be one of {', '.join(METHODS)}; not {self.method!r}."),
            (sign.shape == () and sign.dtype != bool and abs(sign) == 1, f"phase_sign must be 1 or -1, not {sign}."),
            (body.shape == () and 0 <= body <= 60, f"body_c must be from 0 to 60 C, not {self.body_c!r}."),
            (self.axes in _AXES, f'axes may name "slices" and "coils", once each; not {self.axes!r}.'),
            (self.drift_order in (None, *range(6)), f"drift_order must be 0 to 5 or None, not {self.drift_order!r}."),
        ):
            if not acceptable:
                raise InputError(complaint)
        if self.focus is not None:
            focus = real_array("focus", self.focus)
            if focus.shape != (2 + self.has_slices,) or not np.isfinite(focus).all():
                raise InputError(f"focus must be ({'slice, ' * self.has_slices}row, column), not {self.focus!r}.")
            object.__setattr__(self, "focus", tuple(focus.astype(float).tolist()))

    @property
    def rad_per_c(self) -> float:
        return self.phase_sign * _RAD_PER_C_T_S * self.field_t * self.echo_time_s

    @property
    def spacing_mm(self) -> np.ndarray:
        return np.broadcast_to(np.asarray(self.pixel_mm, float), 2)

    @property
    def has_slices(self) -> bool:
        return "slices" in self.axes

    def check_images(self, shape: tuple[int, ...], coils: int) -> None:
        """Refuse images of (slices, rows, columns) that these settings cannot serve."""
        if self.focus and not all(0 <= at <= n - 1 for at, n in zip(self.focus[::-1], shape[::-1], strict=False)):
            raise InputError(f"The focus {self.focus} is outside the image, of shape {shape[-len(self.focus) :]}.")
        if coils > 1 and self.method in REFERENCELESS_METHODS:
            raise InputError(f"The method {self.method} needs one coil, or coils already combined.")

    def fat_on(self, shape: tuple[int, ...]) -> np.ndarray:
        """`fat_mask` as (slices, rows, columns)."""
        mask = np.zeros(shape, bool) if self.fat_mask is None else real_array("fat_mask", self.fat_mask) != 0
        if mask.shape not in (shape[1:], shape):
            raise InputError(f"fat_mask must have the image's shape, {shape[1:]}; not {mask.shape}.")
        return np.broadcast_to(mask, shape)

    def stacked(self, image: ArrayLike) -> np.ndarray:
        """A copy of one image as complex64 (slices, coils, rows, columns), with no signal where it is not finite."""
        array = numeric_array("An image", image)
        if array.dtype.kind != "c":
            raise InputError(
                "Images must be complex, since temperature is in their phase: magnitude * exp(1j * phase)."
            )
        if array.ndim != len(self.axes) + 2:
            names = ", ".join([*self.axes, "rows", "columns"])
            raise InputError(f"An image must be ({names}), not {array.shape}; name slices and coils with `axes`.")
        if not array.size or not 8 <= min(array.shape[-2:]) <= max(array.shape[-2:]) <= MAX_SIDE:
            raise InputError(f"An image must have 8 to {MAX_SIDE} rows and columns, not the shape {array.shape}.")
        names_in_order = [*(name for name in ("slices", "coils") if name not in self.axes), *self.axes]
        array = array.reshape((1,) * (4 - array.ndim) + array.shape)
        array = array if names_in_order[0] == "slices" else array.swapaxes(0, 1)
        array = np.where(np.isfinite(array), array, 0)
        with np.errstate(over="ignore"):
            single = array.astype(np.complex64)
        if not np.isfinite(single).all():
            raise InputError(f"An image's values reach {np.abs(array).max():.0e}, beyond single precision: scale them.")
        return single
