"""Register a planning volume to current slices or a volume, and move the planned targets."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from BiometricNavLib.atomic import atomic_path
from BiometricNavLib.cli.console import check_outputs, print_lines, progress_bar
from BiometricNavLib.errors import InputError
from BiometricNavLib.registration.methods import METHODS

if TYPE_CHECKING:
    import SimpleITK as sitk  # noqa: N813

    from BiometricNavLib.files.targets import Targets
    from BiometricNavLib.registration.result import Registration

_TRANSFORM, _POINTS, _TABLE = "transform.h5", "targets.mrk.json", "targets.csv"
_PICTURE, _REPORT = "before-after.png", "report.html"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("planning", type=Path, metavar="PLANNING", help="DICOM folder, NRRD, NIfTI or MetaImage")
    parser.add_argument("current", type=Path, nargs="+", metavar="CURRENT", help="a volume, or any number of slices")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="must hold no earlier result")
    parser.add_argument("--method", default="default", choices=METHODS)
    parser.add_argument("--no-n4", action="store_true", help="the thesis's methods without their bias correction")
    parser.add_argument("--start", type=Path, metavar="FILE", help="a transform to search about, such as the last one")
    parser.add_argument("--planning-series", metavar="SERIES", help="its UID or number, where a folder has several")
    parser.add_argument("--series", help="the current series; several have commas between")
    group = parser.add_argument_group("the region, on the planning volume (all of it unless given)")
    group.add_argument("--mask", type=Path, metavar="FILE", help="a label map")
    group.add_argument("--box", type=float, nargs=6, metavar=tuple("RASRAS"), help="two opposite corners, in mm")
    group.add_argument("--targets", type=Path, metavar="FILE", help=".mrk.json, .fcsv or CSV")
    group.add_argument(
        "--coordinates", type=str.upper, choices=["RAS", "LPS"], help="of targets whose file does not say"
    )
    group = parser.add_argument_group("describing the motion")
    group.add_argument("--needle", nargs="+", metavar="DIRECTION", help="of insertion: a letter such as S, or R A S")
    group.add_argument("--current-mask", type=Path, metavar="FILE", help="compared with --mask, before and after")


def run(options: Namespace) -> None:
    from BiometricNavLib.files.scans import read_images, read_volume
    from BiometricNavLib.files.targets import read_targets
    from BiometricNavLib.files.transforms import read_transform, write_transform
    from BiometricNavLib.registration.register import register
    from BiometricNavLib.reports.page import Section, write_page
    from BiometricNavLib.reports.registration import before_after

    needle = _checked(options)
    targets = read_targets(options.targets, options.coordinates) if options.targets else None
    start = read_transform(options.start) if options.start else None
    mask, current_mask = (read_volume(path) if path else None for path in (options.mask, options.current_mask))
    with progress_bar() as progress:
        planning = read_volume(options.planning, options.planning_series, progress)
        current = [image for path in options.current for image in read_images(path, options.series, progress)]
        result = register(
            planning,
            current,
            mask,
            box_ras_mm=options.box and [options.box[:3], options.box[3:]],
            targets_ras_mm=targets.ras_mm if targets else None,
            start=start,
            method=options.method,
            n4=not options.no_n4,
            progress=progress,
        )
    facts = [f"Valid: {'yes' if result.valid else 'NO'}", f"Reason: {result.reason}", f"Method: {result.method}"]
    if result.valid:
        if mask is not None and current_mask is not None:
            facts += _compare_contours(mask, current_mask, result)
        if targets:
            facts += _move_targets(options.out, targets, result, needle)
        write_transform(options.out / _TRANSFORM, result.transform)
    section = Section("Result", facts=facts, picture=before_after(planning, current, result, targets))
    pictures = write_page(options.out / _REPORT, "Registration", [section])
    with atomic_path(options.out / _PICTURE) as scratch:
        scratch.write_bytes(pictures[section.title])
    if not result.valid:
        raise InputError(f"Not valid, so no transform was written. {result.reason} See {options.out / _REPORT}.")
    print_lines([*facts, f"Transform: {options.out / _TRANSFORM}", f"Report: {options.out / _REPORT}"])


def _checked(options: Namespace) -> list[float] | None:
    """Refuse what cannot work before any work is done, and return the needle's direction."""
    from BiometricNavLib.geometry import direction_ras

    results = [options.out / name for name in (_TRANSFORM, _POINTS, _TABLE)]
    inputs = [options.planning, *options.current, options.mask, options.current_mask, options.targets, options.start]
    check_outputs([*results, options.out / _PICTURE, options.out / _REPORT], inputs)
    if any(path.exists() for path in results):
        raise InputError(f"{options.out} holds an earlier result, which could pass for this one: choose another --out.")
    if (options.current_mask and not options.mask) or (options.needle and not options.targets):
        raise InputError("--current-mask needs --mask, and --needle needs --targets.")
    if not (words := options.needle):
        return None
    try:
        direction = words[0] if len(words) == 1 else [float(word) for word in words]
    except ValueError:
        direction = " ".join(words)
    return list(direction_ras(direction))


def _move_targets(folder: Path, targets: "Targets", result: "Registration", needle: list[float] | None) -> list[str]:
    from BiometricNavLib.files.tables import write_csv
    from BiometricNavLib.files.targets import Targets, write_targets
    from BiometricNavLib.registration.motion import target_motion

    moved, radii_mm = result.move(targets.ras_mm), result.uncertainty_mm(targets.ras_mm)
    motion = target_motion(targets.ras_mm, moved, needle)
    triples = {"": moved, "planned_": targets.ras_mm, "shift_": motion.ras_mm}
    columns = {f"{prefix}{axis}_mm": rows[:, i] for prefix, rows in triples.items() for i, axis in enumerate("ras")}
    columns |= {"distance_mm": motion.distance_mm, "uncertainty_mm": radii_mm}
    columns |= {"along_needle_mm": motion.along_mm, "across_needle_mm": motion.across_mm} if needle else {}
    write_csv(folder / _TABLE, [{"name": targets.names, **columns}])
    write_targets(folder / _POINTS, Targets(targets.names, moved))
    return [
        f"Target {name}: now at R {r:.1f}, A {a:.1f}, S {s:.1f} mm, within {radii_mm[row]:.1f}; "
        f"moved {motion.distance_mm[row]:.1f} mm"
        + f" ({motion.along_mm[row]:+.1f} along the needle, {motion.across_mm[row]:.1f} across)"
        * bool(needle)
        for row, (name, (r, a, s)) in enumerate(zip(targets.names, moved, strict=True))
    ]


def _compare_contours(mask: "sitk.Image", current_mask: "sitk.Image", result: "Registration") -> list[str]:
    from BiometricNavLib.registration.motion import dice, hausdorff_mm, move_mask

    masks = mask, move_mask(mask, result.transform, current_mask)
    return [
        "95% Hausdorff distance: {:.1f} mm before, {:.1f} after".format(
            *(hausdorff_mm(m, current_mask) for m in masks)
        ),
        "Dice: {:.2f} before, {:.2f} after".format(*(dice(m, current_mask) for m in masks)),
    ]
