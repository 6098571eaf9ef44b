"""Backing off: not for misses at the stated risk, in proportion for others, and never in silence."""

from dataclasses import replace

import numpy as np
import pytest

import safe_init as si
from safe_init.evidence import Evidence
from tests.oracles.flawed_logs import CART_LIMITS, Cart, CartEnv, drawn

pytestmark = pytest.mark.filterwarnings("ignore::safe_init.BreachWarning")

BOUND = 0.01
DESIGNED = si.design(
    si.LureModel(1.1, 0.5, 1, 1, lipschitz=0, disturbance=BOUND), si.Constraints.box(-1, 1, -1, 1)
)


def watched(risk, misses, size=2 * BOUND):
    """A filter that has seen plants at rest, which are kicked by `size` wherever `misses` is true."""
    counts = dict.fromkeys(("outside_limits", "outside_region", "checked", "unexplained", "skipped"), 0)
    evidence = Evidence(method="auto", risk=risk, drift=(0.0,), channels=(), **counts)
    safety, x = si.SafetyFilter(replace(DESIGNED, evidence=evidence)), np.zeros((*np.shape(misses)[1:], 1))
    safety.reset(x)
    for missed in misses:
        x = 1.1 * x + 0.5 * safety.act(DESIGNED.policy(x)) + size * np.expand_dims(missed, -1)
        safety.observe(x)
    return safety


@pytest.mark.parametrize("risk", [0.001, 0.01, 0.1])
@pytest.mark.parametrize("shape", [(3000,), (600, 100)], ids=["one plant", "a batch"])
def test_misses_at_the_stated_risk_raise_no_alarm(risk, shape):
    misses = np.random.default_rng(0).random(shape) < risk
    safety = watched(risk, misses)
    assert safety.totals["unexplained"] == misses.sum() > 0
    assert safety.back_off == 0


@pytest.mark.parametrize("risk", [0.003, 0.03])
def test_misses_at_five_times_the_risk_do(risk):
    assert watched(risk, np.random.default_rng(0).random((300, 20)) < 5 * risk).back_off > 0


def test_a_few_misses_in_a_row_do_and_one_is_enough_where_no_risk_is_stated():
    assert watched(0.001, [True] * 3).back_off > 0
    assert watched(0.001, [True]).back_off == 0
    assert watched(None, [True]).back_off > 0


@pytest.mark.parametrize("excess", [0.001, 0.01, 0.03])
def test_the_room_given_up_is_in_proportion_to_the_push(excess):
    gain = DESIGNED.K[0, 0]
    # Under a steady push the certified loop settles here, in the state or in the action.
    settled = excess / (1 - (1.1 + 0.5 * gain)) * max(1, abs(gain))
    assert watched(0.001, [True] * 100, BOUND + excess).back_off == pytest.approx(
        0.05 + 2 * settled, rel=0.02
    )


def test_the_smaller_set_is_kept_for_good_and_is_reported():
    safety = watched(0.001, [True] * 20 + [False] * 200)
    share, x = safety.back_off, np.zeros(1)
    assert safety.report.back_off == share > 0.05
    assert safety.reset([0.99 * (1 - share)])
    assert not safety.reset([1.01 * (1 - share)])
    safety.reset(x)
    for _ in range(50):
        u = safety.step(x, [1.0])
        x = 1.1 * x + 0.5 * u
        assert max(x[0], u[0]) <= 1 - share
    assert x[0] > 0.95 * (1 - share)
    assert safety.back_off == share


def test_a_shield_warns_once_and_reports_the_share():
    model = si.LureModel([[1, 0.05], [0, 1]], [0, 0.1], [0, 1], [1, 0], lipschitz=0, disturbance=2e-4)
    shield = si.Shield(CartEnv(Cart(drawn(gain=0.1)), 100, spread=0.1), si.design(model, CART_LIMITS))
    shield.reset(seed=0)
    with pytest.warns(si.BreachWarning, match="backs off") as caught:
        shares = [shield.step(np.array([u]))[4]["shield"]["back_off"] for u in [0.0] * 3 + [1.0] * 20]
    assert len(caught) == 1
    assert shares == sorted(shares)
    assert shares[2] == 0 < shares[3]
