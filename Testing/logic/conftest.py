import pytest

from Testing.logic.support import open_logic


@pytest.fixture
def logic(tmp_path):
    with open_logic(tmp_path) as opened:
        yield opened
