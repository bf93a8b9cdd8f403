"""Frames and poses. A pose is a 4 x 4 matrix in RAS millimetres."""

import numpy as np

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""Its own inverse."""
