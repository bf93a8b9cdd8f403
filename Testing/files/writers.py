"""Synthetic RF, and writers that share no code with the readers."""

import h5py
import nrrd
import numpy as np
import scipy.io
import SimpleITK


def rf_echoes(n_shots=60, n_samples=256, dtype=np.int16):
    """Band-pass speckle that changes slowly from shot to shot."""
    rng = np.random.default_rng(0)
    band = np.exp(-0.5 * ((np.fft.rfftfreq(n_samples) - 0.1) / 0.025) ** 2)
    spectra = np.fft.rfft(rng.normal(size=(12, n_samples))) * band
    beam = np.exp(-0.5 * (np.linspace(0, 11, n_shots)[:, None] - np.arange(12)) ** 2)
    return (2000 * np.fft.irfft(beam @ spectra, n_samples) + rng.normal(0, 20, (n_shots, n_samples))).astype(dtype)


def save_mat73(path, variables, **options):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            file.create_dataset(name, data=np.atleast_2d(value).T, **options)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_image(path, array, compress=False, fields=None, vector=False):
    image = SimpleITK.GetImageFromArray(array, isVector=vector)
    for key, value in (fields or {}).items():
        image.SetMetaData(key, value)
    SimpleITK.WriteImage(image, str(path), compress)


def _save_nrrd(encoding, order="C"):
    return lambda path, array: nrrd.write(str(path), array, {"encoding": encoding}, index_order=order)


WRITERS = {
    "plain.npy": np.save,
    "fortran.npy": lambda path, array: np.save(path, np.asfortranarray(array)),
    "swapped.npy": lambda path, array: np.save(path, array.astype(array.dtype.newbyteorder(">"))),
    "plain.npz": lambda path, array: np.savez(path, rf=array),
    "packed.npz": lambda path, array: np.savez_compressed(path, rf=array),
    "plain.mat": lambda path, array: scipy.io.savemat(path, {"rf": array}),
    "packed.mat": lambda path, array: scipy.io.savemat(path, {"rf": array}, do_compression=True),
    "struct.mat": lambda path, array: scipy.io.savemat(
        path, {"scan": {"who": "me", "none": [], "raw": {"rf": array}}}, do_compression=True
    ),
    "plain73.mat": lambda path, array: save_mat73(path, {"rf": array}),
    "packed73.mat": lambda path, array: save_mat73(path, {"scan/rf": array}, compression="gzip"),
    "raw.nrrd": _save_nrrd("raw"),
    "gzip.nrrd": _save_nrrd("gzip", "F"),
    "bzip2.nrrd": _save_nrrd("bzip2"),
    "text.nrrd": _save_nrrd("ascii"),
    "itk.nhdr": lambda path, array: save_image(path, array, True),
    "plain.mha": save_image,
    "packed.mha": lambda path, array: save_image(path, array, True),
    "plain.mhd": save_image,
    "packed.mhd": lambda path, array: save_image(path, array, True),
}
