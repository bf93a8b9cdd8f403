"""The breathing liver shifts sideways and along the breath. The engine and the suite run in simulated time."""

from contextlib import closing

import numpy as np
import pytest

from BiometricNavLib.errors import InputError
from BiometricNavLib.registration.images import image_of
from BiometricNavLib.simulation.suite_settings import coronal_at
from Testing.engine.bench import Bench
from Testing.logic.registering import BenchSession, add_box, add_points, apart_mm, work_inline, world
from Testing.logic.support import open_logic

LESION_MM, VEIN_MM = np.array([70.0, 0, 0]), np.array([56.0, -2, 34])


@pytest.fixture(scope="module")
def shifted(tmp_path_factory):
    """Planned while tracking, and then shifted."""
    folder = tmp_path_factory.mktemp("liver")
    with (
        pytest.MonkeyPatch.context() as patch,
        closing(
            Bench(patch, folder / "a.bnav", suite={"field_of_view_mm": 192}, plane=np.array(coronal_at(80, 0, 15)))
        ) as bench,
        open_logic(folder) as logic,
    ):
        from BiometricNavLib.logic.live_views import LiveViews

        work_inline(patch)
        logic.session, logic.live_views, logic.bench = BenchSession(bench), LiveViews(logic.views), bench
        logic.idle = lambda: None
        logic.train(4)
        logic.wait()
        logic.set_target(LESION_MM)
        registration = logic.registration
        registration.change_settings(planning_slices=9, planning_spacing_mm=5)
        logic.wait(until=lambda: logic.status.state == "tracking")
        registration.acquire_planning()
        logic.wait()
        logic.vein = add_points(logic.scene, [VEIN_MM])
        logic.carry(logic.vein)
        registration.set_plan(registration.planning, add_box(logic.scene, (65, 0, 5), (60, 40, 70)))
        assert not registration.offered
        bench.suite.send("shift", mm=6, along_mm=4)
        yield logic


def assert_on_the_organ_through_a_breath(logic):
    errors_mm = []
    for _ in range(10):
        logic.bench.run(0.25)
        logic.poll()
        assert logic.status.state == "tracking"
        moved_mm = logic.bench.suite.truth().displacement_ras_mm[-1]
        shown_mm = np.vstack([world(logic.views.find("Target")), world(logic.vein)])
        errors_mm.append(apart_mm(shown_mm, np.array([LESION_MM, VEIN_MM]) + moved_mm))
    assert max(errors_mm) < 2  # Voxels are 3 x 3 x 5 mm. Counting the shift twice, or not at all, costs 4 mm.


def test_slices_from_the_scanner_and_retraining_count_shift_and_breath_once(shifted):
    logic, registration = shifted, shifted.registration
    logic.wait(until=lambda: registration.offered, timeout_s=60)
    with pytest.raises(InputError, match="before any shift"):
        registration.acquire_planning()
    plane_mm = logic.status.plane_to_organ[:3, 3]
    registration.register_live()
    logic.wait()
    assert registration.attempt.valid
    assert logic.status.target_organ_mm == pytest.approx(LESION_MM)

    registration.approve()
    assert logic.status.focus_ras_mm == pytest.approx(LESION_MM)  # The therapy device has not moved.
    assert logic.status.plane_to_organ[:3, 3] - plane_mm == pytest.approx([6, 0, 0], abs=1.5)
    with pytest.raises(InputError, match="Retrain first"):
        logic.start_tracking()
    logic.train(4)
    logic.wait()
    assert_on_the_organ_through_a_breath(logic)
    assert not registration.offered


def test_images_of_a_held_breath_hold_the_whole_shift_so_the_zero_is_found_again(shifted):
    from BiometricNavLib.logic.registration_inputs import as_scan, planning_image

    logic, registration = shifted, shifted.registration
    held = as_scan(planning_image(registration))
    held.ijk_to_ras[:3, 3] += 6 * logic.bench.suite.patient.sideways_ras + 4 * logic.bench.suite.patient.direction_ras
    registration.register(image_of(held.pixels, held.ijk_to_ras))
    logic.wait()
    registration.approve()
    registration.retrain(4)
    logic.wait()
    assert_on_the_organ_through_a_breath(logic)
