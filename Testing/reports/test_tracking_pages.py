import base64
import re

import numpy as np
import pytest

import BiometricNavLib as bn
from BiometricNavLib.reports.page import Section, write_page
from BiometricNavLib.reports.tracking import table_section, track_section, validation_section
from Testing.tracking.scatterers import Medium


def test_user_text_stays_text(tmp_path):
    text = '<script src="x">&'
    write_page(tmp_path / "page.html", text, [Section(text, text, [f"{text}: {text}"])])
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "<script" not in page
    assert page.count("&lt;script src=&quot;x&quot;&gt;&amp;") == 6


@pytest.mark.parametrize("method", ["default", "thesis"])
def test_a_page_draws_even_a_wholly_lost_track_of_two_components(tmp_path, method):
    medium, along_mm = Medium(sideways_mm=(0, 0)), np.r_[np.linspace(0, 6, 30), np.linspace(10, 16, 30)]
    table = bn.train(medium.echoes(along_mm), np.c_[along_mm, along_mm / 2], sample_rate_hz=25e6, method=method)
    lost = bn.validate(table, medium.lifted(3), [[np.nan] * 2, [0, 0], [np.nan] * 2])
    sections = [table_section(table), validation_section(lost), track_section(lost.track, None, lost.reference_mm)]
    write_page(tmp_path / "page.html", "Title", sections)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert [base64.b64decode(image)[1:4] for image in re.findall('base64,([^"]+)', page)] == [b"PNG"] * 3
    assert "<th>Gaps<td>1 (" in page


def test_one_lost_shot_shows_in_a_long_track():
    valid = np.arange(100_000) != 50_001
    zeros = np.zeros(len(valid))
    track = bn.Track(valid, zeros[:, None], zeros, zeros, zeros, np.where(valid, "", "blank"))
    (shading,) = track_section(track).picture.axes[0].collections
    x, y = shading.get_paths()[0].vertices.T
    assert x[y > 0] == pytest.approx(50_001, abs=10)
    assert y.max() == 1
