"""What a summary says of its room and of its assumptions, against what is known of the plant."""

import re

import numpy as np
import pytest

import safe_init as si
from tests.oracles.flawed_logs import CART_LIMITS, Cart

pytestmark = pytest.mark.filterwarnings("error::safe_init.SmallSafeSetWarning")

LIMITS = si.Constraints.box(-1, 1, -1, 1)


def certified(step, reach=1.0, noise=0.0):
    x, u, w = np.random.default_rng(0).uniform(-1, 1, (3, 1500))
    return si.certify(si.Archive(reach * x, u, step(reach * x, u) + noise * w), LIMITS)


def line(certificate, label):
    return re.search(rf"^  {label} +(.*)$", str(certificate), re.MULTILINE)[1]


@pytest.mark.parametrize(
    ("options", "cause", "share", "advice"),
    [
        ({"step": lambda x, u: 1.1 * x + 0.5 * u}, "limits", 1.0, "More data would add little"),
        ({"step": lambda x, u: 1.1 * x + 0.5 * u, "reach": 0.3}, "data", 0.3, "Log over more of the limits"),
        ({"step": lambda x, u: 1.1 * x + 0.5 * u, "reach": 0.8}, "data", 0.8, "Log over more of the limits"),
        # The input holds x only while 0.8 x³ < 0.1, and 0.2 x + 0.05 < 0.1.
        ({"step": lambda x, u: x + 0.8 * x**3 + 0.1 * u}, "nonlinearity", 0.5, "stronger input"),
        ({"step": lambda x, u: 1.2 * x + 0.1 * u, "noise": 0.04}, "noise", 0.3, "Measure with less"),
    ],
)
def test_the_room_section_gives_the_share_and_what_binds(options, cause, share, advice):
    certificate = certified(**options)
    assert certificate.evidence.room.bound_by == cause
    assert advice in line(certificate, "bound by")
    stated = float(re.search(r"holds ([\d.]+)% of the limits$", line(certificate, "share"))[1]) / 100
    assert stated == pytest.approx(certificate.contains(np.linspace(-1, 1, 2001)[:, None]).mean(), abs=0.015)
    assert 0.7 * share < stated <= share + 0.01


def test_the_room_section_counts_the_episode_starts():
    archive = Cart().log(60, 50)
    certificate = si.certify(archive, CART_LIMITS & si.Constraints.box([-2, -2], [2, 2], -0.2, 0.2))
    share = certificate.contains(archive.x[::50]).mean()
    assert 0.3 < share < 1
    assert line(certificate, "share").endswith(f"and {share:.0%} of the log's episode starts")


def test_the_assumptions_are_stated_only_for_a_learned_model():
    certificate = certified(lambda x, u: 0.9 * x + 0.5 * u)
    assumed = str(certificate).partition("Assumed: no log can show these")[2].partition("\nRoom")[0]
    assert "constant sensor offset cannot be seen" in assumed
    assert f"gaps of under {certificate.evidence.resolution:.1%}" in assumed
    assert 0.01 <= certificate.evidence.resolution < 0.03
    designed = str(si.design(certificate.model, LIMITS))
    assert "Assumed" not in designed
    assert "Room" not in designed


@pytest.mark.parametrize("reach", [0.05, 0.003])
def test_a_tiny_safe_set_does_not_pass_without_a_word(reach):
    rng = np.random.default_rng(0)
    x, u = reach * rng.uniform(-1, 1, (1000, 2)), rng.uniform(-1, 1, 1000)
    with pytest.warns(si.SmallSafeSetWarning, match="bound by the data") as caught:
        certificate = si.certify(si.Archive(x, u, Cart(noise=0).step(x, u, rng)), CART_LIMITS)
    stated = float(re.search(r"holds only (\S+)% of the limits", str(caught[0].message))[1]) / 100
    assert stated == pytest.approx(reach**2 * certificate.contains(x).mean(), rel=0.3)
    assert caught[0].filename == __file__
