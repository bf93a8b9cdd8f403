"""A procedure record as pictures. Its streams are read a piece at a time, so that its length costs no memory."""

import numpy as np

from BiometricNavLib.errors import BiometricNavError
from BiometricNavLib.procedure.database import PathLike, refuse_to_replace_record
from BiometricNavLib.procedure.holdings import holdings
from BiometricNavLib.procedure.record import Record, open_record
from BiometricNavLib.procedure.replay import newest_table
from BiometricNavLib.procedure.time_axes import TimeAxes
from BiometricNavLib.progress import Progress, no_progress
from BiometricNavLib.reports.history import Spans, log_section, losses_section, spans_of, timeline_section
from BiometricNavLib.reports.images import images_section
from BiometricNavLib.reports.navigators import navigator_sections
from BiometricNavLib.reports.objects import object_sections
from BiometricNavLib.reports.page import Section, write_page
from BiometricNavLib.reports.recorded_cine import cine_sections
from BiometricNavLib.reports.recorded_heat import heat_sections, sonication_sections
from BiometricNavLib.reports.recorded_track import Envelope
from BiometricNavLib.reports.targets import target_sections
from BiometricNavLib.reports.tracking import table_section, track_section
from BiometricNavLib.tracking.estimate import Track
from BiometricNavLib.tracking.table import MappingTable

_CLOSE_UP_S = 30.0


def write_report(record_path: PathLike, path: PathLike, progress: Progress = no_progress) -> None:
    """Write a record as one HTML file: its targets, errors, temperatures, losses of tracking and pictures."""
    refuse_to_replace_record(path)
    with open_record(record_path) as record:
        sections = record_sections(record, progress)
    progress("Drawing", 0.8)
    write_page(path, "Procedure", sections)


def write_track_report(table: MappingTable, track: Track, times_s: np.ndarray | None, path: PathLike) -> None:
    """The same for a recording of echoes, which has no record."""
    refuse_to_replace_record(path)
    write_page(path, "Tracked recording", [track_section(track, times_s), table_section(table)])


def record_sections(record: Record, progress: Progress = no_progress) -> list[Section]:
    """Sections on whatever the record holds."""
    progress("Reading the record", 0)
    events, gaps, end_s = record.events(), record.gaps, record.duration_s
    spans = spans_of(record, events)
    axes = TimeAxes(record)
    sections = [_overview(axes), *target_sections(axes, spans)]
    progress("Reading the record", 0.2)
    sections += [*sonication_sections(record, events), *heat_sections(axes, spans), *cine_sections(record)]
    if "Tracking" in spans or "Lost or stale" in spans:
        sections.append(losses_section(record, spans, events))
    if gaps or len(record.echoes) or len(record.readouts) or len(record.images):
        sections.append(timeline_section(record, spans, gaps))
    in_plane = False
    if record.versions("table"):
        try:
            table = newest_table(record)
            sections.append(table_section(table))
            in_plane = table.in_plane
        except BiometricNavError as error:
            sections.append(Section("Training", str(error)))
    progress("Reading the record", 0.4)
    if (whole := Envelope.of(record, spans, 0, end_s)).n_tracked:
        sections.append(whole.section("Tracking", in_plane=in_plane))
        if end_s > 5 * _CLOSE_UP_S:
            sections.append(_close_up(record, spans, whole).section("Tracking, close up", in_plane=in_plane))
    progress("Reading the record", 0.6)
    sections += navigator_sections(record)
    if len(record.images):
        sections.append(images_section(record))
    return [*sections, *object_sections(axes), log_section(events, gaps)]


def _overview(axes: TimeAxes) -> Section:
    summary = axes.record.summary()
    dropped = ", ".join(f"{count:,} {stream}" for stream, count in summary["dropped"].items())
    facts = [
        f"State: {summary['state']}",
        f"Started: {summary['started'] or 'never'}",
        f"Duration: {summary['duration_s']:,.1f} s, in {summary['runs']} run{'s' * (summary['runs'] != 1)}",
        f"Holds: {holdings(axes)}",
        f"Missing: {dropped or 'no gaps'}",
    ]
    return Section("Record", facts=facts)


def _close_up(record: Record, spans: Spans, whole: Envelope) -> Envelope:
    """Single breaths, which a long track hides: from the gate's first opening, or else the first position."""
    first = (whole.gate_open if whole.n_gate_open else np.isfinite(whole.least[0])).argmax()
    start_s = whole.bins.start_s + whole.bins.width_s * first
    return Envelope.of(record, spans, start_s, start_s + _CLOSE_UP_S + whole.bins.width_s)
