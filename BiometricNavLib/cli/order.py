"""Put echoes in order of position, from the echoes alone."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from BiometricNavLib.cli import recordings
from BiometricNavLib.cli.console import check_outputs, print_lines, progress_bar
from BiometricNavLib.cli.scans import add_method_options, method_settings
from BiometricNavLib.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("echoes", type=Path, metavar="ECHOES", help=".npy, .npz, .mat, .nrrd, .nhdr, .mha or .mhd")
    parser.add_argument("--sample-rate", type=float, metavar="HZ", help="samples a second, such as 60e6")
    parser.add_argument("--out", type=Path, required=True, metavar="CSV")
    recordings.add_report_option(parser)
    recordings.add_echo_choices(parser)
    add_method_options(parser)


def run(options: Namespace) -> None:
    from BiometricNavLib.files.tables import write_csv
    from BiometricNavLib.pseudoposition.embedding import order_echoes

    check_outputs([options.out, options.report], [options.echoes])
    with progress_bar() as progress, recordings.open_echoes(options, progress) as recording:
        sample_rate_hz = recordings.stated_sample_rate_hz(options, recording)
        if sample_rate_hz is None:
            raise InputError(f"{options.echoes} does not state its sample rate: give --sample-rate.")
        ordering = order_echoes(
            recording.echoes,
            sample_rate_hz=sample_rate_hz,
            progress=progress,
            method=options.method,
            **method_settings(options),
        )
    write_csv(options.out, [ordering.columns()])
    print_lines(ordering.summary())
    if options.report:
        from BiometricNavLib.reports.cine import ordering_section
        from BiometricNavLib.reports.page import write_page

        write_page(options.report, f"Order of {options.echoes.name}", [ordering_section(ordering)])
