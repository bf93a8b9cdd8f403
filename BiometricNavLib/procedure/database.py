"""Connections to a record's file, and the files that lie beside it while it is written."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from BiometricNavLib import __version__
from BiometricNavLib.atomic import as_path
from BiometricNavLib.errors import RecordError
from BiometricNavLib.procedure.inserting import insert_row
from BiometricNavLib.procedure.schema import APPLICATION_ID, FORMAT_VERSION, PAGE_BYTES, ROW_TYPES

PathLike = str | os.PathLike[str]

_CHECKPOINT_BYTES = 4 << 20
_LATEST = [
    "max(start_s) AS time_s FROM runs",
    "max(time_s) FROM versions",
    "max(time_s) FROM events",
    "max(end_s) FROM gaps",
    *(f"max(latest_s) FROM blocks WHERE stream = '{stream}'" for stream in ROW_TYPES),
]
END_TIME_QUERY = f"SELECT ifnull(max(time_s), 0.0) FROM (SELECT {' UNION ALL SELECT '.join(_LATEST)})"


class NotARecordError(RecordError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is not a procedure record.")


class CutShortError(RecordError):
    """The file has lost its end, so SQLite cannot open it."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is cut short and cannot be written: a copy made by BiometricNav saves what is left.")


@contextmanager
def record_errors(action: str, path: PathLike) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise RecordError(f"Cannot {action} {path}: {getattr(error, 'strerror', None) or error}.") from error


def real_path(path: PathLike) -> Path:
    """SQLite keeps the log beside a link's target, so the lock must go there too."""
    return Path(os.path.realpath(as_path(path)))


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}-{suffix}")


def has_log(path: Path) -> bool:
    """An empty log does not count: readers leave one."""
    try:
        return beside(path, "wal").stat().st_size > 0
    except FileNotFoundError:
        return False


def connect(path: Path, options: str, timeout_s: float = 2.0) -> sqlite3.Connection:
    # Not `as_uri`, which makes a host of a Windows share or mapped drive, and SQLite refuses a host.
    uri = f"file:{quote(os.fsencode(path), safe='')}?{options}"
    return sqlite3.connect(uri, uri=True, timeout=timeout_s, isolation_level=None, check_same_thread=False)


def check_format(path: Path, application_id: int, version: int) -> None:
    if application_id != APPLICATION_ID:
        raise NotARecordError(path)
    if version != FORMAT_VERSION:
        raise RecordError(f"{path} has format {version}, but this release of BiometricNav reads {FORMAT_VERSION}.")


def _require_file(path: Path) -> None:
    if not path.is_file():
        raise RecordError(f"Cannot open {path}: there is no such file.")


def connect_to_record(path: Path, options: str) -> sqlite3.Connection:
    """Open an existing file, and check that it is a whole record in a known format."""
    _require_file(path)
    connection = connect(path, options)
    try:
        check_format(path, *connection.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone())
        # SQLite would read the missing part of a last page as zeros.
        if not has_log(path) and path.stat().st_size % PAGE_BYTES:
            raise CutShortError(path)
    except BaseException as error:
        connection.close()
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_CORRUPT or isinstance(error, UnicodeDecodeError):  # which quotes a garbled schema
            raise CutShortError(path) from error
        if code == sqlite3.SQLITE_NOTADB:
            raise NotARecordError(path) from error
        raise
    return connection


@contextmanager
def new_file(path: Path) -> Iterator[None]:
    """Claim `path` as an empty file, which only one of several racing processes can; give it up if the block fails."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if has_log(path) and not path.exists():
        raise RecordError(
            f"{beside(path, 'wal')} is the log of another record: move it to that record, or rename this."
        )
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        raise RecordError(
            f"{path} already exists, and a record never overwrites a file: choose another name."
        ) from None
    try:
        yield
    except BaseException:
        path.unlink(missing_ok=True)
        raise


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def fold_in_log(connection: sqlite3.Connection) -> None:
    """Leave one self-contained file, which opens from a read-only folder too."""
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    connection.execute("PRAGMA busy_timeout = 0")
    with suppress(sqlite3.OperationalError):  # A reader is attached. The log then stays, but empty.
        connection.execute("PRAGMA journal_mode = DELETE").fetchall()


def time_by_wall_clock(connection: sqlite3.Connection, unix_s: float) -> float:
    """The wall clock says how long the engine has been away, but nothing comes before what is already stored."""
    last = connection.execute("SELECT start_s - start_unix_s FROM runs ORDER BY id DESC").fetchone()
    return max(unix_s + last[0], connection.execute(END_TIME_QUERY).fetchone()[0]) if last else 0.0


def start_run(connection: sqlite3.Connection) -> tuple[int, float]:
    """Return the new run's id and its offset from perf_counter to the record's time axis."""
    if connection.execute("PRAGMA journal_mode = WAL").fetchone() != ("wal",):
        raise sqlite3.OperationalError("it must be on a local disk")
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA checkpoint_fullfsync = ON")  # On macOS a plain fsync leaves data in the drive's cache.
    connection.execute(f"PRAGMA wal_autocheckpoint = {_CHECKPOINT_BYTES // PAGE_BYTES}")
    connection.execute(f"PRAGMA journal_size_limit = {4 * _CHECKPOINT_BYTES}")
    counter_s, unix_s = time.perf_counter(), time.time()
    start_s = time_by_wall_clock(connection, unix_s)
    return insert_row(connection, "runs", None, start_s, start_s - counter_s, unix_s, __version__), start_s - counter_s


def end_last_run(connection: sqlite3.Connection, how: str) -> None:
    for (run,) in connection.execute("SELECT id FROM runs WHERE id NOT IN (SELECT id FROM endings)").fetchall():
        insert_row(connection, "endings", run, how)


@contextmanager
def writer_lock(path: Path) -> Iterator[None]:
    """Be the record's one writer.

    The lock is SQLite's own on an empty file: it works on every system, between threads too, and dies with the process.
    """
    lock = beside(path, "lock")
    refusal = RecordError(f"{path} is being written by another engine.")
    lock.touch()
    identity = lock.stat()
    with closing(connect(lock, "mode=rw", timeout_s=0.25)) as connection:
        try:
            connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            raise refusal if error.sqlite_errorcode == sqlite3.SQLITE_BUSY else error from None
        if not (lock.exists() and os.path.samestat(identity, lock.stat())):  # its last holder removed it meanwhile
            raise refusal
        try:
            yield
        finally:
            if os.name == "nt":  # Windows removes no open file; elsewhere it must go while still held.
                connection.close()
            with suppress(OSError):
                lock.unlink()


@contextmanager
def take_over(path: Path) -> Iterator[sqlite3.Connection]:
    """Become the writer of an existing record, and end the run that its last writer may have left open."""
    _require_file(path)
    with writer_lock(path):
        how = "recovered" if has_log(path) else "cut short"
        with closing(connect_to_record(path, "mode=rw")) as connection:
            end_last_run(connection, how)
            yield connection


def is_being_written(path: Path) -> bool:
    try:
        with closing(connect(beside(path, "lock"), "mode=ro", timeout_s=0)) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.OperationalError as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False


def refuse_to_replace_record(destination: PathLike) -> None:
    """Exports replace older files, but never a record or its log."""
    path = real_path(destination)
    for candidate in {path, path.with_name(path.name.removesuffix("-wal").removesuffix("-shm"))}:
        with record_errors("write", destination), suppress(NotARecordError):
            if candidate.is_file():
                connect_to_record(candidate, "mode=ro").close()
                raise RecordError(
                    f"{candidate} is a procedure record, which is never overwritten: choose another name."
                )
