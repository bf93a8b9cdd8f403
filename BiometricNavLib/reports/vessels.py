"""A picture of a roadmap, beside the subtraction that it replaces."""

import numpy as np
from matplotlib.figure import Figure

from BiometricNavLib.reports.style import GREY, panels
from BiometricNavLib.vessels.roadmap import NO_CONTRAST, Roadmap


def roadmap_picture(roadmap: Roadmap, anatomy: np.ndarray, pixel_mm: tuple[float, float]) -> Figure:
    """`anatomy` is a frame of the run."""
    figure, (before, after, timing, curves) = panels(2, 2, 10.4)
    images = {
        before: ("Subtraction, at peak opacification", roadmap.subtraction, roadmap.window(roadmap.subtraction)),
        after: (f"Roadmap ({roadmap.method})", roadmap.image, roadmap.window(roadmap.image)),
        timing: ("Arrival time, over the first frame", anatomy, tuple(np.percentile(anatomy, [0.5, 99.5]))),
    }
    aspect = pixel_mm[0] / pixel_mm[1]
    for axes, (title, image, (black, white)) in images.items():
        axes.imshow(image, cmap="gray", vmin=black, vmax=white, aspect=aspect)
        axes.set_title(title)
        axes.set_axis_off()
    if not roadmap.found:
        after.text(0.5, 0.5, NO_CONTRAST.replace(", ", ",\n"), color="white", ha="center", transform=after.transAxes)
        curves.set_axis_off()
        return figure
    first_s, last_s = roadmap.arrival_range_s
    colours = timing.imshow(roadmap.arrival_s, cmap="turbo_r", vmin=first_s, vmax=last_s, aspect=aspect)
    figure.colorbar(colours, ax=timing, label="s after the first frame", shrink=0.7)
    for curve, arrival_s in zip(roadmap.curves, roadmap.curve_arrivals_s, strict=True):
        curves.plot(roadmap.times_s, curve, color=colours.to_rgba(arrival_s))
    for course in roadmap.motion_courses[:1] - roadmap.motion_courses[:1, :1]:
        curves.plot(roadmap.times_s, course / course[np.abs(course).argmax()], "--", color=GREY, label="Main motion")
        curves.legend(frameon=False)
    curves.set(title="Dilution curves learned", xlabel="s after the first frame", ylabel="Share of the peak")
    return figure
