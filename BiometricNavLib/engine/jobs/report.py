"""The worker's part of exporting a report."""

from typing import Any

from BiometricNavLib.progress import Progress
from BiometricNavLib.reports.procedure import write_report, write_track_report
from BiometricNavLib.tracking.estimate import Track
from BiometricNavLib.tracking.table import MappingTable


def report(record: str, path: str, progress: Progress) -> dict[str, Any]:
    write_report(record, path, progress)
    return {}


def track_report(table: bytes, track: dict[str, Any], times_s: Any, path: str, progress: Progress) -> dict[str, Any]:
    progress("Drawing", 0)
    write_track_report(MappingTable.from_bytes(table), Track(**track), times_s, path)
    return {}
