"""The active-set kernel against DAQP, and against the conditions for an optimum."""

import daqp
import numpy as np
import pytest

from safe_init._util.kernels import entry_point
from safe_init.filters.least_distance import least_distance


@entry_point
def from_python(faces, y, duals, scratch, active, work):
    return least_distance(faces, y, duals, scratch, active, work)


def solve(N, c, target):
    """The nearest point with N y + c ≤ 0, or None, and the multipliers."""
    count, m = N.shape
    y, duals = target.copy(), np.full(count, np.nan)
    scratch = np.full((2, count), np.nan), np.zeros(m + 1, np.int64), np.full((2 * m + 3, m + 1), np.nan)
    return y if from_python(np.c_[N, c].T.copy(), y, duals, *scratch) else None, duals


def general(rng, m):
    return rng.normal(size=(40, m)), -rng.uniform(0.1, 1, 40)


def repeated(rng, m):
    return tuple(np.repeat(part[:10], 4, axis=0) for part in general(rng, m))


def nearly_parallel(rng, m):
    N, c = repeated(rng, m)
    return N + 10 ** rng.uniform(-13, -3) * rng.normal(size=N.shape), c


def through_one_vertex(rng, m):
    N = np.abs(rng.normal(size=(40, m)))
    return N, -N @ rng.normal(size=m)


def unevenly_scaled(rng, m):
    (N, c), scale = general(rng, m), 10 ** rng.uniform(-2, 3, 40)
    return N * scale[:, None], c * scale


@pytest.mark.parametrize("faces", [general, repeated, nearly_parallel, through_one_vertex, unevenly_scaled])
@pytest.mark.parametrize("m", [1, 2, 3, 10])
@pytest.mark.parametrize("distance", [1, 1e5])
def test_the_answer_meets_the_conditions_for_an_optimum(faces, m, distance):
    rng = np.random.default_rng(m)
    for _ in range(100):
        N, c = faces(rng, m)
        N, c = np.r_[N, np.eye(m), -np.eye(m)], np.r_[c, np.full(2 * m, -5)]
        target = distance * rng.normal(size=m)
        y, duals = solve(N, c, target)
        levels = N @ y + c
        assert levels.max() <= 2e-9
        assert duals.min() >= 0
        assert np.abs(levels[duals > 0]).max(initial=0) <= 2e-9
        np.testing.assert_allclose(y + duals @ N, target, atol=1e-8 * distance)


@pytest.mark.parametrize("m", [1, 2, 3, 6])
def test_it_agrees_with_daqp_on_the_point_and_on_whether_there_is_one(m):
    rng, found = np.random.default_rng(m), []
    for _ in range(300):
        N, c, target = rng.normal(size=(3 * m, m)), rng.normal(size=3 * m), 3 * rng.normal(size=m)
        expected, _, status, _ = daqp.solve(np.eye(m), -target, N, -c, primal_tol=1e-10)
        y = solve(N, c, target)[0]
        found.append(y is not None)
        assert found[-1] == (status > 0)
        if found[-1]:
            np.testing.assert_allclose(y, expected, rtol=1e-6, atol=1e-7)
    assert 0 < sum(found) < len(found)


def test_a_face_without_a_normal_holds_everywhere_or_nowhere():
    assert solve(np.zeros((1, 2)), np.array([-1.0]), np.ones(2))[0].tolist() == [1, 1]
    assert solve(np.zeros((1, 2)), np.array([1.0]), np.ones(2))[0] is None
