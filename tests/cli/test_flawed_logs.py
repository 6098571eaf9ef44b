"""Logs as people keep them: `safe-init certify` gives a certificate, or says what is really wrong."""

import json

import numpy as np
import pandas as pd
import pytest

import safe_init as si
from safe_init.cli import main
from tests.oracles import flawed_logs

AUTO = '[certify]\nx_eq = "auto"\n'


@pytest.fixture
def certify(tmp_path, capsys):
    """Runs the command on a log. Gives the certificate, or else the message."""
    table, config, output = (tmp_path / name for name in ("log.csv", "log.toml", "certificate.json"))

    def certify(log, more="", action=None):
        *states, last = log.limits
        pd.DataFrame(log.columns).to_csv(table, index=False, float_format="%.5f")
        limits = "".join(
            f'"{action if action and name == last else name}" = {list(ends)}\n'
            for name, ends in log.limits.items()
        )
        config.write_text(
            f'[log]\nstate = {json.dumps(states)}\naction = ["{action or last}"]\n[limits]\n{limits}{more}'
        )
        failed = main(["certify", str(table), "-c", str(config), "-o", str(output)])
        message = capsys.readouterr().err
        return message if failed else si.Certificate.load(output)

    return certify


@pytest.fixture(params=range(2))
def rng(request):
    return np.random.default_rng(request.param)


def test_an_action_that_is_logged_a_row_late_is_named_and_the_advice_works(certify, rng):
    log = flawed_logs.late_action(rng)
    message = certify(log)
    assert "the action that led to it" in message
    assert "'u[+1]'" in message
    assert certify(log, action="u[+1]").model.B[0, 0] == pytest.approx(0.45, abs=0.001)


def test_held_levels_are_certified_about_a_rest_point_that_is_found(certify, rng):
    log = flawed_logs.held_levels(rng)
    assert "x_eq='auto'" in certify(log)
    certificate = certify(log, AUTO)
    assert certificate.x_eq[0] == pytest.approx(180 + 60 * (certificate.u_eq[0] - 1), abs=0.1)
    assert certificate.contains(np.linspace(155, 205, 100)[:, None]).mean() > 0.6
    assert not certificate.has_memory


def test_two_levels_are_enough_for_a_plant_that_is_declared_affine_in_its_input(certify, rng):
    log = flawed_logs.two_levels(rng)
    assert "control_affine" in certify(log)
    certificate = certify(log, "[prior]\ncontrol_affine = true\n")
    y, u = rng.uniform(-0.9, 0.9, (2, 500, 1))
    assert certificate.contains(y).all()
    assert certificate.explains(y, u, 0.85 * y + 0.15 * 1.3 * u).all()


def test_a_slow_sweep_in_open_loop_is_not_blamed_on_feedback(certify, rng):
    result = certify(flawed_logs.slow_sweep(rng), AUTO)
    assert isinstance(result, si.Certificate), result
    assert result.memory.max_change[0] < 0.1
    assert "feedback" not in str(result)


def test_a_wrapped_angle_is_named_and_the_advice_works(certify, rng):
    log = flawed_logs.wrapped_angle(rng)
    message = certify(log)
    assert "angle wraps around" in message
    assert "(angle + 3.14159) % 6.28319 - 3.14159" in message
    assert "reset" not in message
    log.columns["angle"] = (log.columns["angle"] + 3.14159) % 6.28319 - 3.14159
    assert certify(log).contains([0.1, 0.0])


def test_a_slow_sensor_is_said_to_repeat_its_readings(certify, rng):
    message = certify(flawed_logs.held_sensor(rng))
    assert "The readings of y repeat" in message
    assert "reset" not in message


def test_the_weather_is_to_be_left_out_of_the_state(certify, rng):
    message = certify(flawed_logs.weather(rng), AUTO)
    assert "No input moves outside" in message
    assert "Leave it out of the state" in message


def test_a_late_action_is_seen_behind_the_plants_own_lags(certify, rng):
    u = rng.uniform(-1, 1, 1000)
    y = flawed_logs.first_order(flawed_logs.first_order(2 * u, rng, noise=0)[1:], rng, noise=0.01)
    log = flawed_logs.Log({"y": y[1:], "u": u[:-2]}, {"y": (-1, 1), "u": (-1, 1)})
    assert "'u[+1]'" in certify(log)
