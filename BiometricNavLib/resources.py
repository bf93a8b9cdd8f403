"""Find the files in Resources from a checkout, an installed extension or a wheel."""

from pathlib import Path


def resource_path(*parts: str) -> Path:
    package = Path(__file__).resolve().parent
    in_wheel = package / "Resources"
    return (in_wheel if in_wheel.is_dir() else package.parent / "Resources").joinpath(*parts)
