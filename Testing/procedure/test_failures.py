import gc
import json
import os
import sqlite3
import struct
import time
import weakref
from contextlib import closing

import numpy as np
import pytest

from BiometricNavLib.errors import RecordError
from BiometricNavLib.procedure.record import open_record, recover
from BiometricNavLib.procedure.source import DamagedError
from BiometricNavLib.procedure.writer import RecordWriter
from BiometricNavLib.signals import ScanImage
from Testing.procedure.samples import a_position, an_echo, echo_samples, start_child, wait_until

_LIVE_ENGINE = """
    writer = (RecordWriter.resume if os.path.exists(sys.argv[1]) else RecordWriter.create)(sys.argv[1])
    number = writer.status.committed_id["echoes"]
    while True:
        number = writer.add_echo(an_echo(number + 1, time.perf_counter(), 4096), a_position(number + 1))
        print(number, writer.status.committed_id["echoes"], flush=True)
        time.sleep(0.001)
"""


def test_killed_at_any_moment_the_record_lacks_at_most_a_quarter_second(tmp_path):
    """The child's own pace is the clock: it adds under 1,000 echoes a second, and a busy machine slows it too."""
    lacking = []
    for echoes in np.random.default_rng(3).integers(300, 700, 5):
        with start_child(_LIVE_ENGINE, tmp_path / "a") as child:
            lines = [child.stdout.readline() for _ in range(echoes)]
            child.kill()
            lines += [line for line in child.stdout if line.endswith("\n")]
        added, committed = map(int, lines[-1].split())
        with open_record(tmp_path / "a") as record:
            stored = len(record.echoes)
            assert stored >= committed
            assert record.state == "interrupted"
            np.testing.assert_array_equal(record.echoes, echo_samples(np.arange(1, stored + 1), 4096))
            np.testing.assert_array_equal(record.positions.position_mm[:, 0], np.arange(1, stored + 1) / 7)
        lacking.append(added - stored)
    assert sorted(lacking)[-2] <= 250  # a disk that others are using may stall once
    recover(tmp_path / "a")
    with closing(sqlite3.connect(tmp_path / "a")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def assert_every_echo_is_stored_or_in_a_gap(record, added):
    ids = record.echoes.times().id
    missing = [number for gap in record.gaps for number in range(gap.first_id, gap.last_id + 1)]
    assert missing
    assert sorted([*ids, *missing]) == list(range(1, added + 1))
    assert record.summary()["dropped"] == {"echoes": len(missing)}
    np.testing.assert_array_equal(record.echoes, echo_samples(ids, record.echoes.shape[1]))


@pytest.mark.skipif(os.name == "nt", reason="needs a limit on file size")
def test_a_full_disk_raises_an_alarm_and_writing_resumes_with_a_gap(tmp_path):
    code = """
        import json, resource
        with RecordWriter.create(sys.argv[1], queue_bytes=1 << 20) as writer:
            _, unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, unlimited))
            number = 0
            while writer.status.dropped["echoes"] < 100 or "cannot" not in writer.alarm:
                number = writer.add_echo(an_echo(number + 1, time.perf_counter(), 4096))
                time.sleep(0.001)
            writer.add_version("table", "liver", b"t" * (3 << 20), time.perf_counter())
            writer.add_event("alarm", {"text": writer.alarm}, time.perf_counter())
            resource.setrlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
            wait_until(lambda: writer.status.committed_id["echoes"] == number)
            number = writer.add_echo(an_echo(number + 1, time.perf_counter(), 4096))
            wait_until(lambda: not writer.alarm)
        print(json.dumps([number, writer.status.stored["echoes"]]))
    """
    with start_child(code, tmp_path / "a") as child:
        added, stored = json.loads(child.stdout.read())
    with open_record(tmp_path / "a") as record:
        assert_every_echo_is_stored_or_in_a_gap(record, added)
        assert (len(record.echoes), record.echoes.item(-1).id, record.state) == (stored, added, "complete")
        assert "cannot be written" in record.events("alarm")[0].details["text"]
        assert len(record.payload(1)) == 3 << 20


def writer_on_a_full_disk(path):
    writer = RecordWriter.create(path)
    writer._connection.execute("PRAGMA max_page_count = 1")  # no more pages than it has
    writer.add_echo(an_echo(1, samples=40_000))
    wait_until(lambda: "disk is full" in writer.alarm)
    writer.add_event("alarm", {}, time.perf_counter())
    return writer


def test_closing_on_a_full_disk_waits_for_room_and_loses_nothing(tmp_path):
    writer, advised = writer_on_a_full_disk(tmp_path / "a"), []

    def make_room_at_last(advice):
        advised.append(advice)
        return len(advised) < 2 or bool(writer._connection.execute("PRAGMA max_page_count = 1000").fetchall())

    writer.keep_waiting = make_room_at_last
    writer.close()
    assert "Free some space" in advised[1]
    with open_record(tmp_path / "a") as record:
        assert (record.state, len(record.events())) == ("complete", 1)
        np.testing.assert_array_equal(record.echoes, echo_samples(np.array([1]), 40_000))


def test_events_still_go_in_when_streams_no_longer_fit_and_giving_up_says_what_was_lost(tmp_path):
    writer = writer_on_a_full_disk(tmp_path / "a")
    writer.keep_waiting = lambda _: False
    with pytest.raises(RecordError, match=r"last 1 items .* disk is full"):
        writer.close()
    with open_record(tmp_path / "a") as record:
        assert (len(record.events()), len(record.echoes)) == (1, 0)
        assert record.state != "complete"


def test_a_burst_beyond_the_queue_leaves_exact_gaps_and_ids_are_never_reused(tmp_path):
    with RecordWriter.create(tmp_path / "a", queue_bytes=20_000) as writer:
        for number in range(1, 20_001):
            writer.add_echo(an_echo(number, number / 1000 - writer.offset_s))
        assert "overflowed" in writer.alarm
    with open_record(tmp_path / "a") as record:
        assert_every_echo_is_stored_or_in_a_gap(record, 20_000)
        gap = record.gaps[0]
        assert (gap.start_s, gap.end_s) == pytest.approx((gap.first_id / 1000, gap.last_id / 1000))
        assert len(record.echoes.between(gap.first_id, gap.last_id)) == 0
    with RecordWriter.resume(tmp_path / "a") as resumed:
        assert resumed.status.dropped == writer.status.dropped
        assert resumed.add_echo(an_echo(1)) == 20_001


def test_a_damaged_image_or_position_is_never_read_and_costs_only_its_own_block(tmp_path):
    with RecordWriter.create(tmp_path / "é #%3F.bnav") as writer:
        writer.add_echo(an_echo(1), a_position(7 * 1234.5))
        for value in (1, 2, 3):
            writer.add_image(ScanImage(np.full((1, 256, 256), value, np.float32), np.eye(4), 0), corrected=False)
    stored = writer.path.read_bytes()
    for value in (np.full(64, 2, np.float32), np.float64(1234.5)):
        assert value.tobytes() in stored
        stored = stored.replace(value.tobytes(), (value + 1).tobytes())
    writer.path.write_bytes(stored)
    with open_record(writer.path) as record:
        assert [each.image.pixels.mean() for each in record.images.intact()] == [1, 3]
        with pytest.raises(DamagedError, match="checksum"):
            record.echoes.positions()


@pytest.mark.parametrize(
    ("before", "after", "read"),
    [
        (b"[71.5, 0]", b"[21.5, 0]", lambda record: record.events()),
        (b"[71.5, 0]", b"[21.5, 0]", lambda record: record.event_at("sonication", 1e9)),
        (b"sonication", b"sonicatiom", lambda record: record.sonications),
        (b"liver", b"lover", lambda record: record.versions()),
        (b"a cause", b"a pause", lambda record: record.gaps),
        (b"closed", b"cloned", lambda record: record.state),
        (struct.pack("<ff", 1234.5, np.nan), struct.pack("<ff", 1, np.nan), lambda record: [*record.echoes.outline()]),
    ],
)
def test_a_changed_entry_is_never_read(tmp_path, monkeypatch, before, after, read):
    monkeypatch.setattr("BiometricNavLib.procedure.signal_streams._MOST_OUTLINED_SINGLY", 1)
    with RecordWriter.create(tmp_path / "a") as writer:
        for number in range(3):
            writer.add_echo(an_echo(number, samples=100_000), a_position(1)._replace(position_mm=np.array([1234.5])))
        writer.add_event("sonication", {"target_mm": [71.5, 0]}, time.perf_counter())
        writer.add_version("table", "liver", b"", time.perf_counter())
        writer.add_gap("echoes", 3, 1, 2, "a cause")
    with open_record(writer.path) as record:
        assert read(record)
    stored = writer.path.read_bytes()
    assert before in stored
    # The last of a kind's two places is in the index.
    writer.path.write_bytes(after.join(stored.rsplit(before, 1 if before == b"sonication" else -1)))
    with open_record(writer.path) as record, pytest.raises(DamagedError):
        read(record)


@pytest.mark.parametrize("latest_s", [0.0, 1e9])
def test_a_garbled_index_never_gives_the_wrong_moment(tmp_path, latest_s):
    with RecordWriter.create(tmp_path / "a") as writer:
        for number in (1, 2, 3):
            writer.add_echo(an_echo(number, number - writer.offset_s, samples=200_000))
    with closing(sqlite3.connect(writer.path)) as connection, connection:
        connection.execute("DROP TRIGGER blocks_no_update")
        connection.execute("UPDATE blocks SET latest_s = ? WHERE first_row = 1", (latest_s,))
    with open_record(writer.path) as record, pytest.raises(DamagedError, match="index"):
        record.at(3.5 if latest_s else 1.5)


def test_a_record_whose_schema_is_garbled_is_salvaged(tmp_path):
    with RecordWriter.create(tmp_path / "a") as writer:
        writer.add_event("alarm", {"text": "kept"}, time.perf_counter())
    writer.path.write_bytes(writer.path.read_bytes().replace(b"TABLE gaps", b"TABL\xc5 gaps"))
    with open_record(writer.path) as record:
        assert record.events()[0].details == {"text": "kept"}


def test_commits_leave_no_handles_behind(tmp_path):
    def n_references():
        return sum(type(each) is weakref.ref for each in gc.get_objects())

    with RecordWriter.create(tmp_path / "a") as writer:
        n_before = n_references()
        for _ in range(500):
            writer.add_version("table", "liver", b"a", time.perf_counter())
        wait_until(lambda: writer.status.stored["versions"] == 500)
        assert n_references() < n_before + 250  # Cursors leave up to 200, which sqlite3 then clears.


def test_a_disk_that_is_nearly_full_is_warned_of(tmp_path, monkeypatch):
    monkeypatch.setattr("BiometricNavLib.procedure.writing_thread._LOW_DISK_BYTES", 1e18)
    with RecordWriter.create(tmp_path / "a") as writer:
        wait_until(lambda: "GB left" in writer.warning)
        assert not writer.alarm
