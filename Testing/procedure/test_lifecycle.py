import os
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from BiometricNavLib.errors import RecordError
from BiometricNavLib.procedure.record import open_record, recover
from BiometricNavLib.procedure.schema import TABLES
from BiometricNavLib.procedure.writer import RecordWriter
from Testing.procedure.samples import an_echo, echo_samples, start_child, wait_until, write_and_die, write_procedure


def state_and_count(path):
    with open_record(path) as record:
        return record.state, len(record.echoes)


def test_a_closed_record_is_one_file_under_any_name(tmp_path):
    path = write_procedure(tmp_path / "new folder" / ("é #1 %41" + ("" if os.name == "nt" else "?mode=rw")), 10)
    assert state_and_count(path) == ("complete", 10)
    assert list(path.parent.iterdir()) == [path]


def test_of_racing_creators_one_wins_and_nothing_is_overwritten(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        attempts = [pool.submit(write_procedure, tmp_path / "a", count) for count in range(1, 9)]
    (winner,) = [count for count, attempt in enumerate(attempts, 1) if not attempt.exception()]
    assert sum("already exists" in str(attempt.exception()) for attempt in attempts) == 7
    assert state_and_count(tmp_path / "a") == ("complete", winner)


def test_the_log_of_a_record_that_was_moved_away_is_not_overwritten(tmp_path):
    write_and_die(tmp_path / "a").rename(tmp_path / "b")
    with pytest.raises(RecordError, match="log of another record"):
        RecordWriter.create(tmp_path / "a")
    (tmp_path / "a-wal").rename(tmp_path / "b-wal")
    assert state_and_count(tmp_path / "b") == ("interrupted", 50)


def test_a_second_writer_is_refused_in_this_process_and_in_another(tmp_path):
    code = """
        try:
            RecordWriter.resume(sys.argv[1])
        except Exception as error:
            print(error)
    """
    with RecordWriter.create(tmp_path / "a"):
        assert state_and_count(tmp_path / "a") == ("still being written", 0)
        for second in (RecordWriter.resume, recover):
            with pytest.raises(RecordError, match="being written"):
                second(tmp_path / "a")
        with start_child(code, tmp_path / "a") as child:
            assert "being written" in child.stdout.read()


def test_a_reader_sees_all_that_status_calls_committed_and_outlives_the_writer(tmp_path):
    with RecordWriter.create(tmp_path / "a") as writer, open_record(tmp_path / "a") as record:
        for number in range(1, 301):
            writer.add_echo(an_echo(number))
            committed = writer.status.committed_id["echoes"]
            assert len(record.echoes) >= committed
        wait_until(lambda: writer.status.committed_id["echoes"] == 300)
        view = record.echoes
        record.copy(tmp_path / "copy")
        writer.add_echo(an_echo(301))
        writer.close()
        assert (record.state, len(record.echoes), len(view)) == ("complete", 301, 300)
        shutil.copy(tmp_path / "a", tmp_path / "plain copy")
    assert state_and_count(tmp_path / "plain copy") == ("complete", 301)
    assert state_and_count(tmp_path / "copy") == ("possibly cut short", 300)


def test_a_copy_ends_although_the_engine_commits_between_its_steps(tmp_path, monkeypatch):
    monkeypatch.setattr("BiometricNavLib.procedure.record._COPY_STEP_PAGES", 10)
    fractions = []

    def commit_more(stage, fraction):
        fractions.append(fraction)
        assert len(fractions) < 20
        added = writer.add_echo(an_echo(1))
        wait_until(lambda: writer.status.committed_id["echoes"] == added)

    with RecordWriter.resume(write_procedure(tmp_path / "a", 200)) as writer, open_record(tmp_path / "a") as record:
        record.copy(tmp_path / "copy", commit_more)
        with pytest.raises(RecordError, match="already exists"):
            record.copy(tmp_path / "copy")
    assert fractions[0] < fractions[-1] == 1
    assert state_and_count(tmp_path / "copy")[1] == 200
    assert sorted(file.name for file in tmp_path.glob("*copy*")) == ["copy"]
    assert not list(tmp_path.glob(".partial*"))


@pytest.mark.parametrize(("away_s", "start_s"), [(600, 600), (-3600, 1.0)])
def test_resuming_continues_the_ids_and_the_time_axis(tmp_path, monkeypatch, away_s, start_s):
    with open_record(write_procedure(tmp_path / "a", 1000)) as record:
        started_unix_s = record.runs[0].start_unix_s
    counter = time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: counter() - 1e5)  # as after a reboot
    monkeypatch.setattr(time, "time", lambda: started_unix_s + away_s)
    with RecordWriter.resume(tmp_path / "a") as writer:
        assert writer.add_echo(an_echo(1001, time.perf_counter())) == 1001
        assert writer.add_version("table", "liver", b"", time.perf_counter()) == 4
        assert writer.status.stored["readouts"] == 1000
    with open_record(tmp_path / "a") as record:
        times = record.echoes.times()
        assert record.runs[1].start_s == pytest.approx(start_s)
        assert start_s < times.time_s[-1] < start_s + 60
        assert times.run[-2:].tolist() == [1, 2]
        assert (record.echoes.shape, record.payload(4), record.state) == ((1001, 64), b"", "complete")


def test_recovering_folds_in_the_log(tmp_path):
    path = write_and_die(tmp_path / "a")
    assert state_and_count(path) == state_and_count(path) == ("interrupted", 50)
    recover(path)
    assert state_and_count(path) == ("complete", 50)
    assert list(tmp_path.iterdir()) == [path]


def test_a_record_without_its_log_never_passes_for_complete(tmp_path):
    path = shutil.copy(write_and_die(tmp_path / "a", 20_000), tmp_path / "b")
    state, count = state_and_count(path)
    assert state == "possibly cut short"
    assert 0 < count < 20_000
    recover(path)
    assert state_and_count(path) == (state, count)


@pytest.mark.parametrize("table", TABLES)
def test_the_database_itself_refuses_changes(tmp_path, table):
    with RecordWriter.resume(write_procedure(tmp_path / "a", 10)) as writer:
        writer.add_gap("echoes", 3, 0.0, 1.0, "the digitizer overran")
    with closing(sqlite3.connect(tmp_path / "a")) as connection:
        for change in ("UPDATE {0} SET tag = 0", "DELETE FROM {0}", "REPLACE INTO {0} SELECT * FROM {0}"):
            with pytest.raises(sqlite3.IntegrityError, match="append-only"):
                connection.execute(change.format(table))


@pytest.mark.parametrize("use", [open_record, RecordWriter.resume, recover])
def test_other_files_are_refused_and_left_alone(tmp_path, use):
    (tmp_path / "text").write_text("position_mm\n" * 100)
    (tmp_path / "empty").touch()
    (tmp_path / "folder").mkdir()
    with closing(sqlite3.connect(tmp_path / "other")) as connection:
        connection.execute("CREATE TABLE runs (id)")
    with closing(sqlite3.connect(write_procedure(tmp_path / "newer", 1))) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = {file: file.is_file() and file.read_bytes() for file in tmp_path.iterdir()}
    causes = dict.fromkeys(["text", "empty", "other"], "not a procedure record")
    for name, cause in (causes | {"newer": "format 99", "folder": "no such file", "absent": "no such file"}).items():
        with pytest.raises(RecordError, match=cause):
            use(tmp_path / name)
    assert {file: file.is_file() and file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
def test_records_open_from_a_read_only_folder():
    code = """
        import shutil, tempfile
        from BiometricNavLib.errors import RecordError
        from BiometricNavLib.procedure.record import open_record
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_procedure(folder / "closed", 10)
            shutil.copy(write_and_die(folder / "killed"), folder / "no log")
            for suffix in ("", "-wal"):
                shutil.copy(folder / f"killed{suffix}", folder / f"no shm{suffix}")
            for file in folder.iterdir():
                file.chmod(0o444)
            folder.chmod(0o555)
            user = os.geteuid()
            os.seteuid(user or 65534)  # permissions do not bind root
            for name in ("closed", "killed", "no log", "no shm"):
                try:
                    with open_record(folder / name) as record:
                        print(record.state, len(record.echoes))
                except RecordError as error:
                    print(error)
            try:
                RecordWriter.create(folder / "new")
            except RecordError as error:
                print(error)
            os.seteuid(user)
    """
    with start_child(code) as child:
        closed, killed, no_log, no_shm, created = child.stdout.read().splitlines()
    assert (closed, killed, no_log) == ("complete 10", "interrupted 50", "possibly cut short 0")
    assert "writable folder" in no_shm
    assert "Permission denied" in created


def test_a_file_cut_anywhere_gives_nearly_all_that_is_left_and_nothing_wrong(tmp_path):
    with RecordWriter.create(tmp_path / "a") as writer:
        writer.add_version("table", "liver", b"t" * 50_000, -writer.offset_s)
        writer.add_event("note", {"text": "é"}, 0.5 - writer.offset_s)
        for number in range(1, 2001):
            writer.add_echo(an_echo(number, number / 1000 - writer.offset_s, 4096))
    whole = (tmp_path / "a").read_bytes()
    for size in [len(whole) - 1, len(whole) - 16384, *np.random.default_rng(1).integers(1e6, len(whole), 4)]:
        (tmp_path / "cut").write_bytes(whole[:size])
        with open_record(tmp_path / "cut") as record:
            count = len(record.echoes)
            assert record.summary()["state"] == "possibly cut short"
            assert count >= 2000 * size / len(whole) - 100
            np.testing.assert_array_equal(record.echoes, echo_samples(np.arange(1, count + 1), 4096))
            assert record.payload(record.at(9).versions["table", "liver"].id) == b"t" * 50_000
            assert record.events()[0].details == {"text": "é"}
        assert (tmp_path / "cut").stat().st_size == size
    with pytest.raises(RecordError, match="cut short"):
        RecordWriter.resume(tmp_path / "cut")
    with open_record(tmp_path / "cut") as record:
        record.copy(tmp_path / "saved")
    assert state_and_count(tmp_path / "saved") == ("possibly cut short", count)
    with RecordWriter.resume(tmp_path / "saved") as writer:
        assert writer.add_echo(an_echo(1)) == count + 1


@pytest.mark.parametrize("size", [10, 100, 5000, 16384, 100_000])
def test_a_stub_of_a_record_is_empty_or_refused(tmp_path, size):
    os.truncate(write_procedure(tmp_path / "a", 10), size)
    if size < 100:
        with pytest.raises(RecordError, match="not a procedure record"):
            open_record(tmp_path / "a")
    else:
        with open_record(tmp_path / "a") as record:
            assert record.summary()["state"] == "possibly cut short"


def test_changed_samples_are_noticed(tmp_path):
    path = write_procedure(tmp_path / "a", 10)
    path.write_bytes(path.read_bytes().replace(echo_samples(5).tobytes(), echo_samples(6).tobytes()))
    with open_record(path) as record, pytest.raises(RecordError, match="checksum"):
        record.echoes[4]
