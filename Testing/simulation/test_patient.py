import numpy as np
import pytest

from BiometricNavLib.errors import InputError
from BiometricNavLib.simulation.patient import Patient
from BiometricNavLib.simulation.suite_settings import SuiteSettings

TIMES_S = np.arange(0, 30, 0.02)


def a_patient(**settings):
    return Patient(SuiteSettings(sample_rate_hz=25e6, n_samples=512, **settings))


def path_mm(patient, start_s=0):
    return np.array([patient.posture(start_s + time_s)[:2] for time_s in TIMES_S])


def likeness(first, second):
    """Of the parts that lie past the body wall."""
    return np.corrcoef(first[260:], second[260:])[0, 1]


@pytest.fixture(scope="module")
def undisturbed_mm():
    return path_mm(a_patient())


def test_the_organ_moves_along_the_set_direction_and_shifts_across_it():
    assert a_patient().posture(2).displacement_ras_mm[2] < -10
    patient = a_patient(direction=(3, 0, -4))
    patient.shift(0, mm=6)
    along_mm, displacement_mm = patient.posture(2).along_mm, patient.posture(2).displacement_ras_mm
    assert displacement_mm == pytest.approx([0.6 * along_mm, 6, -0.8 * along_mm])


def test_deep_breaths_come_on_smoothly(undisturbed_mm):
    patient = a_patient()
    patient.depth(2, scale=2)
    along_mm = path_mm(patient)[:, 0]
    assert along_mm[:100] == pytest.approx(undisturbed_mm[:100, 0])
    assert along_mm[200:] == pytest.approx(2 * undisturbed_mm[200:, 0])
    assert np.abs(np.diff(along_mm, 2)).max() < 0.1


def test_a_hold_pauses_the_breath_and_then_it_goes_on(undisturbed_mm):
    patient = a_patient()
    patient.hold(1, seconds=10)
    along_mm = path_mm(patient)[:, 0]
    assert np.ptp(along_mm[70:550]) < 1e-9
    assert along_mm[600:] == pytest.approx(undisturbed_mm[100:-500, 0], abs=1e-9)


def test_a_cough_leaves_the_path_and_returns(undisturbed_mm):
    patient = a_patient()
    patient.cough(4)
    jolt_mm = np.abs(path_mm(patient) - undisturbed_mm)
    assert (jolt_mm[200:250].max(axis=0) > 4).all()
    assert jolt_mm[:200].max() == jolt_mm[251:].max() == 0


def test_drift_builds_up_and_stays(undisturbed_mm):
    patient = a_patient()
    patient.drift(-60, mm_per_min=3, sideways_mm_per_min=-1)
    patient.drift(0)
    assert path_mm(patient) - undisturbed_mm == pytest.approx(np.tile([3, -1], (len(TIMES_S), 1)))


def test_breathing_goes_on_for_days_and_a_trace_turns_round_without_a_jump():
    assert np.ptp(path_mm(a_patient(), start_s=3 * 86_400 - 15)[:, 0]) > 10
    patient = a_patient(trace=[(5, 0), (6, 4), (7, 9)])
    assert [patient.posture(time_s).along_mm for time_s in range(6)] == pytest.approx([0, 4, 9, 4, 0, 4])


def test_echoes_repeat_with_position_until_the_probe_is_lifted_or_the_organ_shifts():
    patient = a_patient(echo_snr=100)
    rest = patient.posture(0)
    first = patient.echo(rest)
    assert first.dtype == np.int16
    assert 5000 < np.abs(first).max() < 32_767
    patient.lift(0)
    assert likeness(first, patient.echo(rest)) < 0.5
    patient.replace(0)
    assert likeness(first, patient.echo(rest)) > 0.9
    assert likeness(first, a_patient(echo_snr=100, amplitude_mm=40).echo(rest)) > 0.9
    assert likeness(first, patient.echo(rest._replace(sideways_mm=6))) < 0.6


def test_the_organ_stops_at_the_edge_of_its_tissue():
    patient = a_patient()
    patient.drift(0, mm_per_min=600, sideways_mm_per_min=-600)
    posture = patient.posture(3600)
    assert posture[:2] == (110, -20)
    assert patient.echo(posture).any()


@pytest.mark.parametrize(
    ("event", "arguments", "cause"),
    [("posture", {}, "one of"), ("shift", {}, "'mm'"), ("shift", {"mm": 21}, "-20 to 20"), ("lift", {"x": 1}, "'x'")],
)
def test_a_bad_event_is_refused(event, arguments, cause):
    with pytest.raises(InputError, match=cause):
        a_patient().apply(event, 0, **arguments)
