"""What every subcommand does with the terminal and with its output files."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from BiometricNavLib.errors import FileError
from BiometricNavLib.progress import Progress, no_progress


@contextmanager
def progress_bar() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield no_progress
        return
    from tqdm import tqdm

    with tqdm(total=1.0, leave=False, bar_format="{desc:32}{percentage:3.0f}%|{bar}| {elapsed}") as bar:

        def show(stage: str, fraction: float) -> None:
            changed, bar.desc = bar.desc != stage, stage
            bar.update(fraction - bar.n)
            if changed:
                bar.refresh()

        yield show


def print_lines(lines: Iterable[str]) -> None:
    print("\n".join(lines))


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {note}", file=sys.stderr)


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Refuse, before any work, to write over an input, another output or a procedure record."""
    taken = [path.resolve() for path in inputs]
    for output in filter(None, outputs):
        if any(
            output.resolve() == path or (output.exists() and path.exists() and output.samefile(path)) for path in taken
        ):
            raise FileError(f"{output} is already an input or output of this command: choose another name.")
        taken.append(output.resolve())
        if output.is_file():
            from BiometricNavLib.procedure.database import refuse_to_replace_record

            refuse_to_replace_record(output)
