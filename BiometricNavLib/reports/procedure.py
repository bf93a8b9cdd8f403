"""A procedure record as pictures."""

from BiometricNavLib.procedure.record import Record
from BiometricNavLib.procedure.replay import newest_table
from BiometricNavLib.reports.page import Section
from BiometricNavLib.reports.tracking import table_section


def record_sections(record: Record) -> list[Section]:
    facts = [f"{key.replace('_', ' ').capitalize()}: {value}" for key, value in record.summary().items()]
    tables = [table_section(newest_table(record))] if record.versions("table") else []
    return [Section("Record", facts=facts), *tables]
