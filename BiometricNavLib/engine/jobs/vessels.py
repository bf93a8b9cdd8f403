"""The worker's job for vessel roadmaps."""

from pathlib import Path
from typing import Any

import numpy as np

from BiometricNavLib.files.contrast_run import ContrastRun, read_contrast_run
from BiometricNavLib.progress import Progress
from BiometricNavLib.simulation.angiogram import EXAMPLE_NOTE, example_run
from BiometricNavLib.vessels.enhance import vessel_roadmap
from BiometricNavLib.vessels.run import prepare_run


def enhance(path: str, stated: dict[str, Any], options: dict[str, Any], out: str, progress: Progress) -> dict[str, Any]:
    """Save the images in the folder `out`. `stated` describes a bare array, and no path means the example."""
    progress("Reading the run", 0.0)
    source = (
        ContrastRun(np.load(path), **stated) if stated else read_contrast_run(path, progress) if path else example_run()
    )
    source = source.completed(*(options.pop(name, None) for name in ("frame_rate_hz", "pixel_mm", "linear")))
    run = prepare_run(frame_rate_hz=None, **source.arguments)
    roadmap = vessel_roadmap(run.frames, None, run.pixel_mm, times_s=run.times_s, progress=progress, **options)
    images = {name: getattr(roadmap, name) for name in ("image", "subtraction", "arrival_s")}
    np.savez(Path(out, "images.npz"), frames=run.frames, **images)
    return {
        "facts": {
            "times_s": run.times_s.tolist(),
            "mask_frames": roadmap.mask_frames,
            "contrast": roadmap.contrast,
            "method": roadmap.method,
            "notes": list(source.notes),
        },
        "ijk_to_ras": source.flat_ijk_to_ras,
        "windows": {name: roadmap.window(images[name]) for name in ("image", "subtraction")}
        | {"arrival_s": roadmap.arrival_range_s},
        "is_example": EXAMPLE_NOTE in source.notes,
        "samples": roadmap.vessel_samples,
        "summary": [*roadmap.summary(), *(f"Note: {note}" for note in source.notes)],
    }
