"""The logic's long work. Import this only once the packages are installed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from BiometricNavLib.arrays import positive_number
from BiometricNavLib.devices.profile import Profile
from BiometricNavLib.engine.commands.slices import MAX_PLANES
from BiometricNavLib.errors import BiometricNavError, InputError, TrainingError
from BiometricNavLib.geometry import checked_pose
from BiometricNavLib.logic.activity import Activity, Stage, in_worker, scratch_folder
from BiometricNavLib.logic.base import LogicBase
from BiometricNavLib.logic.live_views import LiveViews
from BiometricNavLib.logic.node_inputs import as_file
from BiometricNavLib.logic.review import RecordReview, Review, TrackReview
from BiometricNavLib.logic.session import Session
from BiometricNavLib.logic.steps import PROCEDURES
from BiometricNavLib.procedure.record import open_record
from BiometricNavLib.signals import ScanImage
from BiometricNavLib.simulation.checks import count_within
from BiometricNavLib.tracking.estimate import Track
from BiometricNavLib.tracking.table import MappingTable

if TYPE_CHECKING:
    from BiometricNavLib.logic.procedure_logic import ProcedureLogic

_DEEP_BREATH = 1.5


def start_engine(
    logic: "ProcedureLogic", profile: Profile, record_path: Path, *, resume: bool = False
) -> Activity[None]:
    """A procedure that trains starts without a table, since one left in the scene is of another sitting."""
    table = None if resume or {"train", "cine"} & set(PROCEDURES[logic.settings.procedure]) else logic.table
    continued = resume or logic.history.hand_over(record_path)
    logic.session = session = Session(
        logic.scene, profile, record_path, table.to_bytes() if table else None, resume=continued
    )
    logic.live_views = LiveViews(logic.views)
    try:
        yield from session.connect()
    except BaseException:
        logic.end_session()
        raise
    logic.interrupted = None
    logic.change_settings(record_path=str(record_path))
    if resume and session.status.has_table and not logic.why_not("start_tracking"):
        session.command("start_tracking")
    elif not resume:
        logic.end_review()
        logic.change_settings(
            results={task: lines for task, lines in logic.settings.results.items() if task == "table"}
        )
        logic.views.hide_image()
        logic.thermometry.forget_limits()
        logic.views.restart_scrolling()


def task(logic: LogicBase, name: str, **arguments: Any) -> Activity[dict[str, Any]]:
    """One of the engine's. They all need the scanner's triggers. One that does not pass is an error."""
    assert logic.session is not None
    logic.session.command("set_trigger", trigger="scanner")
    logic.forget_result(name)  # If this one fails, an earlier one's verdict must not stand for it.
    result = yield from logic.session.task(name, **arguments)
    logic.keep_result("table" if "table_id" in result else name, result["summary"])
    if not result.get("passed", True):
        raise TrainingError(result["summary"][0])
    return result


def train(logic: "ProcedureLogic", name: str, **arguments: Any) -> Activity[dict[str, Any]]:
    assert logic.session is not None
    with logic.registration.training(arguments) as options, breathing_deeply(logic):
        result = yield from task(logic, name, **options)
    table_id = result["table_id"]
    with open_record(logic.session.record_path) as record:
        yield from until_stored(logic, "table", lambda: any(each.id == table_id for each in record.versions("table")))
        logic.keep_table(MappingTable.from_bytes(record.payload(table_id)))
    return result


def until_stored(logic: LogicBase, name: str, is_stored: Callable[[], object]) -> Activity[None]:
    while not is_stored():
        if not logic.status.recording:
            raise BiometricNavError(f"The engine has the new {name}, but could not store it in the record.")
        yield Stage(f"Storing the {name}", 1.0)


def slices_at_reference(
    logic: LogicBase, planes_to_organ: ArrayLike, *, still: bool = False
) -> Activity[list[ScanImage]]:
    """One magnitude image in each plane, in the organ frame, even if a patient shift has put an end to tracking."""
    assert logic.session is not None
    ids = (yield from task(logic, "acquire_slices", planes_to_organ=planes_to_organ, still=still))["image_ids"]
    with open_record(logic.session.record_path) as record:
        yield from until_stored(logic, "slice", lambda: len(record.images.between(ids[-1], ids[-1])))
        images = [record.images.between(each, each).item(0).image for each in ids]
    return [replace(image, pixels=np.abs(image.pixels)) for image in images]


def volume_at_reference(
    logic: LogicBase, plane_to_organ: ArrayLike, n_slices: int, spacing_mm: float, *, still: bool = False
) -> Activity[ScanImage]:
    """A stack of such slices, centred on the plane."""
    plane, spacing_mm = checked_pose("The plane", plane_to_organ), positive_number("spacing_mm", spacing_mm)
    planes = np.tile(plane, (count_within("n_slices", n_slices, 1, MAX_PLANES), 1, 1))
    planes[:, :, 3] += np.outer(np.arange(n_slices) - (n_slices - 1) / 2, spacing_mm * plane[:, 2])
    images = yield from slices_at_reference(logic, planes, still=still)
    if any(len(image.pixels) > 1 for image in images):
        raise InputError("A volume is built from a sequence of one slice, but this one has several.")
    ijk_to_ras = images[0].ijk_to_ras.copy()
    ijk_to_ras[:, 2] = spacing_mm * plane[:, 2]
    return replace(images[0], pixels=np.concatenate([image.pixels for image in images]), ijk_to_ras=ijk_to_ras)


@contextmanager
def breathing_deeply(logic: LogicBase) -> Iterator[None]:
    """The virtual patient does as an operator would ask of a real one."""
    if suite := logic.suite:
        suite.send("depth", scale=_DEEP_BREATH)
    try:
        yield
    finally:
        if suite:
            suite.tell(event="depth", arguments={"scale": 1.0})


def use_table(logic: LogicBase, table: MappingTable, summary: list[str]) -> None:
    if logic.session:
        logic.session.command("load_table", content=table.to_bytes())
    logic.keep_table(table)
    logic.keep_result("table", summary)


def train_from(
    logic: LogicBase, echoes: Any, positions: Any, rate_hz: float | None, options: dict[str, Any]
) -> Activity[None]:
    with scratch_folder() as scratch:
        files = {
            "echoes": as_file(echoes, "echoes", Path(scratch)),
            "positions": as_file(positions, "positions", Path(scratch)),
        }
        result = yield from in_worker("train_from_files", **files, sample_rate_hz=rate_hz, options=options)
    use_table(logic, MappingTable.from_bytes(result["table"]), result["summary"])


def track_recording(logic: LogicBase, echoes: Any, options: dict[str, Any]) -> Activity[None]:
    table = logic.table
    assert table is not None
    with scratch_folder() as scratch:
        path = as_file(echoes, "echoes", Path(scratch))
        result = yield from in_worker("track_file", echoes=path, table=table.to_bytes(), options=options)
    logic.track = Track(**result["track"])
    logic.keep_result("review", result["summary"])
    _show_review(logic, TrackReview(logic.views, table, logic.track, result["times_s"]))


def review_record(logic: "ProcedureLogic", path: Path) -> Activity[None]:
    review = RecordReview(logic.views, path, is_own=logic.history.is_own(path))
    try:
        yield from review.load()
    except BaseException:
        review.close()
        raise
    logic.keep_result("review", review.summary())
    if not logic.session:
        logic.change_settings(record_path=str(path.absolute()))
    _show_review(logic, review)


def _show_review(logic: LogicBase, review: Review) -> None:
    logic.end_review()
    logic.show_step("review")
    logic.review = review
    review.show_all()
    logic.show_step("review")  # A record with temperatures has its own layout.
