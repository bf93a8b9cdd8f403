import json
import math
import struct
import time
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from BiometricNavLib.errors import InputError, RecordError
from BiometricNavLib.procedure.record import open_record
from BiometricNavLib.procedure.rows import PositionRow
from BiometricNavLib.procedure.writer import RecordWriter
from BiometricNavLib.signals import Echo, Readout, ScanImage
from Testing.procedure.samples import OBLIQUE, a_position, a_readout, an_echo, an_image, echo_samples, write_procedure


@pytest.fixture(scope="module")
def a_record(tmp_path_factory):
    with open_record(write_procedure(tmp_path_factory.mktemp("record") / "a.bnav", echoes=5000)) as record:
        yield record


def bits(value):
    return None if value is None else np.asarray(value, float).tobytes()


floats = st.binary(min_size=8, max_size=8).map(lambda data: struct.unpack("d", data)[0]) | st.floats()
vectors = st.lists(floats, min_size=1, max_size=6).map(np.array)
counts = st.none() | st.integers(0, 2**63 - 1)
positions = st.builds(
    PositionRow, counts, st.booleans(), vectors, floats, floats, floats, st.none() | vectors, st.booleans()
)
arrays = hnp.arrays(st.sampled_from(["i1", "<i2", ">i2", "f4", "f8"]), st.integers(1, 3))
echoes = st.builds(Echo, arrays, st.floats(-1e6, 1e6), floats, counts)


@given(st.lists(st.tuples(echoes, st.none() | positions), max_size=8))
def test_echoes_and_positions_come_back_bit_for_bit(tmp_path_factory, added):
    path = tmp_path_factory.mktemp("bits") / "a.bnav"
    with RecordWriter.create(path) as writer:
        assert [writer.add_echo(*pair) for pair in added] == list(range(1, len(added) + 1))
    with open_record(path) as record:
        for (echo, position), stored in zip(added, record.echoes.items(), strict=True):
            assert stored.echo.samples.dtype == echo.samples.dtype
            assert stored.echo.samples.tobytes() == echo.samples.tobytes()
            assert stored.echo.trigger == echo.trigger
            assert bits(stored.echo.arrival_time_s) == bits(echo.arrival_time_s)
            assert bits(stored.echo.source_time_s) == bits(echo.source_time_s)
            assert list(map(bits, stored.position or ())) == list(map(bits, position or ()))
        layouts = [(echo.samples.dtype, echo.samples.shape) for echo, _ in added]
        starts = [row + 1 for row, layout in enumerate(layouts) if row == 0 or layout != layouts[row - 1]]
        assert [segment.item(0).id for segment in record.echoes.segments()] == starts


@pytest.mark.parametrize(
    "key", [0, -1, slice(None), slice(120, 4200, 7), slice(5, 5), [3, 130, 4999], [], np.arange(5000) % 9 == 0]
)
def test_echoes_index_like_an_array(a_record, key):
    assert a_record.echoes.shape == (5000, 64)
    np.testing.assert_array_equal(a_record.echoes[key], echo_samples(np.arange(1, 5001))[key], strict=True)


@given(st.integers(-5, 5005), st.integers(-5, 5005))
def test_ranges_of_ids_and_of_times_hold_what_lies_in_them(a_record, first, last):
    ids = np.arange(max(first, 1), min(last, 5000) + 1)
    np.testing.assert_array_equal(a_record.echoes.between(first, last).times().id, ids)
    np.testing.assert_array_equal(a_record.readouts.during((first - 0.5) / 1e3, (last + 0.5) / 1e3).times().id, ids)
    np.testing.assert_array_equal(a_record.echoes.between(first, last)[:3].ravel(), echo_samples(ids[:3]).ravel())


def test_columns_keep_both_clocks_on_one_axis(a_record):
    numbers = np.arange(101, 5001)
    positions, planes = a_record.positions, a_record.planes
    np.testing.assert_array_equal(positions.position_mm, numbers[:, None] / 7)
    np.testing.assert_array_equal(positions.sent_mm, numbers[:, None] / 3)
    np.testing.assert_array_equal(positions.gate_open, numbers % 2 == 0)
    np.testing.assert_array_equal(positions.source_time_s, 500 + numbers / 1000)
    np.testing.assert_array_equal(positions.trigger, 100 + numbers)
    np.testing.assert_allclose(positions.time_s, numbers / 1000, atol=1e-8)
    np.testing.assert_array_equal(positions.arrival_time_s + a_record.runs[0].offset_s, positions.time_s)
    np.testing.assert_array_equal(planes.time_s[100:], positions.time_s)
    assert (planes.plane_to_ras == OBLIQUE).all()
    assert planes.id[planes.lost].tolist() == [200]
    assert planes.corrected.sum() == 4900


def test_readouts_and_images_come_back_whole(a_record):
    np.testing.assert_array_equal(a_record.readouts[10:20], [a_readout(n).samples for n in range(11, 21)], strict=True)
    stored = a_record.readouts.item(199)
    assert (stored.id, stored.corrected, stored.lost) == (200, True, True)
    assert (stored.readout.line, stored.readout.field_of_view_mm, stored.readout.trigger) == (8, 220, 300)
    image = a_record.images.item(2).image
    np.testing.assert_array_equal(image.pixels, an_image(3).pixels, strict=True)
    np.testing.assert_array_equal(a_record.images[2], image.pixels)
    np.testing.assert_array_equal(image.ijk_to_ras, an_image(3).ijk_to_ras)
    assert (image.name, image.source_time_s) == ("Leber, schräg", 503)
    assert a_record.images.headers().corrected[:2].tolist() == [False, True]


def test_a_moment_holds_the_newest_of_everything(a_record):
    early, late = a_record.at(0.2505), a_record.at(1e9)
    assert (early.echo.id, early.readout.id, early.image.id) == (250, 250, 2)
    assert early.echo.position.position_mm == [250 / 7]
    assert a_record.payload(early.versions["table", "liver"].id) == b"first table"
    assert a_record.payload(late.versions["table", "liver"].id) == b"second table"
    assert a_record.at(early.echo.time_s).echo.id == 250
    before = a_record.at(-1)
    assert (before.echo, before.image, before.versions) == (None, None, {})


def test_versions_events_and_summary(a_record):
    assert [version.id for version in a_record.versions("table", "liver")] == [1, 3]
    assert a_record.payload(2) == {"sample_rate_hz": 50e6, "delay_s": 1e-5}
    assert [event.kind for event in a_record.events()] == ["operator", "sonication"]
    assert [event.details for event in a_record.sonications] == [{"power_w": 40}]
    summary = json.loads(json.dumps(a_record.summary(), allow_nan=False))
    expected = {"state": "complete", "echoes": 5000, "readouts": 5000, "images": 50, "versions": 3, "gaps": 0}
    assert summary.items() >= expected.items()
    assert summary["duration_s"] == pytest.approx(5)
    with pytest.raises(RecordError, match="no version 9"):
        a_record.payload(9)


def test_unknowns_stay_unknown_and_mixed_sizes_are_never_joined(tmp_path):
    with RecordWriter.create(tmp_path / "a") as writer:
        for number in range(1, 4):
            writer.add_readout(Readout(np.full((1, 8), number, np.complex64), 0.0), corrected=False)
            writer.add_readout(a_readout(number), corrected=False)
        writer.add_echo(an_echo(1), a_position(7)._replace(sent_mm=None, table_id=None))
        writer.add_echo(an_echo(2, samples=32), a_position(7)._replace(position_mm=[1, 2, 3]))
    with open_record(tmp_path / "a") as record:
        navigator = record.readouts.item(0).readout
        assert (navigator.line, navigator.trigger, navigator.plane_to_ras) == (None, None, None)
        assert record.readouts[record.readouts.headers().line < 0][:, 0, 0].tolist() == [1, 2, 3]
        np.testing.assert_array_equal(record.positions.position_mm, [[1, np.nan, np.nan], [1, 2, 3]])
        assert np.isnan(record.positions.sent_mm[0]).all()
        assert record.echoes.between(2, 2).shape == (1, 32)
        with pytest.raises(RecordError, match="change their size or type at id 2"):
            record.echoes.shape  # noqa: B018
        with pytest.raises(RecordError, match="change their size or type at id 2"):
            record.readouts[:]


def test_buffers_may_be_reused_as_soon_as_they_are_added(tmp_path):
    buffer, position_mm, details = np.ones(8), np.ones(2), {"focus": np.ones(2)}
    with RecordWriter.create(tmp_path / "a") as writer:
        writer.add_echo(Echo(buffer[::2], 0.0), a_position(1)._replace(position_mm=position_mm))
        writer.add_image(ScanImage(buffer.reshape(2, 2, 2), np.eye(4), 0.0), corrected=False)
        writer.add_event("name\udc80", details, 0.0)
        buffer[:] = position_mm[:] = details["focus"][:] = 0
    with open_record(tmp_path / "a") as record:
        assert record.echoes[0].all() & record.images[0].all() & record.positions.position_mm.all()
        assert record.events()[0].details == {"focus": [1, 1]}


@pytest.mark.parametrize(
    "add",
    [
        lambda writer: writer.add_echo(Echo(np.zeros((2, 2)), 0.0)),
        lambda writer: writer.add_echo(Echo(np.array(["a"]), 0.0)),
        lambda writer: writer.add_echo(an_echo(1, math.nan)),
        lambda writer: writer.add_echo(an_echo(1), a_position(1)._replace(position_mm=np.zeros(7))),
        lambda writer: writer.add_image(ScanImage(np.ones((1, 1, 1)), np.eye(3), 0.0), corrected=False),
        lambda writer: writer.add_version("table", "a", "text", 0.0),
        lambda writer: writer.add_event("a", {"a": object()}, 0.0),
        lambda writer: writer.add_event("a", {}, math.inf),
        lambda writer: writer.add_gap("planes", 1, 0.0, 0.0, "a"),
    ],
)
def test_what_cannot_be_stored_is_refused_and_harms_nothing(tmp_path, add):
    with RecordWriter.create(tmp_path / "a") as writer:
        with pytest.raises(InputError):
            add(writer)
        assert writer.add_echo(an_echo(1)) == 1
    with open_record(tmp_path / "a") as record:
        np.testing.assert_array_equal(record.echoes, echo_samples([1]))


def test_recording_and_replay_take_constant_memory(tmp_path):
    echo, count = Echo(np.ones(16384, np.float32), 0.0), 1500  # 98 MB
    tracemalloc.start()
    try:
        with RecordWriter.create(tmp_path / "a") as writer:
            for _ in range(count):
                added = writer.add_echo(echo)
                while added - writer.status.committed_id["echoes"] > 100:
                    time.sleep(0.005)
        with open_record(tmp_path / "a") as record:
            assert sum(stored.echo.samples[-1] for stored in record.echoes.items()) == count
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()
