import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public recordings; tests that need it skip where it is absent."""
    folder = Path(os.environ.get("BIOMETRICNAV_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public recordings are absent: name their folder in BIOMETRICNAV_DATA")
    return folder
