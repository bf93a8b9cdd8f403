import itertools
import time
import tracemalloc
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.spatial.transform import Rotation

import BiometricNavLib as bn
from BiometricNavLib.benchmarks.rehearsal import SETTINGS, rehearse
from BiometricNavLib.cli.main import main
from BiometricNavLib.engine.jobs.report import track_report
from BiometricNavLib.procedure.record import open_record
from BiometricNavLib.procedure.rows import PositionRow
from BiometricNavLib.procedure.writer import RecordWriter
from BiometricNavLib.progress import no_progress
from BiometricNavLib.reports.history import log_section, spans_of
from BiometricNavLib.reports.images import Upright
from BiometricNavLib.reports.navigators import navigator_sections
from BiometricNavLib.reports.procedure import record_sections
from BiometricNavLib.reports.recorded_heat import sonication_sections
from BiometricNavLib.reports.recorded_track import Envelope
from BiometricNavLib.reports.spans import TimeBins
from BiometricNavLib.signals import ScanImage
from BiometricNavLib.simulation.virtual_suite import VirtualSuite
from Testing.procedure.samples import an_echo, write_procedure
from Testing.procedure.story import ECHOES, a_table


@contextmanager
def writing(path):
    """Times are given on the record's axis."""
    with RecordWriter.create(path) as writer:
        yield writer, lambda time_s: time_s - writer.offset_s


def write_hour(path, n_echoes):
    """Breaths of 4 s, with one lost echo at half time and one with the gate open at three quarters."""
    with writing(path) as (writer, at):
        for number, time_s in enumerate(np.linspace(0, 3600, n_echoes, endpoint=False).tolist()):
            valid = number != n_echoes // 2
            position_mm = np.array([10 * np.sin(time_s * np.pi / 2) if valid else np.nan])
            row = PositionRow(1, valid, position_mm, 0.8, 0.1, 0, None, number == 3 * n_echoes // 4)
            writer.add_echo(an_echo(number, at(time_s), samples=2), row)
    return path


@pytest.fixture
def undrawn(monkeypatch):
    """For tests of the words, since drawing takes most of a report's time."""
    monkeypatch.setattr("BiometricNavLib.reports.page.png_bytes", lambda _: b"")


def test_an_empty_record_gives_a_report(tmp_path):
    RecordWriter.create(tmp_path / "r.bnav").close()
    assert main(["export", str(tmp_path / "r.bnav"), "--report", str(tmp_path / "r.html")]) == 0
    assert "Holds<td>nothing" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.usefixtures("undrawn")
def test_an_unreadable_table_does_not_cost_the_rest_of_the_report(tmp_path):
    write_procedure(tmp_path / "r.bnav", echoes=300)
    assert main(["export", str(tmp_path / "r.bnav"), "--report", str(tmp_path / "r.html")]) == 0
    page = (tmp_path / "r.html").read_text("utf-8")
    assert all(text in page for text in ("The stored table", "200 of 200", "3 of 3", "Sonication (power_w: 40)"))


@pytest.mark.usefixtures("undrawn")
def test_a_tracked_recording_has_a_report_too(tmp_path):
    track = vars(bn.track(a_table(), ECHOES))
    track_report(a_table().to_bytes(), track, None, str(tmp_path / "r.html"), no_progress)
    assert "24 of 24 echoes" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.usefixtures("undrawn")
def test_events_become_spans_and_lines_in_which_text_stays_text(tmp_path):
    events = [
        (1, "action", {"command": "verify", "arguments": {}, "refused": "Train first."}),
        (2, "action", {"command": "verify", "arguments": {"seconds": 3}}),
        (2, "state", {"state": "tracking", "reason": ""}),
        (3, "gate", {"open": True}),
        (4, "gate", {"open": False}),
        (4, "state", {"state": "lost", "reason": "blank"}),
        (5, "task", {"task": "verify", "error": "Cancelled."}),
        (6, "alarm", {"source": "drift", "text": "<script>"}),
        (7, "alarm ended", {"source": "drift"}),
    ]
    with writing(tmp_path / "r.bnav") as (writer, at):
        for time_s, kind, details in events:
            writer.add_event(kind, details, at(time_s))
        writer.add_gap("echoes", 1200, at(6), at(7), "Overflow.")
    with RecordWriter.resume(tmp_path / "r.bnav"), open_record(tmp_path / "r.bnav") as record:
        spans, resumed_s = spans_of(record, record.events()), record.runs[1].start_s
    expected = {"Verifying": (2, 5), "Tracking": (2, 4), "Gate open": (3, 4), "Alarm": (6, 7)}
    assert spans == {
        lane: [pytest.approx(span)] for lane, span in (expected | {"Lost or stale": (4, resumed_s)}).items()
    }
    main(["export", str(tmp_path / "r.bnav"), "--report", str(tmp_path / "r.html")])
    page = (tmp_path / "r.html").read_text("utf-8")
    lines = ["4.00 s<td>Lost (blank)", "Refused: Train first.", "verify failed. Cancelled.", "Gap of 1,200 echoes"]
    assert all(line in page for line in [*lines, "ALARM. &lt;script&gt;"])


def test_nothing_outlasts_an_engine_that_crashed(tmp_path, monkeypatch):
    with writing(tmp_path / "r.bnav") as (writer, at):
        writer.add_event("gate", {"open": True}, at(1))
        writer.add_event("sonication", {"power_w": 40, "active": True}, at(2))
        writer.add_echo(an_echo(0, at(3), samples=2), None)
    monkeypatch.setattr(time, "time", lambda now_s=time.time(): now_s + 600)  # noqa: B008
    with RecordWriter.resume(tmp_path / "r.bnav") as writer:
        writer.add_event("sonication", {"power_w": 0, "active": False}, time.perf_counter())
    with open_record(tmp_path / "r.bnav") as record:
        assert record.duration_s > 500
        assert spans_of(record, record.events()) == {"Gate open": [pytest.approx((1, 3))]}
        assert sonication_sections(record, record.events())[0].table[1][:2] == ["2.0", "1.0 or more"]


def test_an_open_gate_is_shaded_between_slow_echoes(tmp_path):
    with open_record(write_hour(tmp_path / "r.bnav", 3600)) as record:
        assert Envelope.of(record, {"Gate open": [(0, 10)]}, 2, 8).gate_open.all()


def test_a_late_alarm_is_listed_however_many_other_events_there_are(tmp_path):
    with writing(tmp_path / "r.bnav") as (writer, at):
        for time_s in range(1000):
            writer.add_event("warning", {"text": "The focus is cold."}, at(time_s))
        writer.add_event("alarm", {"source": "record", "text": "The disk is full."}, at(2000))
    with open_record(tmp_path / "r.bnav") as record:
        section = log_section(record.events(), [])
    assert section.text.startswith("300 of 1,001")
    assert section.facts[-1] == "2,000.00 s: ALARM. The disk is full."


def test_one_lost_echo_and_one_open_gate_show_in_an_hour(tmp_path):
    with open_record(write_hour(tmp_path / "r.bnav", 36_000)) as record:
        whole = Envelope.of(record, {}, 0, 3600)
        titles = [section.title for section in record_sections(record)]
    assert whole.bins.centres_s[whole.lost] == pytest.approx([1800], abs=2.4)
    assert whole.bins.centres_s[whole.gate_open] == pytest.approx([2700], abs=2.4)
    assert (np.nanmin(whole.least[2]), np.nanmax(whole.greatest[2])) == pytest.approx((-10, 10))
    assert (whole.n_tracked, whole.n_valid, whole.n_gate_open) == (36_000, 35_999, 1)
    assert "Tracking, close up" in titles


def test_the_track_needs_no_more_memory_for_more_echoes(tmp_path):
    peaks = []
    for n_echoes in (9000, 36_000):
        with open_record(write_hour(tmp_path / f"{n_echoes}.bnav", n_echoes)) as record:
            tracemalloc.start()
            Envelope.of(record, {}, 0, 3600)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]


@given(st.lists(st.tuples(st.floats(0, 90), st.floats(0, 10)), max_size=5))
def test_a_span_marks_every_bin_that_it_meets(starts_and_lengths):
    spans = [(start, start + length) for start, length in starts_and_lengths]
    expected = [any(start < index + 1 and end >= index for start, end in spans) for index in range(101)]
    assert TimeBins.over(0, 100, finest_s=1).touched(spans).tolist() == expected


@pytest.mark.parametrize(
    ("normal", "right_and_up", "letters"),
    [(0, [[0, -1, 0], [0, 0, 1]], "AS"), (1, [[-1, 0, 0], [0, 0, 1]], "RS"), (2, [[-1, 0, 0], [0, 1, 0]], "RA")],
)
@pytest.mark.parametrize("tilt_degrees", [0, 15])
def test_every_storage_order_is_shown_in_radiological_convention(normal, right_and_up, letters, tilt_degrees):
    turn = Rotation.from_euler("xyz", [tilt_degrees] * 3, degrees=True).as_matrix()
    orders = itertools.permutations(set(range(3)) - {normal})
    for order, signs in itertools.product(orders, itertools.product((1, -1), repeat=2)):
        ijk_to_ras = np.eye(4)
        ijk_to_ras[:3, :3] = turn @ np.eye(3)[:, [*order, normal]] * [2 * signs[0], 3 * signs[1], 5]
        pixels = np.zeros((3, 6, 8), np.int16)
        pixels[1, 1, 6] = -32768
        view = Upright.of(ScanImage(pixels, ijk_to_ras, 0))
        from_centre_mm = ijk_to_ras[:3, :3] @ [6 - 3.5, 1 - 2.5, 0]
        expected_mm = np.array(right_and_up) @ turn.T @ from_centre_mm
        row, column = (np.argwhere(view.magnitudes == 32768)[0] + 0.5) / view.magnitudes.shape - 0.5
        assert (column * view.width_mm, -row * view.height_mm) == pytest.approx(expected_mm)
        assert view.place_mm(ijk_to_ras[:3] @ [6, 1, 1, 1]) == pytest.approx(expected_mm)
    view.draw(panel := Figure().add_subplot())
    assert "".join(text.get_text() for text in panel.texts) == letters


@pytest.fixture(scope="module")
def table():
    with rehearse(1200) as rehearsal:
        return rehearsal.table()


@pytest.mark.parametrize("reports_plane", [True, False])
def test_the_navigator_shows_the_motion_and_what_correction_left_of_it(tmp_path, table, reports_plane):
    """The plane follows nine tenths of the motion."""
    settings = replace(SETTINGS, sequence="navigator", navigator_noise_mm=0, delay_s=0, n_samples=256)
    suite = VirtualSuite(replace(settings, reports_plane=reports_plane))
    with writing(tmp_path / "r.bnav") as (writer, at):
        writer.add_version("table", "mapping table", table, at(0))
        for shot in suite.run(6):
            plane, position_mm = np.array(settings.plane_to_ras), shot.displacement_ras_mm[2:]
            plane[2, 3] = 0.9 * position_mm[0] * (shot.time_s > 2.9)
            suite.send_plane(plane)
            if not 2.9 < shot.time_s < 3:
                row = PositionRow(1, True, position_mm, 1, 0, 0, None, False)
                writer.add_echo(replace(shot.echo, arrival_time_s=at(shot.time_s)), row)
                writer.add_readout(replace(shot.readout, arrival_time_s=at(shot.time_s)), corrected=shot.time_s > 2.9)
    with open_record(tmp_path / "r.bnav") as record:
        (section,) = navigator_sections(record)
    truth = suite.truth()
    left_mm = (truth.displacement_ras_mm - truth.plane_centre_ras_mm)[:, 2]
    shown_mm = [float(fact.split(" mm")[0].split()[-1]) for fact in section.facts]
    assert shown_mm == pytest.approx([left_mm[truth.time_s <= 2.9].std(), left_mm[truth.time_s >= 3].std()], rel=0.05)
