"""Write the archives for "Install from file" in Slicer's extensions manager."""

import argparse
import json
import re
import sys
import zipfile
from pathlib import Path

NAME = "BiometricNav"
SLICER = "Slicer-5.12"
ROOT = Path(__file__).resolve().parents[1]


def module_files(root: Path) -> dict[str, Path]:
    """The source of each file in Slicer's qt-scripted-modules folder, by its path there."""
    files = {path.name: path for path in (root / NAME).glob("*.py")}
    for folder in ("BiometricNavLib", "Resources"):
        files |= {path.relative_to(root).as_posix(): path for path in (root / folder).rglob("*") if path.is_file()}
    return {name: path for name, path in files.items() if not re.search(r"(^|/)(__pycache__/|\.)", name)}


def version(root: Path) -> str:
    return re.findall(r'__version__ = "(.+)"', (root / "BiometricNavLib" / "__init__.py").read_text("utf-8"))[0]


def description(root: Path) -> str:
    """The .s4ext file: lines of key and value, from CMakeLists.txt and the catalog entry."""
    settings = re.findall(
        r'^set\(EXTENSION_(\w+) "(.+)"\)$', (root / "CMakeLists.txt").read_text("utf-8"), re.MULTILINE
    )
    catalog = json.loads((root / f"{NAME}.json").read_bytes())
    fields = {"scm": "git", "scmrevision": version(root), "category": catalog["category"]}
    fields |= {key.lower(): value for key, value in settings} | {"enabled": "1"}
    return "".join(f"{key} {value}\n" for key, value in fields.items())


def write_archive(root: Path, folder: Path, macos_revision: int | None = None) -> Path:
    """Write the archive for Windows and Linux, or for that revision of Slicer on macOS, and return its path."""
    platform = "windows-linux" if macos_revision is None else f"macos-{macos_revision}"
    top = version(root)  # Short, since Slicer unpacks it far down, and Windows ends a path at 260 characters.
    prefix = top if macos_revision is None else f"{top}/Slicer.app/Contents/Extensions-{macos_revision}/{NAME}"
    contents = {
        f"lib/{SLICER}/qt-scripted-modules/{name}": path.read_bytes() for name, path in module_files(root).items()
    }
    contents[f"share/{SLICER}/{NAME}.s4ext"] = description(root).encode()
    contents["LICENSE"] = (root / "LICENSE").read_bytes()

    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{NAME}-{version(root)}-{SLICER}-{platform}.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in sorted(contents.items()):
            entry = zipfile.ZipInfo(f"{prefix}/{name}")  # a fixed date, system and mode: same files, same bytes
            entry.create_system, entry.external_attr = 3, 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return path


def _revision(text: str) -> int:
    if not re.fullmatch(r"[0-9]+", text):
        raise argparse.ArgumentTypeError(f"give the whole number that slicer.app.revision shows, not {text!r}")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="run package", description=__doc__)
    parser.add_argument("--revision", type=_revision, help="also write a macOS archive for this slicer.app.revision")
    revision = parser.parse_args().revision
    try:
        for macos_revision in dict.fromkeys([None, revision]):
            sys.stdout.write(f"{write_archive(ROOT, ROOT / 'dist', macos_revision)}\n")
    except OSError as error:
        sys.exit(f"Cannot write the archive: {error}")


if __name__ == "__main__":
    main()
