"""Build a mapping table from recorded echoes and their positions."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from BiometricNavLib.cli import recordings
from BiometricNavLib.cli.console import check_outputs, print_lines, progress_bar
from BiometricNavLib.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    recordings.add_echo_options(parser)
    recordings.add_position_options(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="TABLE")
    recordings.add_report_option(parser)
    group = parser.add_argument_group("the method (each is found from the data unless given)")
    group.add_argument("--method", choices=["default", "thesis"], default="default")
    group.add_argument("--band", type=float, nargs=2, metavar="HZ", help="lowest and highest frequency")
    group.add_argument("--depth", type=float, nargs=2, metavar="MM", help="depth range, from the first sample")
    group.add_argument("--entries", type=int, metavar="N", help="number of entries")
    group.add_argument("--max-shift", type=float, metavar="MM", help="largest axial shift to tolerate")


def run(options: Namespace) -> None:
    from BiometricNavLib.tracking.training import train

    check_outputs([options.out, options.report], [options.echoes, options.positions])
    with progress_bar() as progress, recordings.open_echoes(options, progress) as recording:
        sample_rate_hz = recordings.stated_sample_rate_hz(options, recording)
        if sample_rate_hz is None:
            raise InputError(f"{options.echoes} does not state its sample rate: give --sample-rate.")
        pairing = recordings.paired_positions(options, recording)
        table = train(
            recording.echoes,
            pairing.positions_mm,
            sample_rate_hz=sample_rate_hz,
            times_s=pairing.times_s,
            progress=progress,
            method=options.method,
            band_hz=options.band,
            depth_mm=options.depth,
            n_entries=options.entries,
            max_shift_mm=options.max_shift,
        )
    table.save(options.out)
    print_lines(table.summary())
    if options.report:
        from BiometricNavLib.reports.page import write_page
        from BiometricNavLib.reports.tracking import table_section

        write_page(options.report, f"Mapping table {options.out.name}", [table_section(table)])
