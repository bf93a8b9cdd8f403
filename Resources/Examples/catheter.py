"""X-ray-guided robotic catheter ablation on the two time axes (Lasso 2011, section 4.5.2.2), with made-up numbers.

The catheter's tip is tracked in real time. Now and then an X-ray image relates the heart to the CT on which the
ablation was planned. Paste it into Slicer's Python console, or run it. Its record goes in a temporary folder.
"""

# ruff: noqa: T201
import tempfile

import numpy as np

from BiometricNavLib.procedure.contents import Image, Points, Samples
from BiometricNavLib.procedure.keeper import BEFORE_START, Keeper

keeper = Keeper.create(f"{tempfile.mkdtemp()}/catheter.bnav")
ct = keeper.keep("CT", Image(np.zeros((8, 8, 8)), np.eye(4)), anatomy="heart", original_s=BEFORE_START)
keeper.keep("sites", Points([-20, -30, 15], ("vein",)), on=ct, role="planned", original_s=0)
times_s = np.arange(0, 120, 0.02)
tips_mm = np.linspace([0, 0, -100], [-14, -30, 15], len(times_s))
keeper.keep("tip", Samples(times_s, tips_mm), anatomy="heart", source="robot", uncertainty_mm=1)

# The X-ray image is aligned by hand, while a reference catheter says that the heart lies 12 mm further right.
x_ray = keeper.keep("X-ray", Image(np.zeros((1, 8, 8)), np.eye(4)), anatomy="heart", original_s=30)
by_hand, by_sensor = np.eye(4), np.eye(4)
by_hand[0, 3], by_sensor[0, 3] = 6, 18
aligned = keeper.keep_motion(ct, x_ray, by_hand, "X-ray", uncertainty_mm=1, approved=True)
keeper.keep_motion(ct, x_ray, by_sensor, "reference catheter", uncertainty_mm=3, approved=True)

with keeper.read() as axes:
    site = axes.place("sites", 120)
    print("Site:", site.content.ras_mm[0].round(2), f"sources {site.disagreement_mm:.0f} mm apart; {site.conflict=}")

keeper.trust(aligned)  # The reference catheter has slipped. Its reading stays in the record.
with keeper.read() as axes:
    print("Site:", axes.place("sites", 120).content.ras_mm[0].round(2), [link.state for link in axes.links()])
    print("On the CT, the tip is at", axes.place("tip", ct.original_s).content.ras_mm[0].round(2))

print("Open it in the Review step:", keeper.path)
