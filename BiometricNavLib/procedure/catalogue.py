"""The entries that describe objects and transforms. Each is a version in the record, beside one with its arrays."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from scipy.cluster.hierarchy import DisjointSet

from BiometricNavLib.procedure.rows import Version

OBJECT, LINK, DECISION, CONTENT = "object", "link", "decision", "content"
"""Kinds of version in the record. A content is named by its digest, so equal ones are stored once."""
ORGAN = "organ"
"""The anatomy that tracked breathing moves."""
BEFORE_START = -1.0
"""An original time for what was acquired before the procedure. Only a registration relates it to later times."""
ROLES = ("", "planned", "actual", "projection")
"""The last is for an image whose place and orientation in the patient are unknown."""


def time_words(time_s: float) -> str:
    return "before the start" if BEFORE_START <= time_s < 0 else f"{time_s:,.1f} s"


@dataclass(frozen=True)
class ObjectVersion:
    """One row of Lasso's figure 4-6."""

    id: int
    name: str
    kept_s: float
    original_s: float
    kind: str
    """A key of `contents.KINDS`, or "dictionary"; for what the engine keeps, also "table" or "stream"."""
    anatomy: str | None
    """None for what stays in the scanner."""
    frame_s: float
    """When the anatomy lay as its coordinates assume: for a plan, the time of the image that it was drawn on."""
    at_rest: bool = True
    """False if the breath at `frame_s` is in its coordinates."""
    role: str = ""
    source: str = ""
    uncertainty_mm: float = 0.0
    override: bool = False
    slice_axis: int | None = None
    """For an image of one slice, the RAS axis nearest to its normal."""
    lasts_s: float = 0.0
    """For a stream, from its first sample to its last."""
    digest: str = ""
    details: dict[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def read(cls, stored: Version, entry: dict[str, Any]) -> Self:
        """A time that was not given is that of its keeping, by the writer's clock."""
        times: dict[str, Any] = {name: stored.time_s for name in ("original_s", "frame_s") if entry[name] is None}
        return cls(stored.id, stored.name, stored.time_s, **entry | times)

    @property
    def is_acquired_image(self) -> bool:
        """Unlike a mask, say, which was drawn on another image."""
        return self.kind == "image" and self.frame_s == self.original_s

    def __repr__(self) -> str:
        return f"<{self.name}, {time_words(self.original_s)}>"


@dataclass(frozen=True)
class Link:
    """How an anatomy at rest moved from one time to another, by one source."""

    id: int
    anatomy: str
    kept_s: float
    start_s: float
    end_s: float
    source: str
    uncertainty_mm: float
    """The root mean square of its error, as a distance."""
    override: bool
    digest: str
    """Empty for an attempt that gave no transform."""
    details: dict[str, Any] = field(compare=False)
    state: str = field(compare=False)
    """One of pending, rejected, approved, and for an approved one that is no longer used, replaced and overridden."""

    @classmethod
    def read(cls, stored: Version, entry: dict[str, Any]) -> Self:
        return cls(stored.id, stored.name, stored.time_s, **entry)

    @property
    def span_s(self) -> tuple[float, float]:
        """Its two times, the earlier first."""
        return min(self.start_s, self.end_s), max(self.start_s, self.end_s)

    def words(self) -> str:
        return f"{self.source}, {self.span_words()}" + f", within {self.uncertainty_mm:.1f} mm" * bool(self.digest)

    def __repr__(self) -> str:
        return f"<{self.words()}; {self.state}>"

    def span_words(self) -> str:
        return f"{time_words(self.start_s)} to {time_words(self.end_s)}"


def settled(links: list[Link], decisions: dict[int, tuple[int, str]]) -> list[Link]:
    """Apply the operator's decisions. Of approved links that compete, the one approved last holds."""
    links = [replace(link, state=decisions.get(link.id, (0, link.state))[1]) for link in links]
    approved = [link for link in links if link.state == "approved"]
    approved.sort(key=lambda link: decisions.get(link.id, (link.id,))[0])

    used = list({(link.anatomy, link.source, link.span_s): link for link in approved}.values())
    states = {link.id: "replaced" for link in approved if link not in used}
    for override in [link for link in approved[::-1] if link.override]:
        if override.id not in states:
            standing = [link for link in used if link.id not in states]
            states |= {link.id: "overridden" for link in rivals(override, standing)}
    return [replace(link, state=states.get(link.id, link.state)) for link in links]


def rivals(link: Link, links: list[Link]) -> list[Link]:
    """The others that end at its later time, and come from a time that is related to its earlier one."""
    (earlier_s, later_s), others = (
        link.span_s,
        [each for each in links if each.anatomy == link.anatomy and each != link],
    )
    related = DisjointSet([earlier_s, *(time_s for each in others for time_s in each.span_s)])
    for each in others:
        if later_s not in each.span_s:
            related.merge(*each.span_s)
    return [each for each in others if each.span_s[1] == later_s and related.connected(earlier_s, each.span_s[0])]
