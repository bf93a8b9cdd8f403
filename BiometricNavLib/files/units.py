"""The units that files name."""

import re


def _spellings(sizes: dict[str, float]) -> dict[str, float]:
    return {name: size for names, size in sizes.items() for name in names.split()}


SECONDS_PER = _spellings(
    {
        "s sec secs second seconds": 1.0,
        "ms msec millis millisecond milliseconds": 1e-3,
        "us usec microsecond microseconds": 1e-6,
        "ns nanosecond nanoseconds": 1e-9,
        "min minute minutes": 60.0,
    }
)
MILLIMETRES_PER = _spellings(
    {
        "mm millimetre millimetres millimeter millimeters": 1.0,
        "cm centimetre centimetres centimeter centimeters": 10.0,
        "m metre metres meter meters": 1000.0,
        "um micron microns micrometre micrometres micrometer micrometers": 1e-3,
        "in inch inches": 25.4,
    }
)
HERTZ_PER = {"hz": 1.0, "khz": 1e3, "mhz": 1e6}
_OTHER_UNITS = ("px", "pixel", "pixels", "voxels", "deg", "degrees", "rad", "v", "mv", "au")
UNITS = frozenset([*SECONDS_PER, *MILLIMETRES_PER, *HERTZ_PER, *_OTHER_UNITS])


def split_unit(label: str) -> tuple[str, str | None]:
    """Return a label's name, in lower case without punctuation, and its unit: "Pos. Z [cm]" gives ("posz", "cm")."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]+$)", " ", label).lower()
    # U+FFFD is what a micro sign from a Windows code page decodes to.
    words = re.findall(r"[^\W_]+", re.sub("[\u00b5\u03bc\ufffd]", "u", spaced).replace("a.u", "au"))
    unit = words.pop() if words and words[-1] in UNITS and (len(words) > 1 or len(words[0]) > 1) else None
    if unit and words[-1:] == ["in"]:
        words.pop()
    return "".join(words), unit
