"""One self-contained HTML page of text and pictures."""

import base64
import io
import os
from dataclasses import dataclass, field
from html import escape

from matplotlib.figure import Figure

from BiometricNavLib import __version__
from BiometricNavLib.atomic import atomic_path

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2733; max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
h2 { border-bottom: 1px solid #d5dbe1; margin-top: 2.5rem }
th { text-align: left; padding-right: 2rem; font-weight: 600; vertical-align: top }
img { max-width: 100%; margin-top: 1rem }
footer { color: #66727e; margin-top: 3rem; font-size: 0.85rem }
"""


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    facts: list[str] = field(default_factory=list)
    """Lines of "name: value"."""
    picture: Figure | None = None


def png_bytes(picture: Figure) -> bytes:
    content = io.BytesIO()
    picture.savefig(content, format="png", dpi=110)
    return content.getvalue()


def write_page(path: str | os.PathLike[str], title: str, sections: list[Section]) -> None:
    parts = [f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>']
    parts.append(f"<style>{_STYLE}</style><h1>{escape(title)}</h1>")
    for section in sections:
        rows = (escape(fact).partition(": ") for fact in section.facts)
        parts.append(f"<h2>{escape(section.title)}</h2><p>{escape(section.text)}</p>")
        parts.append(f"<table>{''.join(f'<tr><th>{name}<td>{value}' for name, _, value in rows)}</table>")
        if section.picture:
            encoded = base64.b64encode(png_bytes(section.picture)).decode()
            parts.append(f'<img alt="{escape(section.title)}" src="data:image/png;base64,{encoded}">')
    parts.append(f"<footer>BiometricNav {__version__}. Research software, not a medical device.</footer></html>")
    with atomic_path(path) as scratch:
        scratch.write_text("\n".join(parts), encoding="utf-8", errors="replace")
