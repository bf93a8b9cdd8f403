"""One slice's k-space from an MRD (ISMRMRD version 1) HDF5 file, and the echoes among its waveforms."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import h5py
import numpy as np

from BiometricNavLib.errors import FileError
from BiometricNavLib.files.mrd_kspace import Space, centred_lines, imaging_readouts
from BiometricNavLib.files.shots import listed
from BiometricNavLib.files.stored import reading
from BiometricNavLib.geometry import LPS_TO_RAS
from BiometricNavLib.mri.scan import KspaceScan
from BiometricNavLib.progress import Progress

_FIRST_CUSTOM_WAVEFORM = 1024  # those below are the ECG, the pulse, breathing and the like
_BLOCK_WAVEFORMS = 1024


class WaveformEchoes:
    """The waveforms of one id as (shots, samples). Indexing reads them, while the file is open."""

    def __init__(self, path: Path, waveforms: h5py.Dataset, waveform_id: int | None) -> None:
        self._path, self._waveforms = path, waveforms
        heads = waveforms.fields("head")[:]
        ids = np.unique(heads["waveform_id"]).tolist()
        choices = [number for number in ids if number >= _FIRST_CUSTOM_WAVEFORM] or ids
        if waveform_id is None and len(choices) == 1:
            waveform_id = choices[0]
        if waveform_id not in ids:
            raise FileError(f"say which waveforms are the echoes, with --waveform (waveform_id=): {listed(ids)}.")
        self.rows = np.flatnonzero(heads["waveform_id"] == waveform_id)
        heads = heads[self.rows]
        if np.ptp(heads["number_of_samples"]) or np.ptp(heads["sample_time_us"]) or heads["channels"].max() > 1:
            raise FileError("its echoes must be waveforms of one channel, with one length and one sample time.")
        self.shape = len(heads), int(heads["number_of_samples"][0])
        self.stamps = heads["time_stamp"]
        interval_us = float(heads["sample_time_us"][0])
        self.sample_rate_hz = float(f"{1e6 / interval_us:.6g}") if interval_us > 0 else None
        self._dtype: type = np.uint32
        self._dtype = _meaning_of(self[:: len(heads) // 8 + 1])

    def __getitem__(self, shots: Any, /) -> np.ndarray:
        rows = self.rows[shots]
        echoes = np.empty((len(rows), self.shape[1]), np.uint32)
        with reading(self._path):
            for first in range(0, len(rows), _BLOCK_WAVEFORMS):
                block = rows[first : first + _BLOCK_WAVEFORMS]
                dense = block[-1] - block[0] < 2 * len(block)
                stored = (
                    self._waveforms[block[0] : block[-1] + 1][block - block[0]] if dense else self._waveforms[block]
                )
                echoes[first : first + len(block)] = np.stack(stored["data"])
        return echoes.view(self._dtype)


def _meaning_of(bits: np.ndarray) -> type:
    """MRD calls every sample unsigned, but writers store signed and floating-point numbers in the same bits."""
    with np.errstate(invalid="ignore"):
        sizes = np.abs(bits[bits != 0].view(np.float32))
        if len(sizes) and np.isfinite(sizes).mean() > 0.9 and 1e-12 < np.nanmedian(sizes) < 1e12:
            return np.float32
    return np.int32 if bits.view(np.int32).std() < bits.std() else np.uint32


@dataclass(frozen=True, eq=False)
class MrdScan:
    scan: KspaceScan
    rows: np.ndarray
    """The scan's readouts among the file's, which include navigators, noise and other slices."""
    n_readouts: int
    stamps: np.ndarray
    """Of the scan's readouts, in the file's own ticks."""
    waveforms: h5py.Dataset | None


def read_mrd_scan(file: h5py.File, slice_number: int | None, progress: Progress) -> MrdScan:
    groups = [group for group in file.values() if isinstance(group, h5py.Group) and "xml" in group and "data" in group]
    if len(groups) != 1:
        raise FileError(f"it holds {len(groups)} MRD data sets with k-space, not one.")
    (group,) = groups
    heads, samples, imaging = imaging_readouts(group["data"], progress)
    slices = np.unique(heads["idx"]["slice"]).tolist()
    if slice_number not in slices and (slice_number is not None or len(slices) > 1):
        raise FileError(f"choose a slice with --slice (slice_number=): {listed(slices)}.")
    chosen = heads["idx"]["slice"] == (slices[0] if slice_number is None else slice_number)
    chosen &= heads["idx"]["contrast"] == heads["idx"]["contrast"].min()
    heads = heads[chosen]
    encodings = ElementTree.fromstring(group["xml"][0]).findall("{*}encoding")
    space = Space.of(encodings[heads["encoding_space_ref"][0]], square_pixels=True)
    read_mm, phase_mm, slice_mm = space.field_of_view_mm
    scan = KspaceScan.of(
        centred_lines(heads, samples[chosen], space),
        space.rows(heads),
        field_of_view_mm=(space.shown_read_mm, phase_mm),
        oversampling=read_mm / space.shown_read_mm,
        n_lines=space.matrix[1],
        planes_to_ras=_planes_to_ras(heads),
        slice_mm=slice_mm if slice_mm > 0 else 1,
    )
    stamps = heads["acquisition_time_stamp"]
    return MrdScan(scan, np.flatnonzero(imaging)[chosen], len(imaging), stamps, group.get("waveforms"))


def _planes_to_ras(heads: np.ndarray) -> np.ndarray | None:
    if not heads["read_dir"].any():
        return None
    planes = np.tile(np.eye(4), (len(heads), 1, 1))
    planes[:, :3] = np.stack([heads[name] for name in ("read_dir", "phase_dir", "slice_dir", "position")], axis=2)
    return LPS_TO_RAS @ planes
