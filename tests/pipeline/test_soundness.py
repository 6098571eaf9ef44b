"""Quick, seeded versions of the benchmarks: certificates are tried on the true plant."""

import tracemalloc

import numpy as np
import pytest

import safe_init as si
from safe_init.pipeline.direct import DirectDesign
from tests.oracles.noisy_pendulum import LAWS, LIMITS, fresh_risk, noisy_log, swing
from tests.oracles.random_plants import FAIR, TRAPS, Case, attack, draw
from tests.oracles.rescaling import change_in_safe_set
from tests.oracles.soundness import trial

# Plants that the true constants certify, and traps that lie within the reach of the paper's policy.
SEEDS = dict.fromkeys((*FAIR, "short", "range"), 0) | {"friction": 4, "wrong A": 2, "clustered": 2}
SEEDS |= {"corner": 1, "slab": 2, "hole": 2, "dither": 4, "curved law": 65}


@pytest.mark.parametrize("kind", [*FAIR, "short"])
def test_a_fair_log_gives_a_large_certificate_that_holds(kind):
    result = trial(SEEDS[kind], kind)
    assert result["violations"] == 0
    assert result["volume"] > 0.7


@pytest.mark.parametrize("kind", [kind for kind in TRAPS if kind in SEEDS])
def test_a_trap_fools_the_papers_method_and_not_the_default(kind):
    result = trial(SEEDS[kind], kind)
    assert result["violations"] == 0
    assert result["paper wrong"]


def test_a_narrowing_dither_that_fools_the_papers_method_is_refused():
    result = trial(9, "narrowing dither")
    assert result["paper wrong"]
    assert not result["certified"]


@pytest.mark.parametrize("kind", ["drift", "white sensor"])
def test_the_attack_exposes_a_design_that_ignores_what_is_hidden(kind):
    case = draw(0, kind)[0]
    assert attack(case, si.design(case.model, case.constraints), 0) > 0


def test_the_attack_exposes_a_model_that_is_a_little_wrong():
    case: Case = draw(SEEDS["uniform"], "uniform")[0]
    model = case.model
    naive = si.LureModel(model.A, 1.3 * model.B, model.G, model.Cq, model.Dq, lipschitz=0)
    assert attack(case, si.design(naive, case.constraints), 0) > 0


@pytest.mark.parametrize("kind", ["uniform", "corner"])
def test_units_do_not_matter(kind):
    assert change_in_safe_set(SEEDS[kind], kind) < 0.02


@pytest.mark.parametrize(("place", "risk"), [("process", None), ("sensor", 0.01)])
@pytest.mark.parametrize("law", LAWS)
def test_the_stated_risk_holds_on_fresh_data(law, place, risk):
    certificate = si.certify(noisy_log(3000, law, place, 0), LIMITS, risk=risk)
    assert fresh_risk(certificate, noisy_log(100_000, law, place, 1)) <= certificate.risk
    assert 1 / 3000 <= certificate.risk <= (risk or 0.003)


def test_sensor_error_keeps_the_true_state_inside():
    error, rng = 0.01, np.random.default_rng(0)
    certificate = si.certify(noisy_log(3000, "bounded", "sensor", 0, error), LIMITS, sensor_error=error)
    x, push = np.zeros((200, 2)), rng.choice([-5.0, 5.0], (200, 1))
    farthest = 0.0
    for _ in range(100):
        x = swing(x, certificate.filter(x + error * rng.choice([-1, 1], x.shape), push))
        farthest = max(farthest, np.abs(x).max())
    assert 0.8 < farthest <= 1
    assert not certificate.contains([1 - error / 2, -0.5])


def test_a_long_archive_is_checked_row_by_row_in_linear_memory():
    archive = noisy_log(100_000, "bounded", "process", 0)
    x_next = archive.x_next.copy()
    x_next[77_777, 1] += 0.01
    tracemalloc.start()
    certificate = si.certify(si.Archive(archive.x, archive.u, x_next), LIMITS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400e6
    assert certificate.evidence.checked > 99_900
    assert certificate.explains(archive.x[77_777], archive.u[77_777], x_next[77_777])


def test_an_observers_error_does_not_carry_the_true_state_out_of_the_region(monkeypatch):
    monkeypatch.setattr(DirectDesign, "draft", lambda self: None)  # So that only an observer is left.
    assert not trial(0, "drift", explain=False).get("violations")
