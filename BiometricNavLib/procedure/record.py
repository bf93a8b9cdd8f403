"""Read a procedure record, also while the engine writes it."""

import json
import sqlite3
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Self

from BiometricNavLib.atomic import atomic_path
from BiometricNavLib.errors import RecordError
from BiometricNavLib.procedure import database
from BiometricNavLib.procedure.rows import Event, Gap, Moment, Positions, ReadoutHeaders, RecordState, Run, Version
from BiometricNavLib.procedure.schema import FORMAT_VERSION, PAGE_BYTES, TABLES, create_schema
from BiometricNavLib.procedure.signal_streams import Echoes, Images, Readouts
from BiometricNavLib.procedure.source import Source, to_look_up
from BiometricNavLib.progress import Progress, no_progress

_COPY_STEP_PAGES = 1024
_NEWEST_BY = "time_s <= ? ORDER BY time_s DESC, id DESC LIMIT 1"


class Record:
    """A procedure's signals, positions, versions and events on one time axis. Each access shows what is committed."""

    def __init__(self, path: database.PathLike) -> None:
        self._source = Source(path)
        self._query, self._rows = self._source.query, self._source.rows
        self.path = self._source.path

    @property
    def echoes(self) -> Echoes:
        return Echoes(self._source)

    @property
    def readouts(self) -> Readouts:
        return Readouts(self._source)

    @property
    def images(self) -> Images:
        return Images(self._source)

    @property
    def positions(self) -> Positions:
        """Every tracked position. For a part of a long record, use `echoes.during(...).positions()`."""
        return self.echoes.positions()

    @property
    def planes(self) -> ReadoutHeaders:
        """The plane that the scanner applied to each readout, as `plane_to_ras`, with its times and flags."""
        return self.readouts.headers()

    @property
    def sonications(self) -> list[Event]:
        return self.events("sonication")

    @property
    def gaps(self) -> list[Gap]:
        return [Gap(*row[1:]) for row in self._rows("gaps", "1 ORDER BY start_s, id")]

    @property
    def runs(self) -> list[Run]:
        endings = dict(self._rows("endings", "1"))
        return [replace(Run(*row), ending=endings.get(row[0])) for row in self._rows("runs", "1 ORDER BY id")]

    @property
    def duration_s(self) -> float:
        """The time of the newest thing stored."""
        return self._query(database.END_TIME_QUERY)[0][0]

    def time_by_wall_clock(self) -> float:
        """The present, for a record that no engine is writing."""
        with database.record_errors("read", self.path):
            return database.time_by_wall_clock(self._source.connection, time.time())

    @property
    def state(self) -> RecordState:
        if database.is_being_written(self.path):
            return RecordState.BEING_WRITTEN
        runs = self.runs
        if self._source.salvaged or not runs or runs[-1].ending == "cut short":
            return RecordState.CUT_SHORT
        if runs[-1].ending:
            return RecordState.COMPLETE
        return RecordState.INTERRUPTED if database.has_log(self.path) else RecordState.CUT_SHORT

    def events(self, kind: str | None = None) -> list[Event]:
        """All events, or those of one kind, in order of time."""
        return list(map(_event, self._select("events", kind=kind)))

    def event_at(self, kind: str, time_s: float) -> Event | None:
        """The newest event of a kind by `time_s`."""
        return next(map(_event, self._rows("events", f"kind = ? AND {_NEWEST_BY}", kind, to_look_up(time_s))), None)

    def versions(self, kind: str | None = None, name: str | None = None) -> list[Version]:
        """All versions, or those of one kind or object, in order of time."""
        return [Version(*row[:4]) for row in self._select("versions", kind=kind, name=name)]

    def version_at(self, kind: str, name: str, time_s: float) -> Version | None:
        """An object's newest version by `time_s`."""
        rows = self._rows("versions", f"kind = ? AND name = ? AND {_NEWEST_BY}", kind, name, to_look_up(time_s))
        return next((Version(*row[:4]) for row in rows), None)

    def _select(self, table: str, **wanted: str | None) -> list[Any]:
        given = {column: value for column, value in wanted.items() if value is not None}
        condition = " AND ".join(f"{column} = ?" for column in given) or "1"
        return self._rows(table, f"{condition} ORDER BY time_s, id", *given.values())

    def payload(self, version_id: int) -> Any:
        """A version's bytes or dictionary."""
        for *_, is_json, payload_id in self._rows("versions", "id = ?", to_look_up(version_id)):
            data = self._source.payload(payload_id)
            return json.loads(data) if is_json else data
        raise RecordError(f"{self.path} holds no version {version_id}.")

    def at(self, time_s: float) -> Moment:
        """What held at `time_s` on the record's time axis."""
        objects = self._query("SELECT DISTINCT kind, name FROM versions")
        versions = {(kind, name): found for kind, name in objects if (found := self.version_at(kind, name, time_s))}
        return Moment(time_s, self.echoes.at(time_s), self.readouts.at(time_s), self.images.at(time_s), versions)

    def summary(self) -> dict[str, Any]:
        """State and counts, ready for JSON. It reads no stream."""
        state, runs = self.state, self.runs
        dropped: Counter[str] = Counter()
        for gap in self.gaps:
            dropped[gap.stream] += gap.count
        started = datetime.fromtimestamp(runs[0].start_unix_s, UTC).isoformat(timespec="seconds") if runs else None
        return {
            "kind": "record",
            "format_version": FORMAT_VERSION,
            "state": state.value,
            "started": started,
            "duration_s": self.duration_s,
            "runs": len(runs),
            **{stream.name: len(stream) for stream in (self.echoes, self.readouts, self.images)},
            **{table: self._query(f"SELECT count(*) FROM {table}")[0][0] for table in ("versions", "events", "gaps")},
            "dropped": dict(dropped),
        }

    def copy(self, destination: database.PathLike, progress: Progress = no_progress) -> None:
        """Write what is committed now to one new file. The copy of a file cut short is whole, and can be resumed."""
        target = database.real_path(destination)
        with (
            database.record_errors("copy the record to", destination),
            database.new_file(target),
            atomic_path(target) as scratch,
            closing(database.connect(scratch, "mode=rwc")) as copy,
        ):
            copy.execute("PRAGMA journal_mode = OFF")
            (self._rebuild if self._source.salvaged else self._back_up)(copy, progress)

    def _back_up(self, copy: sqlite3.Connection, progress: Progress) -> None:
        connection = self._source.connection
        with connection:
            # Without one snapshot, each commit of the engine would restart the backup.
            connection.execute("BEGIN")
            self._query("SELECT count(*) FROM runs")
            connection.backup(
                copy, pages=_COPY_STEP_PAGES, progress=lambda _, left, total: progress("Copying", 1 - left / total)
            )
        copy.execute("PRAGMA journal_mode = DELETE")

    def _rebuild(self, copy: sqlite3.Connection, progress: Progress) -> None:
        copy.execute(f"PRAGMA page_size = {PAGE_BYTES}")
        with database.transaction(copy):
            create_schema(copy)
            for table in TABLES:
                count = self._query(f"SELECT count(*) FROM {table}")[0][0]
                # Its last run must not pass for complete.
                condition = "id < (SELECT max(id) FROM runs)" if table == "endings" else "1"
                for done, row in enumerate(self._source.connection.execute(f"SELECT * FROM {table} WHERE {condition}")):
                    copy.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
                    progress(f"Copying {table}", (done + 1) / count)
            database.end_last_run(copy, "cut short")

    def close(self) -> None:
        self._source.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _event(row: tuple[Any, ...]) -> Event:
    event_id, time_s, kind, details = row
    return Event(event_id, time_s, kind, json.loads(details))


def open_record(path: database.PathLike) -> Record:
    """Open a record read-only. Nothing is loaded until it is asked for; a file cut short gives what is left of it."""
    return Record(path)


def recover(path: database.PathLike) -> None:
    """After the engine died: fold in the record's log and mark it complete.

    If the log is gone, the record stays "possibly cut short", since nothing can show what the log held.
    """
    with database.record_errors("recover", path), database.take_over(database.real_path(path)) as connection:
        database.fold_in_log(connection)
