"""The worker's part of exporting a report."""

from typing import Any

from BiometricNavLib.progress import Progress
from BiometricNavLib.reports.procedure import write_report


def report(record: str, path: str, progress: Progress) -> dict[str, Any]:
    write_report(record, path, progress)
    return {}
