"""A disc of tissue with a Gaussian hot spot, whose temperature is known in closed form."""

import numpy as np

ECHO_TIME_S, FIELD_T, N_BASELINES = 0.012, 1.5, 4
SCAN = {"echo_time_s": ECHO_TIME_S, "field_t": FIELD_T}
IJK_TO_RAS = np.array([[1.0, 0, 0, 10], [0, 0, 4, -7], [0, -1.5, 0, 50], [0, 0, 0, 1]])
SPOT = (20, 30)
SPOT_RAS_MM, AIR_RAS_MM = (40, -7, 20), (11, -7, 49)
TIMES_S = 3.0 * np.arange(14)
PEAKS_C = np.array([0, 0, 0, 0, 5, 10, 14, 18, 21, 23, 20, 16, 13, 11.0])


def images():
    rows, columns = np.ogrid[:44, :56]
    spot = np.exp(-((1.5 * (rows - SPOT[0])) ** 2 + (columns - SPOT[1]) ** 2) / (2 * 4.0**2))
    tissue = (1.5 * (rows - 22)) ** 2 + (columns - 28) ** 2 < 25**2
    rad_per_c = -2 * np.pi * 42.576 * 0.01 * FIELD_T * ECHO_TIME_S
    noise = np.random.default_rng(0).normal(size=(len(PEAKS_C), 44, 56, 2)) @ [1, 1j]
    return 100 * tissue * np.exp(1j * (0.01 * columns + rad_per_c * PEAKS_C[:, None, None] * spot)) + noise


def add_volume(scene, name, voxels, ijk_to_ras=IJK_TO_RAS):
    from BiometricNavLib.scene.vtk_arrays import fill_volume

    volume = scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", name)
    fill_volume(volume, voxels, ijk_to_ras)
    return volume


def add_sequence(scene, name, frames, times_s=TIMES_S, ijk_to_ras=IJK_TO_RAS):
    sequence = scene.AddNewNodeByClass("vtkMRMLSequenceNode", name)
    for frame, time_s in zip(frames, times_s, strict=True):
        sequence.SetDataNodeAtValue(
            volume := add_volume(scene, name, frame.reshape(-1, *frame.shape[-2:]), ijk_to_ras), f"{time_s:g}"
        )
        scene.RemoveNode(volume)
    return sequence
