import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from BiometricNavLib.errors import InputError
from BiometricNavLib.procedure.pairing import check_wiring, pair
from BiometricNavLib.procedure.record import open_record
from BiometricNavLib.procedure.writer import RecordWriter
from BiometricNavLib.signals import Echo, Readout
from Testing.procedure.streams import DIGITIZER, SCANNER, Sender, deliver, select, session

TR_S = 0.0089
STAMPS = ["fine", "ticks", "nan", "zero", "constant", "shots", "patchy", "stuck"]
COUNTS = ["rising", "none", "zero", "wrapping", "restarting"]


def senders(latency, missed):
    return st.builds(
        Sender,
        latency=latency,
        jitter=st.sampled_from([0.02, 0.2, 0.5]),
        batch=st.sampled_from([1, 4]),
        stall=st.sampled_from([0, 20, 150]),
        missed=missed,
        lost=st.sampled_from([0, 0.001, 0.005]),
        stamps=st.sampled_from(STAMPS),
        offset_s=st.floats(100, 2e9),
        drift=st.floats(-200e-6, 200e-6),
        jump_s=st.sampled_from([0, 0.013, -0.013, 3, -30]),
        counts=st.sampled_from(COUNTS),
        first_count=st.sampled_from([0, 1, 5, 7777]),
    )


DIGITIZERS = senders(st.floats(0, 0.5), st.sampled_from([0, 0.001, 0.005]))
SCANNERS = senders(st.floats(0.5, 6), st.just(0))
SESSIONS = st.fixed_dictionaries(
    {
        "tr_s": st.floats(0.004, 0.03),
        "pause_s": st.sampled_from([0, 0.3137, 5]),
        "cut": st.booleans(),
        "seed": st.integers(0, 2**32),
    }
)


def errors_s(pairs, echoes, readouts):
    error_s = pairs.values_at_echoes(readouts.true_s) - echoes.true_s
    return error_s[np.isfinite(error_s)]


@settings(max_examples=300)
@given(DIGITIZERS, SCANNERS, SESSIONS)
def test_no_mixture_of_faults_leaves_a_slip(digitizer, scanner, options):
    echoes, readouts = session(digitizer, scanner, **options)
    pairs = pair(echoes, readouts)
    shots = errors_s(pairs, echoes, readouts) / options["tr_s"]
    lag = np.median(shots)
    assert abs(lag) <= (0 if pairs.exact else 11)
    assert abs(shots - lag).max() < 1.01
    assert np.mean(abs(shots - lag) > 0.6) < 0.02
    assert pairs.paired > (0.7 if {digitizer.stamps, scanner.stamps} == {"fine"} else 0.2) * len(echoes.shot)
    assert pairs.paired + pairs.doubtful_echoes + pairs.echoes_without_readout == len(echoes.shot)
    assert (np.diff(pairs.time_s) >= 0).all()


@settings(max_examples=100)
@given(DIGITIZERS, SCANNERS, SESSIONS, st.sampled_from([0.37, 0.97, 1.13, 3.3]))
def test_free_running_echoes_are_interpolated_with_a_constant_lag(digitizer, scanner, options, rate):
    echoes, readouts = session(replace(digitizer, stamps="fine"), scanner, free_rate=rate, **options)
    pairs = pair(echoes, readouts)
    shots = errors_s(pairs, echoes, readouts) / options["tr_s"]
    assert not pairs.triggered
    assert not pairs.exact
    assert abs(np.median(shots)) <= 11
    assert np.quantile(abs(shots - np.median(shots)), 0.99) < 1
    assert pairs.paired > 0.4 * rate * len(readouts.shot)


@pytest.mark.parametrize("counts", COUNTS)
@pytest.mark.parametrize("stamps", STAMPS)
def test_a_whole_run_is_paired_exactly_through_missed_triggers(stamps, counts):
    digitizer = replace(DIGITIZER, stamps=stamps, counts=counts, missed=0.005, first_count=17)
    echoes, readouts = session(digitizer, replace(SCANNER, stamps=stamps, counts=counts))
    pairs = pair(echoes, readouts)
    assert pairs.exact
    assert not errors_s(pairs, echoes, readouts).any()
    assert pairs.missed_triggers == 2000 - len(echoes.shot) > 0
    assert pairs.paired > 0.95 * len(echoes.shot)


def test_missed_triggers_are_told_from_messages_lost_in_transit():
    echoes, readouts = session(replace(DIGITIZER, missed=0.01))
    missed = 2000 - len(echoes.shot)
    echoes = select(echoes, ~np.isin(echoes.shot, [300, 301, 900]))
    readouts = select(readouts, ~np.isin(readouts.shot, [500, 1500]))
    pairs = pair(echoes, readouts)
    assert (pairs.missed_triggers, pairs.lost_echoes, pairs.lost_readouts) == (missed, 3, 2)
    assert (pairs.echoes_without_readout, pairs.readouts_without_echo, pairs.doubtful_echoes) == (2, missed + 3, 0)
    assert f"exactly. The clocks differ by 39000.0000 s. Missed triggers: {missed};" in pairs.summary()


def test_counts_pair_everything_through_bursts_and_stalls():
    rough = {"stamps": "nan", "jitter": 0.5, "batch": 4, "stall": 200}
    echoes, readouts = session(replace(DIGITIZER, **rough), replace(SCANNER, **rough, latency=6, first_count=1))
    pairs = pair(echoes, readouts)
    assert (pairs.method, pairs.unused_echo_stamps) == ("trigger counts", 2000)
    assert pairs.paired > 1950
    assert np.ptp(errors_s(pairs, echoes, readouts)) < 1e-9


@pytest.mark.parametrize("stamps", ["fine", "nan"])
@pytest.mark.parametrize("step_s", [TR_S, 0.03, 0.5])
def test_a_lasting_rise_in_the_readouts_delay_is_no_slip(stamps, step_s):
    echoes, readouts = session(
        replace(DIGITIZER, stamps=stamps, missed=0.002), replace(SCANNER, stamps=stamps), pause_s=1
    )
    readouts.arrival_time_s[700:] += step_s
    pairs = pair(echoes, readouts)
    assert pairs.paired > 1950
    assert not errors_s(pairs, echoes, readouts).any()


def test_a_cut_from_a_running_sequence_is_exact_only_with_proof():
    assert not pair(*session(scanner=replace(SCANNER, first_count=1), cut=True)).exact
    for echoes, readouts in session(cut=True, pause_s=1), session(scanner=replace(SCANNER, offset_s=1000), cut=True):
        pairs = pair(echoes, readouts)
        assert pairs.exact
        assert not errors_s(pairs, echoes, readouts).any()


def test_irregular_pulses_pair_by_their_stamps():
    rng = np.random.default_rng(0)
    pulses_s = np.cumsum(rng.uniform(0.02, 0.06, 1000))
    echoes, readouts = (deliver(pulses_s, TR_S, sender, rng) for sender in (replace(DIGITIZER, missed=0.01), SCANNER))
    pairs = pair(echoes, readouts)
    assert pairs.paired == len(echoes.shot)
    assert not errors_s(pairs, echoes, readouts).any()


def test_a_long_run_with_drifting_clocks_gets_a_clean_time_axis():
    digitizer = replace(DIGITIZER, drift=200e-6, jitter=0.5, stall=100, missed=0.001, jump_s=-30)
    echoes, readouts = session(digitizer, replace(SCANNER, drift=-200e-6, stamps="ticks"), shots=100_000)
    pairs = pair(echoes, readouts)
    assert np.ptp(pairs.time_s - echoes.true_s) < 0.1 * TR_S
    assert pairs.paired > 99_500
    assert np.ptp(errors_s(pairs, echoes, readouts)) < 1e-9


def test_values_are_not_carried_across_a_pause_or_an_invalid_navigator():
    echoes, readouts = session(scanner=replace(SCANNER, offset_s=1000), free_rate=2.3, pause_s=2)
    values = np.column_stack([np.sin(readouts.true_s), np.cos(readouts.true_s)])
    values[100] = np.nan
    at_echoes = pair(echoes, readouts).values_at_echoes(values)
    gaps_s = [(0, readouts.true_s[0]), readouts.true_s[[99, 101]], readouts.true_s[[1199, 1200]]]
    for start_s, end_s in gaps_s:
        assert np.isnan(at_echoes[(echoes.true_s > start_s + 0.001) & (echoes.true_s < end_s - 0.001)]).all()
    assert np.isfinite(at_echoes[:, 0]).sum() > 4550
    assert np.nanmax(abs(at_echoes[:, 0] - np.sin(echoes.true_s))) < 1e-3


def test_a_records_columns_can_be_paired(tmp_path):
    echoes, readouts = session(replace(DIGITIZER, counts="none", missed=0.02), shots=200)
    writer = RecordWriter.create(tmp_path / "run.bnav")
    for times_s in zip(echoes.arrival_time_s, echoes.source_time_s, strict=True):
        writer.add_echo(Echo(np.zeros(4), *times_s))
    for times in zip(readouts.arrival_time_s, readouts.source_time_s, readouts.trigger, strict=True):
        writer.add_readout(Readout(np.zeros((1, 4), np.complex64), *times), corrected=False)
    writer.close()
    with open_record(tmp_path / "run.bnav") as record:
        assert (pair(record.echoes.times(), record.readouts.times()).readout_index == echoes.shot).all()


def test_unusable_columns_are_refused():
    echoes, readouts = session(shots=100)
    for change, cause in [
        ({"trigger": [1, 2]}, "one length"),
        ({"arrival_time_s": echoes.arrival_time_s[::-1]}, "in order"),
        ({"arrival_time_s": np.ones(100)}, "all at once"),
        (vars(select(echoes, slice(3))), "at least 16 echoes"),
    ]:
        with pytest.raises(InputError, match=cause):
            pair(SimpleNamespace(**vars(echoes) | change), readouts)
    with pytest.raises(InputError, match="each of the 100 readouts"):
        pair(echoes, readouts).values_at_echoes(np.zeros(99))


@st.composite
def nonsense(draw):
    rng, n = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.integers(16, 200))
    arrival_s = draw(st.sampled_from([0, 100])) + np.cumsum(rng.choice([1e-6, 0.01, 0.01, 0.03, 3], n))
    source_s = draw(st.sampled_from([arrival_s, -arrival_s, rng.choice([0, 1, np.inf, np.nan], n), rng.random(n)]))
    return SimpleNamespace(arrival_time_s=arrival_s, source_time_s=source_s, trigger=rng.integers(-1, 50, n))


@settings(max_examples=150)
@given(nonsense(), nonsense())
def test_nonsense_times_still_give_a_consistent_account(echoes, readouts):
    pairs = pair(echoes, readouts)
    assert pairs.paired + pairs.doubtful_echoes + pairs.echoes_without_readout == len(echoes.trigger)
    assert np.isfinite(pairs.time_s).all()
    assert check_wiring(echoes, readouts).message


@pytest.mark.parametrize("stamps", ["fine", "ticks", "nan"])
@pytest.mark.parametrize("cut", [False, True])
def test_sound_wiring_passes(stamps, cut):
    senders = (replace(sender, stamps=stamps, jitter=0.2) for sender in (DIGITIZER, SCANNER))
    wiring = check_wiring(*session(*senders, shots=400, cut=cut))
    assert wiring.ok, wiring.message
    assert [wiring.echo_rate_hz, wiring.readout_rate_hz] == pytest.approx([1 / TR_S] * 2, rel=0.01)


def doubled(share, delay_s):
    rng, pulses_s = np.random.default_rng(0), 50 + TR_S * np.arange(400)
    both_s = np.sort(np.r_[pulses_s, pulses_s[rng.random(400) < share] + delay_s])
    return deliver(both_s, TR_S, DIGITIZER, rng), deliver(pulses_s, TR_S, SCANNER, rng)


def first(n_echoes, n_readouts):
    echoes, readouts = session(shots=400)
    return select(echoes, slice(n_echoes)), select(readouts, slice(n_readouts))


@pytest.mark.parametrize(
    ("streams", "fault"),
    [
        (first(0, 0), "No echoes and no readouts"),
        (first(0, 400), "No triggers"),
        (first(400, 0), "No readouts"),
        (first(1, 400), "too few"),
        (first(200, 400), "Only 200 of 200 echoes and 400 readouts"),
        (doubled(1, 1e-4), "Double"),
        (doubled(1, TR_S / 2), "Double"),
        (doubled(0.1, 1e-3), "Double"),
        (session(replace(DIGITIZER, missed=0.1)), r"missed (9|10)\.\d%"),
        (session(replace(DIGITIZER, missed=0.1, stamps="nan")), r"missed (9|10)\.\d%"),
        (
            (select(session(replace(DIGITIZER, counts="none"))[0], slice(0, None, 2)), session()[1]),
            r"missed (49|50)\.\d%",
        ),
        *[(session(free_rate=rate), "free-running") for rate in (0.7, 1.01, 1.6, 3, 8.9)],
    ],
)
def test_bad_wiring_is_named(streams, fault):
    wiring = check_wiring(*streams)
    assert not wiring.ok
    assert re.search(fault, wiring.message), wiring.message
