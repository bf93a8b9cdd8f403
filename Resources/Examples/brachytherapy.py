"""Ultrasound-guided focal brachytherapy on the two time axes (Lasso 2011, section 4.5.2.1), with made-up numbers.

A plan from MRI follows the prostate through two ultrasound volumes, and a tracked needle guide reports in real time.
Paste it into Slicer's Python console, or run it. Its record goes in a temporary folder.
"""

# ruff: noqa: T201
import tempfile

import numpy as np

from BiometricNavLib.procedure.comparison import all_outcomes
from BiometricNavLib.procedure.contents import Image, Points, Samples
from BiometricNavLib.procedure.keeper import BEFORE_START, Keeper

volume = Image(np.zeros((8, 8, 8)), np.eye(4))  # stands in for each image
keeper = Keeper.create(f"{tempfile.mkdtemp()}/brachytherapy.bnav")
mri = keeper.keep("MRI", volume, original_s=BEFORE_START)
keeper.keep("seeds", Points([[10, 5, 0], [14, 5, 0]], ("1", "2")), on=mri, role="planned", original_s=BEFORE_START)

# Slow signals. Fusion puts the MRI on the first ultrasound volume; then the first needle makes the gland swell.
first = keeper.keep("ultrasound", volume, original_s=60)
fusion = [[1, 0, 0, -2], [0, 1, 0, 30], [0, 0, 1, 4], [0, 0, 0, 1]]
keeper.keep_motion(mri, first, fusion, "fusion", uncertainty_mm=1.5, approved=True)
second = keeper.keep("ultrasound", volume, original_s=300)
keeper.keep_motion(first, second, np.diag([1.05, 1.05, 1, 1]), "registration", uncertainty_mm=0.5, approved=True)

# A real-time signal: the guide's tip, ten times a second. It belongs to the room, not to the gland.
times_s = np.arange(200, 290, 0.1)
keeper.keep("guide", Samples(times_s, np.linspace([8, 35, -40], [8, 35, 4], len(times_s))), anatomy=None)
keeper.keep("implanted", Points([9.4, 36.75, 4], ("1",)), on=second, role="actual", original_s=300)

with keeper.read() as axes:
    print("Aim the second needle at", axes.place("seeds").content.ras_mm[1].round(2))
    print("On the MRI, the first seed is at", axes.place("implanted", mri.original_s).content.ras_mm[0].round(2))
    print(all_outcomes(axes)[0].words())

print("Open it in the Review step:", keeper.path)
