import code
import tempfile

import pytest

from BiometricNavLib.resources import resource_path

PRINTED = {
    "brachytherapy": [
        "Aim the second needle at [12.6  36.75  4.  ]",  # 1.05 x (14 - 2), 1.05 x (5 + 30)
        "On the MRI, the first seed is at [10.95  5.    0.  ]",
        "1, implanted: 1.0 mm from the plan",
    ],
    "catheter": [
        "Site: [-12.8 -30.   15. ] sources 12 mm apart; site.conflict=True",  # weights of 9 to 1
        "Site: [-14. -30.  15.] ['overridden', 'overridden', 'approved']",
        "On the CT, the tip is at [-20. -30.  15.]",
    ],
}


@pytest.mark.parametrize("name", PRINTED)
def test_an_example_pasted_into_a_console_prints_what_its_numbers_imply(name, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    console = code.InteractiveConsole()
    for line in resource_path("Examples", f"{name}.py").read_text("utf-8").splitlines():
        console.push(line)
    out, errors = capsys.readouterr()
    printed = [line for line in out.splitlines() if not line.startswith("<")]
    assert (printed[-4:-1], errors) == (PRINTED[name], "")
