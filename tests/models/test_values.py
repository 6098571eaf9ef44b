"""Constraints, priors and models: what they mean, and what they refuse."""

import numpy as np
import pytest

import safe_init as si

EYE, BOX = np.eye(2), si.Constraints.box([-1, -1], [1, 1], -1, 1)
MODEL = si.LureModel(EYE, [0, 1], [0, 1], [1, 0], lipschitz=1)


def test_a_box_keeps_asymmetric_and_drops_infinite_limits():
    limits = si.Constraints.box([-1, -np.inf], [2, 3], [0.5], [np.inf])
    assert len(limits.b) == 4
    assert limits.contains([[2, -1e9], [2.1, 0], [0, 0]], [[1], [1], [0.4]]).tolist() == [True, False, False]
    assert limits.contains([[0, 0], [np.nan, 0]]).tolist() == [True, False]


@pytest.mark.parametrize("unit", [1, 1e-6, 1e6])
def test_the_bounds_of_a_mixed_polytope(unit):
    diamond = si.Constraints(np.array([[1], [1], [-1], [-1]]) / unit, [[1], [-1], [1], [-1]], [1, 1, 3, 3])
    np.testing.assert_allclose(diamond.bounds(), [[-3 * unit, -2], [unit, 2]], rtol=1e-6)


def test_q_may_be_shared_or_given_for_each_channel():
    shared = si.LureModel(EYE, [0, 1], EYE, EYE, lipschitz=2)
    each = si.LureModel(EYE, [0, 1], EYE, [EYE, [[0, 0]]], [np.zeros((2, 1)), [[1]]], lipschitz=[2, 3])
    assert shared.channel_bounds([3, 4], [2]).tolist() == [10, 10]
    assert each.channel_bounds([3, 4], [2]).tolist() == [10, 6]


def test_values_do_not_change_with_the_arrays_they_were_given():
    A = np.eye(2)
    model = si.LureModel(A, [0, 1], [0, 1], [1, 0], lipschitz=1)
    A[0, 0] = 5
    assert model.A[0, 0] == 1
    assert not model.A.flags.writeable


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: si.Constraints(EYE, [[1]], [1, 1]), r"D must have shape \(2, any\)"),
        (lambda: si.Constraints.box([0, 1], [1, 1], -1, 1), r"x_low\[1\] = 1 must be below"),
        (lambda: si.Constraints.box([0, np.nan], [1, 1], -1, 1), "NaN"),
        (lambda: si.Constraints.box([0, 0], [1, 1, 1], -1, 1), "shape"),
        (lambda: si.Constraints([[1], [-1], [1]], [[1], [-1], [0]], [-1, -1, 0]).bounds(), "contradict"),
        (lambda: si.Prior(A=[[1, 2], [3]]), "A must be an array of real numbers"),
        (lambda: si.LureModel(np.ones((2, 3)), [0, 1], [0, 1], [1, 0], lipschitz=1), "A must have shape"),
        (lambda: si.LureModel(EYE, [0, 1, 2], [0, 1], [1, 0], lipschitz=1), "B must have shape"),
        (lambda: si.LureModel(EYE, [0, 1], [0, 1], [1, 0, 0], lipschitz=1), "Cq must have shape"),
        (lambda: si.LureModel(EYE, [0, 1], EYE, [EYE] * 3, lipschitz=1), "3 matrices, but there are 2"),
        (lambda: si.LureModel(EYE, [0, 1], [0, 1], [1, 0], lipschitz=-1), "lipschitz must not be negative"),
        (lambda: si.LureModel(EYE, [0, np.inf], [0, 1], [1, 0], lipschitz=1), "B holds an infinite value"),
        (lambda: si.design(MODEL, BOX, alpha=1), "alpha must be a number strictly between 0 and 1"),
        (lambda: si.design(MODEL, si.Constraints.box(-1, 1, -1, 1)), "over 1 states"),
        (lambda: si.design(MODEL, si.Constraints.box([1, -1], [2, 1], -1, 1)), "operating point.*x0 >= 1"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(si.BadData, match=cause):
        call()


def test_each_error_is_also_a_built_in():
    assert issubclass(si.BadData, ValueError)
    assert issubclass(si.NotCertifiable, ValueError)
    assert issubclass(si.UnsafeState, RuntimeError)
