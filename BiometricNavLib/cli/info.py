"""Describe a mapping table, a procedure record or a file of echoes."""

import json
import math
import zipfile
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from BiometricNavLib.cli import recordings
from BiometricNavLib.cli.console import print_lines, progress_bar


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("echoes", type=Path, metavar="FILE")
    recordings.add_echo_choices(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(options: Namespace) -> None:
    path = options.echoes
    lines: list[str] = []
    if recordings.is_record(path):
        from BiometricNavLib.procedure.record import open_record

        with open_record(path) as record:
            facts = record.summary()
    elif _is_table(path):
        facts, lines = _table_facts(path)
    else:
        with progress_bar() as progress, recordings.open_echoes(options, progress) as recording:
            n_shots, n_samples = recording.echoes.shape
            facts = {
                "kind": "echoes",
                "echoes": n_shots,
                "samples": n_samples,
                "sample_rate_hz": recording.sample_rate_hz,
            }
    if options.json:
        print(
            json.dumps(
                {key: None if isinstance(value, float) and math.isnan(value) else value for key, value in facts.items()}
            )
        )
    else:
        print_lines(lines or [f"{key.replace('_', ' ').capitalize()}: {value}" for key, value in facts.items()])


def _is_table(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return "table.reference_mm.npy" in archive.namelist()
    except zipfile.BadZipFile:
        return False


def _table_facts(path: Path) -> tuple[dict[str, Any], list[str]]:
    from BiometricNavLib.tracking.table import MappingTable

    table = MappingTable.load(path)
    return {
        "kind": "table",
        "method": table.method,
        "entries": len(table),
        "components": table.positions_mm.shape[1],
        "samples": table.n_samples,
        "sample_rate_hz": table.sample_rate_hz,
        "lowest_mm": table.positions_mm.min(axis=0).tolist(),
        "highest_mm": table.positions_mm.max(axis=0).tolist(),
        "gaps_mm": table.quality.coverage.gaps_mm.tolist(),
        "cross_validated_error_mm": table.quality.cross_validated_error_mm,
        "lag_shots": table.quality.lag_shots,
    }, table.summary()
