"""The run-time filter, against a plant that is stepped by hand."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import safe_init as si
from safe_init.filters.convex import ConvexFilter

pytestmark = pytest.mark.filterwarnings("error::safe_init.BreachWarning")

LIMITS = si.Constraints.box(-1, 1, -1, 1)
MODEL = si.LureModel(1.1, 0.5, 1, 1, lipschitz=0.05)
CERTIFICATE = si.design(MODEL, LIMITS)


def plant(x, u):
    return 1.1 * x + 0.5 * u + 0.05 * np.sin(x)


def run(safety, x, proposals):
    safety.reset(x)
    actions = []
    for proposal in proposals:
        actions.append(safety.step(x, proposal))
        np.testing.assert_array_equal(actions[-1], safety.certificate.filter(x, proposal))
        x = plant(x, actions[-1])
        assert (np.abs(x) <= 1).all()
    return np.array(actions)


def test_a_batch_acts_and_counts_as_its_plants_do_one_by_one():
    rng = np.random.default_rng(0)
    starts, proposals = rng.uniform(-0.9, 0.9, (12, 1)), rng.uniform(-2, 2, (40, 12, 1))
    batch, single = si.SafetyFilter(CERTIFICATE), si.SafetyFilter(CERTIFICATE)
    actions = run(batch, starts, proposals)
    for i, start in enumerate(starts):
        np.testing.assert_allclose(run(single, start, proposals[:, i]), actions[:, i], atol=1e-6)
        assert single.counts == {name: counts[i] for name, counts in batch.counts.items()}
    assert batch.totals == single.totals
    assert batch.totals["steps"] == 39 * 12
    assert batch.totals["interventions"] == (actions != proposals)[:-1].sum() > 0


def test_a_reset_is_not_taken_for_a_step():
    safety = si.SafetyFilter(CERTIFICATE, on_breach="raise")
    safety.step([[0.0], [0.0]], [[1.0], [1.0]])
    assert safety.reset([[9.0], [-0.7]], where=np.array([False, True])).tolist() == [True, True]
    safety.step([[0.5], [-0.7]], [[0.0], [0.0]])
    assert safety.counts["steps"] == [1, 0]
    assert safety.reset([0.9]) is True
    safety.step([0.9], [0.0])
    assert safety.report is None


def test_callers_may_reuse_their_arrays():
    safety, x = si.SafetyFilter(CERTIFICATE, on_breach="raise"), np.array([0.2])
    for _ in range(20):
        u = safety.step(x, [1.0])
        x[:] = plant(x, u)
        u[:] = 99
    assert safety.totals["steps"] == 19


@pytest.mark.parametrize("batch", [(), (3,)])
def test_violations_are_counted_without_trusting_the_filter(batch, monkeypatch):
    monkeypatch.setattr(ConvexFilter, "act", lambda self, z, u: (u, z))
    safety, x = si.SafetyFilter(CERTIFICATE), np.zeros((*batch, 1))
    for u in (1.5, -1.5, 0.0):  # Two actions break their limit, though every state is safe and explained.
        x = plant(x, safety.step(x, np.full((*batch, 1), u)))
    assert safety.totals["violations"] == 2 * x.size
    assert safety.totals["unexplained"] == safety.totals["outside"] == 0


def test_a_breach_is_counted_and_then_raised():
    safety = si.SafetyFilter(CERTIFICATE, on_breach="raise")
    safety.step([0.0], [0.0])
    with pytest.raises(si.UnsafeState, match="does not fit"):
        safety.step([0.3], [0.0])
    assert safety.totals["unexplained"] == 1
    assert safety.step([0.3], [0.0]) < 0 < safety.back_off
    assert safety.totals["unexplained"] == 1


def test_a_new_certificate_takes_over_only_where_it_holds():
    narrow = si.design(MODEL, si.Constraints.box(-0.5, 0.5, -1, 1))
    safety, x = si.SafetyFilter(CERTIFICATE), np.array([[0.9], [0.0]])
    safety.switch_to(narrow)
    in_force = []
    for proposal in [1.0] * 5 + [-0.7] * 5 + [1.0] * 10:
        u = safety.step(x, np.full((2, 1), proposal))
        in_force.append(safety.certificate is narrow)
        x = plant(x, u)
        assert np.abs(x).max() <= (0.5 if in_force[-1] else 1)
    assert in_force == sorted(in_force)
    assert not in_force[4]
    assert in_force[-1]


def test_a_pickled_filter_goes_on_where_it_was():
    safety = si.SafetyFilter(CERTIFICATE, on_breach="raise")
    x = plant(0.5, safety.step([0.5], [1.0]))
    copy = pickle.loads(pickle.dumps(safety))
    assert copy.step(x, [1.0]) == safety.step(x, [1.0])
    assert copy.totals == safety.totals


def test_check_agrees_with_the_model_row_by_row():
    rng = np.random.default_rng(0)
    x, u, share = rng.uniform(-1, 1, (3, 500, 1)) * np.reshape([1, 1, 2], (3, 1, 1))
    archive = si.Archive(x, u, 1.1 * x + 0.5 * u + 0.05 * x * share)
    clear = (np.abs(np.abs(share) - 1) * np.abs(x) > 1e-4)[:, 0]
    np.testing.assert_array_equal(CERTIFICATE.check(archive)[clear], np.abs(share[clear, 0]) < 1)


def started(shape=(1,)):
    safety = si.SafetyFilter(CERTIFICATE)
    safety.reset(np.zeros(shape))
    return safety


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda: si.SafetyFilter("certificate.json"), "Certificate.load"),
        (lambda: si.SafetyFilter(CERTIFICATE, on_breach="ignore"), "on_breach"),
        (lambda: si.SafetyFilter(si.design(replace(MODEL, A=0.1, continuous=True), LIMITS)), "continuous"),
        (lambda: si.SafetyFilter(CERTIFICATE).act([0.0]), "call reset"),
        (lambda: started().observe([0.0]), "call act"),
        (lambda: started().step([0.0, 0.0], [0.0]), r"x must have shape \(1,\)"),
        (lambda: started().step([0.0], None), "u must be an array"),
        (lambda: started((3, 1)).step(np.zeros((2, 1)), np.zeros((2, 1))), r"shape \(3, 1\)"),
        (lambda: started((3, 1)).reset(np.zeros((3, 1)), where=[0, 2]), "must be a mask"),
        (lambda: started().reset([0.0], where=np.array(True)), "batch"),
        (lambda: CERTIFICATE.check(si.Archive(np.zeros((1, 2)), [0], np.zeros((1, 2)))), "2 states"),
        (lambda: CERTIFICATE.check("log.csv"), "must be a safe_init.Archive"),
    ],
)
def test_bad_input_names_its_cause(use, cause):
    with pytest.raises(si.BadData, match=cause):
        use()
