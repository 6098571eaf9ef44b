"""Real logs, from their measured columns alone."""

import re

import pytest
from scipy.stats import binom

import safe_init as si
from examples import unbalanced_disc
from tests.oracles import hardware


def assert_the_risk_holds(certificate, held_out, at_least):
    misfits, covered = unbalanced_disc.misfits(certificate, held_out)
    assert covered >= at_least
    assert misfits <= binom.ppf(0.99, covered, certificate.risk)


def test_the_disc_is_certified_from_its_angle_and_voltage(disc_log):
    first, second = unbalanced_disc.halves(disc_log)
    certificate = si.certify(first, unbalanced_disc.LIMITS, risk=0.01)
    assert certificate.memory.state_lags == (1,)
    assert certificate.contains([[-0.3], [0.3]]).all()
    assert_the_risk_holds(certificate, second, at_least=5000)


def test_the_heat_exchangers_action_is_seen_to_be_a_row_late(rig_logs):
    with pytest.raises(si.NotCertifiable, match=r"action=\['q\[\+1\]'\]"):
        si.certify(hardware.heat_exchanger(rig_logs, "q")[0], hardware.HEAT_LIMITS, x_eq="auto")


def test_the_heat_exchanger_is_then_certified_with_its_long_response(rig_logs):
    first, second = hardware.heat_exchanger(rig_logs, "q[+1]")
    certificate = si.certify(first, hardware.HEAT_LIMITS, x_eq="auto", risk=0.02)
    assert certificate.memory.input_lags[0] >= 4
    assert_the_risk_holds(certificate, second, at_least=20)


def test_the_tanks_are_refused_for_a_gap_that_is_truly_empty(rig_logs):
    archive = hardware.cascaded_tanks(rig_logs)
    with pytest.raises(si.NotEnoughData, match="Log on all sides") as refusal:
        si.certify(archive, hardware.TANK_LIMITS, x_eq="auto")
    level, pump = archive.x[1:, 0], archive.u[1:, 0]
    columns = {"(yEst - yEst[-1])": level - archive.x[:-1, 0], "yEst": level, "uEst": pump}
    inside = archive.within(hardware.TANK_LIMITS)[1:]
    ranges = re.search(r"no rows within the limits have (.*?)\. Log", str(refusal.value))[1].split(" with ")
    for text in ranges:
        name, low, high = re.fullmatch(r"(.*) from (\S+) to (\S+)", text).groups()
        terms = re.findall(r"([-+][\d.e-]+) (\(.*?\)|\w+)", name) if name not in columns else [(1, name)]
        values = sum(float(weight) * columns[column] for weight, column in terms)
        inside &= (float(low) < values) & (values < float(high))
    assert not inside.any()


def test_the_tclab_step_test_is_refused_for_what_it_truly_lacks(rig_logs):
    archive = hardware.tclab(rig_logs)
    with pytest.raises(si.NotEnoughData, match=r"Heater 1 \(%\) takes only 4 values.*control_affine"):
        si.certify(archive, hardware.TCLAB_LIMITS, x_eq="auto")
    assert len(set(archive.u[:, 0])) == 4
    with pytest.raises(si.NotEnoughData, match=r"to one side.*with Heater 1 \(%\) = 0\. Log on all sides"):
        si.certify(archive, hardware.TCLAB_LIMITS, x_eq="auto", prior=si.Prior(control_affine=True))
    # That heater is off only at the very start, in the cold.
    assert archive.x[archive.u[:, 0] == 0, 0].max() < 22
