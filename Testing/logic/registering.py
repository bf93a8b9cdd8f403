"""What the tests of the Register step share."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import SimpleITK as sitk

from BiometricNavLib.engine.jobs.finding import find_job
from BiometricNavLib.link.child import unwrap
from BiometricNavLib.logic.activity import Stage
from BiometricNavLib.progress import no_progress
from BiometricNavLib.registration.images import ijk_to_ras_of

slicer = pytest.importorskip("slicer")


def work_inline(patch):
    """Run the worker's jobs in this process, which saves starting one for each."""

    def inline(job, **arguments):
        yield Stage("Starting")
        return find_job(job)(progress=no_progress, **arguments)

    patch.setattr("BiometricNavLib.logic.registration_activities.in_worker", inline)


def add_volume(scene, image, kind="vtkMRMLScalarVolumeNode"):
    node = scene.AddNewNodeByClass(kind)
    slicer.util.updateVolumeFromArray(node, sitk.GetArrayFromImage(image))
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(ijk_to_ras_of(image)))
    node.CreateDefaultDisplayNodes()
    return node


def add_points(scene, points_mm):
    node = scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", "T")
    for point_mm in points_mm:
        node.AddControlPoint(*point_mm)
    return node


def add_box(scene, centre_mm, size_mm):
    node = scene.AddNewNodeByClass("vtkMRMLMarkupsROINode", "Organ")
    node.SetCenter(*centre_mm)
    node.SetSize(*size_mm)
    return node


world = partial(slicer.util.arrayFromMarkupsControlPoints, world=True)


def apart_mm(first_mm, second_mm):
    return np.linalg.norm(np.subtract(first_mm, second_mm), axis=-1).max()


class BenchSession:
    """Lets the logic drive an engine in simulated time. Each poll runs it for a twentieth of a second."""

    ready = True

    def __init__(self, bench):
        self._bench, self.command = bench, bench.command
        self.profile, self.record_path = bench.live.profile, bench.path
        self.take_image = self.close = lambda: None

    @property
    def status(self):
        return replace(self._bench.status(), connections={"scanner": True})

    def poll(self):
        self._bench.run(0.05)
        return []

    def pose(self):
        return self.status.organ_to_scanner

    def task(self, name, **arguments):
        self.command(name, **arguments)
        yield Stage(name)
        self._bench.outcome()
        self._bench.flush()
        return unwrap(self._bench.heard("task")[-1])
