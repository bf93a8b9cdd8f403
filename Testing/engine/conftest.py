import itertools
from contextlib import ExitStack, closing

import pytest

from Testing.engine.bench import Bench


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """The bytes of a table trained live, on breaths a third deeper than the bench's."""
    with pytest.MonkeyPatch.context() as patch:
        path = tmp_path_factory.mktemp("trained") / "a.bnav"
        with closing(Bench(patch, path, suite={"amplitude_mm": 16})) as bench:
            bench.task("train", seconds=6)
            return bench.live.table.to_bytes()


@pytest.fixture
def make_bench(monkeypatch, tmp_path):
    numbers = itertools.count()
    with ExitStack() as benches:

        def make(table=None, path=None, kind=Bench, **settings):
            path = path or tmp_path / f"{next(numbers)}.bnav"
            return benches.enter_context(closing(kind(monkeypatch, path, table, **settings)))

        yield make


@pytest.fixture
def bench(make_bench, table):
    """Tracking, and correcting an imaging sequence."""
    return make_bench(table).image()
