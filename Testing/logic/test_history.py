import numpy as np
import pytest

from BiometricNavLib.errors import InputError
from BiometricNavLib.procedure.contents import Image, Points
from BiometricNavLib.procedure.keeper import Keeper
from Testing.engine.bench import a_profile
from Testing.procedure.story import TARGETS, rigid


def test_one_record_holds_what_is_kept_before_during_and_after_an_engine(logic, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 4000, (40, 256, 256), np.int16)
    plan = logic.history.keeper.keep("plan", Points(TARGETS))
    logic.start(a_profile())
    with pytest.raises(InputError, match="Wait until the engine"):
        logic.history.keeper  # noqa: B018
    logic.wait()
    volume = logic.history.keeper.keep("volume", Image(pixels, np.eye(4)))
    assert abs(logic.history.keeper.now_s() - volume.original_s) < 5
    link = logic.history.keeper.keep_motion(plan, volume, rigid((1, 2, 3)), uncertainty_mm=1)
    logic.stop()
    logic.open_record(Keeper.create(tmp_path / "old" / "another.bnav").path)
    logic.wait()
    logic.history.keeper.approve(link)
    with logic.history.keeper.read() as axes:
        assert np.allclose(axes.place("plan").content.ras_mm, np.add(TARGETS, [1, 2, 3]))
        assert np.array_equal(axes.content(volume).pixels, pixels)
    assert sorted(path.name.split("-")[0] for path in tmp_path.iterdir()) == ["old", "plan", "procedure"]
