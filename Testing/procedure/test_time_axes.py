import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from BiometricNavLib.errors import InputError, RecordError
from BiometricNavLib.geometry import MotionAxes
from BiometricNavLib.procedure.breathing import ORGAN_FRAME, organ_frame
from BiometricNavLib.procedure.catalogue import Link
from BiometricNavLib.procedure.contents import Image, Line, Points, Pose, Samples, Surface
from BiometricNavLib.procedure.keeper import BEFORE_START, Keeper
from BiometricNavLib.procedure.motion import Motion
from BiometricNavLib.procedure.record import open_record
from BiometricNavLib.procedure.routes import States
from BiometricNavLib.procedure.time_axes import TimeAxes
from BiometricNavLib.procedure.writer import RecordWriter
from BiometricNavLib.signals import ScanImage
from Testing.procedure.story import GRID, TARGETS, blob, breath_mm, breathe, by_itk, deformation, rigid, through

SURE = {"uncertainty_mm": 0.5, "approved": True}


@pytest.fixture
def keeper(tmp_path):
    return Keeper.create(tmp_path / "case.bnav")


def place(keeper, *arguments, **options):
    with keeper.read() as axes:
        return axes.place(*arguments, **options)


def centre_of(image):
    kji = np.tensordot(np.indices(image.pixels.shape), image.pixels, 3) / image.pixels.sum()
    return through(image.ijk_to_ras, kji[::-1])


def test_requirement_1_one_registration_moves_every_object_on_its_anatomy_and_no_other(keeper):
    move = rigid((3, -2, 5), (4, 0, 30))
    before = keeper.keep("volume", blob(TARGETS[0]))
    keeper.keep("plan", Points(TARGETS, ("apex", "base")), on=before)
    keeper.keep("needle", Line([0, 0, -50], TARGETS[0], "apex"))
    keeper.keep("gland", Surface(np.eye(3), [[0, 1, 2]]))
    keeper.keep("plane", Pose(rigid((1, 2, 3), (90, 0, 0))))
    keeper.keep("probe", Points(TARGETS), anatomy="robot")
    keeper.keep("coil", Points(TARGETS), anatomy=None)
    keeper.keep_motion(before, keeper.keep("volume", blob(through(move, TARGETS[0]))), move, **SURE)
    with keeper.read() as axes:
        now = {name: axes.place(name).content for name in axes.names()}
        assert np.allclose(axes.place(before).content.ijk_to_ras, move @ GRID)
    assert np.allclose(now["plan"].ras_mm, through(move, TARGETS))
    assert now["plan"].labels == ("apex", "base")
    assert np.allclose(now["needle"].entry_ras_mm, through(move, [0, 0, -50]))
    assert np.allclose(now["gland"].vertices_ras_mm, through(move, np.eye(3)))
    assert np.allclose(now["plane"].to_ras, move @ rigid((1, 2, 3), (90, 0, 0)))
    assert np.array_equal(now["volume"].ijk_to_ras, GRID)
    assert np.allclose([now["probe"].ras_mm, now["coil"].ras_mm], TARGETS)


def test_requirement_2_sources_are_weighted_by_their_uncertainties_and_their_disagreement_is_shown(keeper):
    keeper.keep("plan", Points(TARGETS), original_s=1)
    keeper.keep_motion(1, 2, rigid((4, 0, 0)), "images", uncertainty_mm=1, approved=True)
    keeper.keep_motion(1, 2, rigid((6, 0, 0)), "marker", uncertainty_mm=2, approved=True)
    keeper.keep_motion(2, 3, turn := rigid(turn_deg=(0, 0, 90)), uncertainty_mm=1, approved=True)
    agreed = place(keeper, "plan", 3)
    assert np.allclose(agreed.content.ras_mm, through(turn, np.add(TARGETS, [4.4, 0, 0])))
    assert (agreed.uncertainty_mm, agreed.disagreement_mm) == pytest.approx((np.sqrt(0.8 + 1), 2))
    assert not agreed.conflict
    keeper.keep_motion(1, 2, rigid((16, 0, 0)), "marker", uncertainty_mm=2, approved=True)
    torn = place(keeper, "plan", 2)
    assert (torn.conflict, torn.disagreement_mm) == (True, pytest.approx(12))
    assert torn.uncertainty_mm == pytest.approx(np.sqrt(0.8) * 12 / np.sqrt(5))


def test_requirement_3_an_override_holds_until_it_is_withdrawn_and_discards_nothing(keeper):
    keeper.keep("plan", Points(TARGETS), original_s=1)
    keeper.keep_motion(1, 2, rigid((4, 0, 0)), "images", **SURE)
    override = keeper.keep_motion(1, 2, rigid((0, 1, 0)), "operator", override=True, **SURE)
    keeper.keep_motion(1, 2, rigid((6, 0, 0)), "marker", **SURE)
    with keeper.read() as axes:
        assert np.allclose(axes.place("plan", 2).content.ras_mm, np.add(TARGETS, [0, 1, 0]))
        assert [link.state for link in axes.links()] == ["overridden", "approved", "overridden"]
    keeper.reject(override)
    assert np.allclose(place(keeper, "plan", 2).content.ras_mm, np.add(TARGETS, [5, 0, 0]))
    with open_record(keeper.path) as record:
        then = TimeAxes(record, known_s=override.kept_s)
        assert np.allclose(then.place("plan", 2).content.ras_mm, np.add(TARGETS, [0, 1, 0]))


def test_an_override_sets_aside_only_the_links_that_compete_with_it(keeper):
    keeper.keep("plan", Points(TARGETS), original_s=1)
    keeper.keep_motion(1, 4, rigid((7, 0, 0)), **SURE)
    keeper.keep_motion(2, 3, rigid((0, 1, 0)), **SURE)
    keeper.keep_motion(2, 4, rigid((0, 9, 0)), **SURE)
    keeper.trust(keeper.keep_motion(3, 4, rigid((0, 2, 0)), **SURE))
    with keeper.read() as axes:
        assert [link.state for link in axes.links()] == ["approved"] * 2 + ["overridden"] * 2 + ["approved"]
        assert np.allclose(axes.place("plan", 2).content.ras_mm - TARGETS, [7, -3, 0])


def test_requirement_4_versions_are_compared_at_one_valid_time_with_their_motion_compensated(keeper):
    warp = deformation(1)
    (was_mm,) = by_itk(warp, TARGETS[:1])
    first = keeper.keep("volume", blob(was_mm, 100))
    second = keeper.keep("volume", blob(TARGETS[0], 150))
    keeper.keep_registration(first, second, warp, **SURE)
    for valid_s, truth_mm in ((first.original_s, was_mm), (second.original_s, TARGETS[0])):
        early, late = (place(keeper, "volume", valid_s, each.original_s).content for each in (first, second))
        assert np.allclose([centre_of(early), centre_of(late)], truth_mm, atol=0.15)
        assert late.pixels.max() / early.pixels.max() == pytest.approx(1.5, rel=0.2)


@pytest.mark.parametrize("kind", ["spline", "field"])
def test_requirement_5_objects_of_different_times_meet_through_deformable_chains_both_ways(keeper, kind):
    warps = [deformation(seed, kind=kind) for seed in (1, 2, 3)]
    truth = {4: TARGETS}
    for time_s, warp in zip((3, 2, 1), warps, strict=True):
        truth[time_s] = by_itk(warp, truth[time_s + 1])
        keeper.keep_registration(time_s, time_s + 1, warp, **SURE)
    keeper.keep("plan", Points(truth[1]), original_s=1)
    keeper.keep("cores", Points(truth[4]), original_s=4)
    for valid_s, points in truth.items():
        for name in ("plan", "cores"):
            assert np.allclose(place(keeper, name, valid_s + 0.5).content.ras_mm, points, atol=1e-3)


def test_requirement_6_every_version_comes_back_as_it_was_kept_and_each_is_stored_once(keeper):
    pixels = np.random.default_rng(0).normal(size=(20, 64, 64)) * (1 + 1j)
    times_s, readings = np.arange(50) / 10, np.arange(100).reshape(50, 2)
    kept = [
        Image(pixels, GRID),
        Image(pixels, GRID),
        Points(TARGETS, ("Spitze ü", "=1")),
        Points([]),
        Samples(times_s, np.tile(np.eye(4), (50, 1, 1)), readings),
    ]
    versions = [keeper.keep("thing", each, details={"number": number}) for number, each in enumerate(kept)]
    settings = keeper.keep("settings", {"angle_deg": np.float32(2.5)})
    for time_s in range(5, 25):
        keeper.keep_motion(time_s, time_s + 1, rigid((time_s, 0, 0)), **SURE)
    with keeper.read() as axes:
        assert sorted(axes.versions("thing"), key=lambda version: version.id) == versions
        assert axes.place(settings).content == {"angle_deg": 2.5}
        for version, content in zip(versions, kept, strict=True):
            for name, value in vars(content).items():
                assert np.array_equal(getattr(axes.content(version), name), value)
        assert axes.record.summary()["state"] == "complete"
    assert keeper.path.stat().st_size < 1.3 * pixels.nbytes


@given(st.integers(0, 1000))
def test_any_network_of_shifts_agrees_with_weighted_least_squares(seed):
    rng = np.random.default_rng(seed)
    pairs = [(n, rng.integers(n)) for n in range(1, 6)] + [rng.permutation(6)[:2] for _ in range(rng.integers(5))]
    shifts, sigmas = rng.normal(0, 5, (len(pairs), 3)), rng.uniform(0.1, 3, len(pairs))
    links = [Link(n, "", 0, *pair, "", sigmas[n], False, "", {}, "approved") for n, pair in enumerate(pairs)]
    states = States(links, [], lambda link: Motion((rigid(-shifts[link.id]),)))
    design = np.array([np.eye(6)[end] - np.eye(6)[start] for start, end in pairs])
    places = np.linalg.lstsq(design / sigmas[:, None], shifts / sigmas[:, None])[0]
    start, end = rng.integers(6, size=2)
    carried = states.route(states.at(start), states.at(end)).carry(TARGETS)
    assert np.allclose(carried.ras_mm, TARGETS + places[end] - places[start], atol=1e-4)


@given(st.integers(0, 1000), st.sampled_from(["spline", "field"]))
def test_a_stored_transform_is_simpleitks_inside_its_grid_and_outside(seed, kind):
    warp, points = deformation(seed, 5, kind), np.random.default_rng(seed).uniform(-80, 80, (40, 3))
    motion = Motion.from_bytes(Motion.from_itk(warp).to_bytes())
    assert np.allclose(motion.to_start(points), by_itk(warp, points), atol=1e-4)
    assert np.allclose(motion.to_end(by_itk(warp, points / 4)), points / 4, atol=1e-3)


def test_only_what_is_approved_moves_anything_and_earlier_images_need_a_registration(keeper):
    diagnostic = keeper.keep("diagnostic", blob(TARGETS[0]), original_s=BEFORE_START)
    planning = keeper.keep("planning", sitk.Image([4, 4, 4], sitk.sitkInt16))
    keeper.keep("plan", Points(TARGETS), on=diagnostic)
    failed = keeper.keep_registration(diagnostic, [planning], None, approved=True)
    link = keeper.keep_motion(diagnostic, planning, rigid((0, 0, 40)), uncertainty_mm=1)
    unrelated = place(keeper, "plan")
    assert (unrelated.valid, unrelated.content) == (False, None)
    assert "No approved registration" in unrelated.why_not
    with pytest.raises(InputError, match="no transform"):
        keeper.approve(failed)
    keeper.approve(link)
    assert np.allclose(place(keeper, "plan").content.ras_mm, np.add(TARGETS, [0, 0, 40]))
    assert np.allclose(place(keeper, "plan", BEFORE_START).content.ras_mm, TARGETS)
    assert place(keeper, "plan", original_s=0).why_not == "It did not exist yet"


@pytest.fixture
def breathing(tmp_path):
    """Lost from 8 s; slices at 11 s; retrained at 12 s; a new zero at 20 s; along the profile's own axis."""
    with RecordWriter.create(tmp_path / "liver.bnav") as writer:
        breathe(writer, 0.5, 10, lost=(8, 10))
        writer.add_image(ScanImage(np.ones((1, 2, 2)), np.eye(4), 2 - writer.offset_s), corrected=False)
        writer.add_image(ScanImage(np.ones((1, 2, 2)), np.eye(4), 6 - writer.offset_s), corrected=True)
        breathe(writer, 12, 20, reference_mm=7.0)
        frame = organ_frame(breathe(writer, 20, 28, direction=None), MotionAxes.along("A"), new_zero=True)
        writer.add_version(*ORGAN_FRAME, frame, 19.999 - writer.offset_s)
    keeper = Keeper(writer.path)
    keeper.keep("plan", Points(TARGETS), original_s=0.2)
    return keeper


def test_a_target_planned_at_the_start_follows_breath_and_shift_across_retraining(breathing):
    shift = rigid((6, 1, 0), (0, 5, 0))
    assert "No approved registration" in place(breathing, "plan", 22).why_not
    breathing.keep_motion(0.2, 11, shift, **SURE)
    for valid_s, rest_mm, axis in (
        (2, TARGETS, 2),
        (13.5, through(shift, TARGETS), 2),
        (22, through(shift, TARGETS), 1),
    ):
        placed = place(breathing, "plan", valid_s)
        assert placed.breathing
        assert np.allclose(placed.content.ras_mm, rest_mm + breath_mm(valid_s) * np.eye(3)[axis], atol=1e-6)
    assert placed.uncertainty_mm == pytest.approx(np.hypot(0.5, 0.1))
    assert place(breathing, "plan", 9).why_not == "Tracking was lost"
    assert np.allclose(place(breathing, "plan", 9, at_rest=True).content.ras_mm, TARGETS)


def test_a_shift_that_the_old_table_followed_is_not_added_again_before_the_new_zero(tmp_path):
    with RecordWriter.create(tmp_path / "liver.bnav") as writer:
        for start_s in (1, 9):
            frame = organ_frame(breathe(writer, start_s, start_s + 8), None, new_zero=start_s == 9)
            writer.add_version(*ORGAN_FRAME, frame, start_s - 1e-3 - writer.offset_s)
    keeper = Keeper(writer.path)
    keeper.keep("plan", Points([0, 0, 0]), original_s=0.5)
    keeper.keep_motion(0.5, 5, rigid((0, 0, -4)), **SURE)
    assert [place(keeper, "plan", time_s).content.ras_mm[0, 2] for time_s in (6, 10)] == pytest.approx([-12, -16])


def test_the_breath_in_a_snapshot_is_never_counted_twice(breathing):
    seen = breathing.keep("seen", Points(np.add(TARGETS, [0, 0, -12])), original_s=2, at_rest=False)
    again = breathing.keep("seen", Points(np.add(TARGETS, [5, 0, -3])), original_s=5, at_rest=False)
    breathing.keep_motion(seen, again, rigid((5, 0, 9)), **SURE)
    assert np.allclose(place(breathing, "plan", 6).content.ras_mm, np.add(TARGETS, [5, 0, -12]))
    assert np.allclose(place(breathing, seen, 4).content.ras_mm, TARGETS)
    assert np.allclose(place(breathing, "scanner images", 4, 2.1).content.ijk_to_ras[:3, 3], [0, 0, 12])
    assert np.allclose(place(breathing, "scanner images", 6, 6.1).content.ijk_to_ras[:3, 3], [0, 0, -12])
    with pytest.raises(InputError, match="Tracking was lost"):
        breathing.keep_motion(seen, breathing.keep("seen", {}, original_s=9, at_rest=False), np.eye(4), **SURE)


def test_tables_are_versions_and_the_track_is_one_element_for_each(breathing):
    with breathing.read() as axes:
        assert [axes.content(each).reference_mm[0] for each in axes.versions("mapping table")] == [0, 7, 0]
        assert [len(axes.content(each)) for each in axes.versions("tracked position")] == [190, 160, 160]
        assert axes.place("tracked position", original_s=14).content.to_ras[2, 3] == pytest.approx(-12)


def test_a_sample_of_a_stream_is_carried_from_its_own_time(keeper):
    keeper.keep("tip", Samples([1, 2, 3, 4], [[1, 0, 0], [2, 0, 0], [np.nan] * 3, [4, 0, 0]]))
    keeper.keep_motion(1, 3.5, rigid((0, 10, 0)), **SURE)
    assert np.allclose(place(keeper, "tip", 5, 2.1).content.ras_mm, [[2, 10, 0]])
    assert np.allclose(place(keeper, "tip", 1, 4).content.ras_mm, [[4, -10, 0]])
    assert [place(keeper, "tip", 5, time_s).valid for time_s in (0.5, 2.5, 3, 9)] == [False] * 4


def test_two_measurements_of_a_point_are_consolidated_unless_the_operator_overrides(keeper):
    keeper.keep("by sensor", Points([0, 0, 0]), uncertainty_mm=2)
    keeper.keep("by image", Points([0, 5, 0]), uncertainty_mm=1)
    keeper.keep("by hand", Points([0, 6, 0]), uncertainty_mm=3, override=True)
    with keeper.read() as axes:
        both, overridden = axes.consolidate(["by sensor", "by image"]), axes.consolidate(axes.names())
    assert np.allclose([both.content.ras_mm, overridden.content.ras_mm], [[[0, 4, 0]], [[0, 6, 0]]])
    assert (both.disagreement_mm, both.conflict) == (pytest.approx(5), True)


def test_two_examinations_from_before_the_start_do_not_share_a_registration(keeper):
    mri, ct = (
        keeper.keep(name, Image(np.ones((2, 2, 2)), np.eye(4)), original_s=BEFORE_START) for name in ("MRI", "CT")
    )
    keeper.keep("stone", Points(TARGETS), on=ct, original_s=BEFORE_START)
    keeper.keep_motion(mri, 5, rigid((1, 0, 0)), **SURE)
    assert not place(keeper, "stone").valid
    with pytest.raises(InputError, match="which one"):
        keeper.keep("plan", Points(TARGETS), original_s=BEFORE_START)
    keeper.keep_motion(ct, mri, rigid((0, 2, 0)), **SURE)
    assert np.allclose(place(keeper, "stone").content.ras_mm - TARGETS, [1, 2, 0])


def test_a_drawing_and_a_motion_are_of_the_anatomy_of_their_versions(keeper):
    first, second = (keeper.keep("map", Points(TARGETS), anatomy="heart", original_s=time_s) for time_s in (1, 2))
    keeper.keep("site", Points(TARGETS), on=first)
    liver = keeper.keep("lesion", Points(TARGETS), original_s=1)
    keeper.keep_motion(first, second, rigid((3, 0, 0)), **SURE)
    assert [(place(keeper, name, 3).content.ras_mm - TARGETS)[0, 0] for name in ("site", "lesion")] == pytest.approx(
        [3, 0]
    )
    with pytest.raises(InputError, match="heart and organ"):
        keeper.keep_motion(liver, second, np.eye(4), **SURE)


def test_a_place_is_in_doubt_while_the_last_registration_is_not_approved(keeper):
    keeper.keep("plan", Points(TARGETS), original_s=1)
    keeper.keep_registration(1, 2, None)
    link = keeper.keep_motion(1, 3, rigid((9, 0, 0)), uncertainty_mm=1)
    doubts = [place(keeper, "plan", time_s).doubt.partition(",")[0] for time_s in (1.5, 2, 4)]
    assert doubts == ["", "the registration at 2.0 s is not valid", "the registration at 3.0 s is pending"]
    keeper.approve(link)
    assert not place(keeper, "plan", 4).doubt


def test_no_point_is_lost_to_a_repeated_label():
    assert Points(np.zeros((4, 3)), ["T", "T", "T (2)", "T"]).labels == ("T", "T (3)", "T (2)", "T (4)")


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda k: k.keep("", {}), "needs a name"),
        (lambda k: k.keep("mapping table", {}), "needs a name"),
        (lambda k: k.keep("a", [1, 2, 3]), "not a list"),
        (lambda k: k.keep("a", {"b": object()}), "Only text"),
        (lambda k: k.keep("a", Points([1, np.nan, 3])), "finite"),
        (lambda k: k.keep("a", Points(TARGETS, "ab")), "2 labels"),
        (lambda k: k.keep("a", Surface(np.eye(3), [[0, 1, 3]])), "from 0 to 2"),
        (lambda k: k.keep("a", {}, original_s=np.inf), "finite"),
        (lambda k: k.keep("a", {}, role="plan"), "planned, actual"),
        (lambda k: k.keep("a", {}, on=5), "one version"),
        (lambda k: k.keep_motion(1, 2, np.diag([-1, 1, 1, 1]), **SURE), "mirror"),
        (lambda k: k.keep_motion(1, 2, np.eye(4)), "uncertainty_mm"),
        (lambda k: k.keep_motion(1, 1, np.eye(4), **SURE), "two different"),
        (lambda k: k.keep_motion(1, 2, np.zeros((4, 4)), **SURE), "invertible"),
        (lambda k: k.keep_registration(1, 2, np.eye(4), **SURE), "SimpleITK transform"),
        (lambda k: k.keep("a", {}, on=Keeper.create(k.path.with_name("other")).keep("b", {})), "another record"),
        (lambda k: place(k, "plan"), "holds no 'plan'"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_record_as_it_was(keeper, attempt, cause):
    before = keeper.path.read_bytes()
    with pytest.raises(InputError, match=cause):
        attempt(keeper)
    assert keeper.path.read_bytes() == before


def test_a_record_has_one_writer(keeper):
    with RecordWriter.resume(keeper.path), pytest.raises(RecordError, match="being written"):
        keeper.keep("a", {})
