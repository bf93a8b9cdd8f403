import math
import struct
import tracemalloc
from contextlib import suppress

import numpy as np
import pyigtl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from BiometricNavLib.errors import InputError, LinkError
from BiometricNavLib.link.igtl_codec import IgtlParser, encode
from BiometricNavLib.link.igtl_messages import (
    ImageMessage,
    StatusMessage,
    StringMessage,
    TransformMessage,
    check_device_name,
)
from Testing.link.peers import OBLIQUE, feed_in_pieces, igtl_frame, pose, pyigtl_reads, read_igtl

GRID = pose(OBLIQUE * [0.5, 1.25, 4], [11, -23, 37])
SCALARS = ["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"]
SAMPLES = [
    encode(TransformMessage("PLANE_0", GRID, time_s=12.5, metadata={"valid": "1", "note": "é"})),
    encode(ImageMessage("Echo", np.arange(6, dtype="i2").reshape(1, 2, 3), GRID)),
    encode(StringMessage("CMD_1", "START", metadata={"a": "b"})),
    encode(StatusMessage("Robot", 13, -2, "TARGETING", "not ready")),
]


@pytest.mark.parametrize("metadata", [{}, {"valid": "1", "trigger": "77"}])
def test_transforms_are_byte_for_byte_those_of_pyigtl(metadata):
    theirs = pyigtl.TransformMessage(GRID, timestamp=1_700_000_000, device_name="PLANE_0")
    theirs.metadata, theirs.header_version = metadata, 2 if metadata else 1
    assert encode(TransformMessage("PLANE_0", GRID, time_s=1_700_000_000, metadata=metadata)) == theirs.pack()
    ours = read_igtl(theirs.pack())
    np.testing.assert_allclose(ours.matrix, GRID, atol=1e-6)
    assert (ours.name, ours.metadata) == ("PLANE_0", metadata)


@pytest.mark.parametrize("scalar", SCALARS)
@pytest.mark.parametrize("shape", [(2, 3, 5), (2, 3, 5, 3)])
def test_images_of_every_type_pass_to_and_from_pyigtl(scalar, shape):
    pixels = np.arange(math.prod(shape)).astype(scalar).reshape(shape)
    theirs = pyigtl_reads(encode(ImageMessage("MR", pixels.astype(">" + scalar), GRID)))
    ours = read_igtl(pyigtl.ImageMessage(pixels, GRID, "ras", device_name="MR").pack())
    assert theirs.world_coordinate_system == "ras"
    for received, grid in (theirs.image, theirs.ijk_to_world_matrix), (ours.pixels, ours.ijk_to_ras):
        np.testing.assert_array_equal(received, pixels, strict=True)
        np.testing.assert_allclose(grid, GRID, atol=1e-5)


@pytest.mark.parametrize("scalar", SCALARS)
def test_big_endian_pixels_arrive_in_native_order(scalar):
    pixels = np.arange(6).astype(scalar).reshape(1, 2, 3)
    header = bytearray(pyigtl.ImageMessage(pixels).pack()[58:130])
    header[4] = 1
    image = read_igtl(igtl_frame(b"IMAGE", bytes(header) + pixels.astype(">" + scalar).tobytes()))
    np.testing.assert_array_equal(image.pixels, pixels, strict=True)


def test_complex_pixels_travel_as_two_float32_components():
    image = pyigtl_reads(encode(ImageMessage("MR", np.array([[[1 + 2j, 3 - 4j]]]), GRID))).image
    np.testing.assert_array_equal(image, np.array([[[[1, 2], [3, -4]]]], "f4"), strict=True)


def test_text_beyond_ascii_is_declared_as_utf8():
    message = pyigtl_reads(encode(StringMessage("Note", "43 °C", metadata={"by": "Zoë"})))
    assert (message.string, message.metadata) == ("43 °C", {"by": "Zoë"})


def test_source_time_survives_to_the_microsecond_and_zero_means_none():
    time_s = 1_700_000_000.123456
    assert read_igtl(pyigtl.StringMessage("x", timestamp=time_s).pack()).time_s == pytest.approx(time_s, abs=1e-6)
    assert pyigtl_reads(encode(StringMessage("A", "x", time_s=time_s))).timestamp == pytest.approx(time_s, abs=1e-6)
    assert math.isnan(read_igtl(pyigtl.StringMessage("x", timestamp=0).pack()).time_s)
    assert pyigtl_reads(encode(StringMessage("A", "x"))).timestamp == 0


@pytest.mark.parametrize("name", ["x" * 21, "é" * 11, "", "a\0b", "a ", 7])
def test_a_name_that_would_not_arrive_intact_is_refused(name):
    with pytest.raises(InputError, match="name"):
        check_device_name(name)


def test_a_name_of_twenty_bytes_arrives_whole():
    assert read_igtl(encode(StringMessage(check_device_name("x" * 20), ""))).name == "x" * 20


@pytest.mark.parametrize(
    "message",
    [
        TransformMessage("A", pose(np.eye(3), [0, math.nan, 0])),
        TransformMessage("A", pose(np.eye(3), [0, 1e300, 0])),
        TransformMessage("A", np.eye(3)),
        ImageMessage("A", np.zeros((4, 4), complex), GRID),
        ImageMessage("A", np.zeros((1, 1, 65_536)), GRID),
        StringMessage("A", "x" * 65_536),
        StringMessage("A", "x", time_s=-1),
        StatusMessage("A", error_name="x" * 21),
    ],
)
def test_what_the_protocol_cannot_hold_is_refused(message):
    with pytest.raises(InputError, match="'A' cannot be sent"):
        encode(message)


def test_unknown_and_empty_messages_are_passed_over_and_the_next_is_read():
    parser = IgtlParser()
    stream = igtl_frame(b"TRANSFORM", b"") + pyigtl.PointMessage([1, 2, 3]).pack() + SAMPLES[2]
    assert [message.text for message in parser.feed(stream)] == ["START"]
    assert not parser.mid_message


def test_text_in_another_encoding_does_not_end_the_connection():
    latin = igtl_frame(b"STRING", struct.pack(">HH", 4, 5) + "43 °C".encode("latin-1"))
    labelled = igtl_frame(b"TRANSFORM", SAMPLES[0][58:].replace("é".encode(), b"\xe9e"), version=2)
    assert read_igtl(latin).text == "43 \ufffdC"
    assert read_igtl(labelled).metadata["valid"] == "1"


def test_a_large_unknown_message_is_not_held_in_memory():
    parser, piece = IgtlParser(), bytes(2**16)
    tracemalloc.start()
    for data in [struct.pack(">H12s20sQQQ", 2, b"VIDEO", b"", 0, 2**26, 0)] + [piece] * 2**10:
        assert not list(parser.feed(data))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2**20
    assert len(list(parser.feed(SAMPLES[0]))) == 1


def image_with(offset, replacement):
    body = SAMPLES[1][58:]
    return igtl_frame(b"IMAGE", body[:offset] + replacement + body[offset + len(replacement) :])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (SAMPLES[0][:-1] + b"?", "CRC"),
        (b"GET / HTTP/1.1\r\n" * 4, "not OpenIGTLink"),
        (struct.pack(">H12s20sQQQ", 1, b"IMAGE", b"", 0, 2**40, 0), "over the limit"),
        (igtl_frame(b"TRANSFORM", struct.pack(">12f", *[math.nan] * 12)), "not finite"),
        (igtl_frame(b"STRING", struct.pack(">HH", 3, 9) + b"abc"), "shorter"),
        (igtl_frame(b"STRING", struct.pack(">HHII", 12, 2, 99, 0), version=2), "do not fit"),
        (image_with(5, b"\0"), "coordinate system 0"),
        (image_with(66, b"\0\1"), "sub-volume"),
        (image_with(2, b"\2"), "do not match"),
    ],
)
def test_a_bad_message_names_its_fault_after_the_good_ones_before_it(data, cause):
    messages = IgtlParser().feed(SAMPLES[2] + data + SAMPLES[2])
    assert next(messages).text == "START"
    with pytest.raises(LinkError, match=cause):
        next(messages)


@given(st.lists(st.sampled_from([*SAMPLES, igtl_frame(b"TDATA", bytes(70))])), st.lists(st.integers(0, 5000)))
def test_any_split_gives_the_same_messages_in_order(frames, cuts):
    parser = IgtlParser()
    messages = feed_in_pieces(parser, b"".join(frames), cuts)
    assert [message.name for message in messages] == [read_igtl(frame).name for frame in frames if frame in SAMPLES]
    assert [encode(message)[58:66] for message in messages] == [frame[58:66] for frame in frames if frame in SAMPLES]
    assert not parser.mid_message


@pytest.mark.parametrize("frame", SAMPLES, ids=["transform", "image", "string", "status"])
def test_no_cut_and_no_flipped_bit_outside_the_name_and_time_gives_a_message(frame):
    for end in range(1, len(frame)):
        parser = IgtlParser()
        assert not list(parser.feed(frame[:end]))
        assert parser.mid_message
    for position in [*range(8 * 8), *range(42 * 8, len(frame) * 8)]:
        damaged = bytearray(frame)
        damaged[position // 8] ^= 1 << position % 8
        with suppress(LinkError):
            assert not list(IgtlParser().feed(bytes(damaged)))


@settings(max_examples=400)
@given(
    st.sampled_from(SAMPLES),
    st.sampled_from([b"TRANSFORM", b"IMAGE", b"STRING", b"STATUS", None]),
    st.integers(0, 120),
    st.integers(0, 8),
    st.binary(max_size=8),
)
def test_nonsense_under_a_good_crc_is_read_or_refused_cleanly(frame, type_name, start, dropped, inserted):
    body = frame[58 : 58 + start] + inserted + frame[58 + start + dropped :]
    with suppress(LinkError):
        for message in IgtlParser().feed(igtl_frame(type_name or frame[2:14], body, version=frame[1])):
            assert np.isfinite(getattr(message, "matrix", getattr(message, "ijk_to_ras", 0))).all()


def test_a_large_image_arrives_whole_between_its_neighbours():
    pixels, small = np.arange(2**19, dtype=np.float32).reshape(2, 512, 512), encode(StringMessage("A", "b"))
    parser, stream = IgtlParser(), small + encode(ImageMessage("MR", pixels, np.eye(4))) + small * 2
    first, image, second = parser.feed(stream[:-1])
    (third,) = parser.feed(stream[-1:])
    assert first.text == second.text == third.text == "b"
    np.testing.assert_array_equal(image.pixels, pixels)
