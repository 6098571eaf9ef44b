"""The bounds of an observer and a hold: against simulation, and against the checker once made false."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import safe_init as si
from safe_init.models.lags import Lags
from safe_init.models.observer import NoiseModel
from safe_init.synthesis import safe_set
from safe_init.synthesis.decay_rate import DecayRateSearch
from safe_init.synthesis.observer import ErrorSystem, observed

NOISE = NoiseModel(*np.array([[1e-4], [5e-5], [1e-3], [5e-4], [0.9]]), quantile=3.0)
HIDDEN_STEP = 0.01


@cache
def position_alone():
    """A cart of which only the position is read, from resets that hide a speed."""
    lags, limits = Lags((1,), ((0,),)), si.Constraints.box(-1, 1, -1, 1)
    memory = lags.memory(np.array([np.inf]))
    region = si.Constraints.box([-1, -0.06], [1, 0.06], -1, 1)
    speed = si.LureModel(
        [[1, 1], [0, 1]], [0.005, 0.005], np.zeros((2, 0)), None, lipschitz=[], region=region
    )
    system = ErrorSystem(
        lags.lifted(speed, memory), memory, NOISE, np.ones(1), NOISE.white, 0.1 * NOISE.white
    )
    system = replace(system, memory=replace(memory, observer=system.observer(100))).after_hold(1.25)
    memory = replace(system.memory, hold=system.hold(np.array([[HIDDEN_STEP]])))
    search = DecayRateSearch(observed(system.model, memory.observer), memory.extend_constraints(limits))
    return si.Certificate.from_core(safe_set.enlarge(search.largest()), limits, memory=memory)


def episodes(certificate, count, steps, rng, noise=1.0):
    """The true position, its estimate and each step's review, under the worst d and hidden speeds."""
    x = rng.uniform(-1, 1, 20 * count)
    slow = noise * NOISE.slow * rng.standard_normal(len(x))
    y = x + slow + noise * NOISE.white * rng.standard_normal(len(x))
    kept = np.flatnonzero(certificate.contains(y[:, None]))[:count]
    x, y, slow = x[kept], y[kept], slow[kept]
    speed, d, push = rng.choice([-1.0, 1.0], (3, count)) * np.c_[[HIDDEN_STEP, NOISE.remainder[0], 1]]
    runtime, found = certificate.runtime, []
    z = runtime.start(y[:, None])
    for _ in range(steps):
        u, z = runtime.act(z, push[:, None])
        speed = speed + 0.005 * u[:, 0] + d + noise * NOISE.process * rng.standard_normal(count)
        slow = NOISE.pole * slow + noise * NOISE.slow * np.sqrt(1 - NOISE.pole**2) * rng.standard_normal(
            count
        )
        x = x + speed
        after = runtime.advance(z, u, (x + slow + noise * NOISE.white * rng.standard_normal(count))[:, None])
        found.append(
            (x, runtime.core_state(after)[:, 0], runtime.explains(z, u, after), runtime.contains(after))
        )
        z = after
    return np.transpose(found, (1, 0, 2))


def test_it_verifies_and_has_a_hold():
    position_alone().verify()
    assert len(position_alone().memory.hold) > 1


def test_without_noise_the_worst_disturbance_is_always_explained_and_kept():
    x, estimate, explained, inside = episodes(position_alone(), 200, 150, np.random.default_rng(0), noise=0.0)
    assert explained.all()
    assert inside.all()
    assert 0.9 < np.abs(x).max() <= 1
    assert np.abs(x - estimate).max() <= position_alone().memory.observer.state_error


def test_at_every_step_from_the_first_the_bounds_fail_no_more_often_than_their_quantile():
    x, estimate, explained, _ = episodes(position_alone(), 4000, 40, np.random.default_rng(1))
    beyond = np.abs(x - estimate) > position_alone().memory.observer.state_error
    # 3 standard deviations are passed 0.27% of the time, and 4,000 episodes see that to about 0.1%.
    assert (1 - explained.mean(axis=1)).max() < 0.006
    assert beyond.mean(axis=1).max() < 0.006
    assert not explained.all()


def with_observer(**changes):
    memory = position_alone().memory
    scaled = {name: factor * getattr(memory.observer, name) for name, factor in changes.items()}
    return replace(memory, observer=replace(memory.observer, **scaled))


def with_hold(**changes):
    memory = position_alone().memory
    scaled = {name: factor * getattr(memory.hold, name) for name, factor in changes.items()}
    return replace(memory, hold=replace(memory.hold, **scaled))


def with_noise(**changes):
    memory = position_alone().memory
    return replace(memory, observer=replace(memory.observer, noise=replace(NOISE, **changes)))


@pytest.mark.parametrize(
    ("falsified", "reason"),
    [
        (lambda: with_observer(state_error=0.7), "error"),
        (lambda: with_observer(innovation_bound=0.7), "correction|innovation"),
        (lambda: with_observer(innovation_bound=1.1), "correction"),
        (lambda: with_observer(gain=1.5), "correction"),
        (lambda: with_observer(region_error=0.1), "region's faces"),
        (lambda: with_observer(view=0.0), "singular"),
        (lambda: with_noise(white=2 * NOISE.white), "error"),
        (lambda: with_noise(remainder=5 * NOISE.remainder), "may exceed"),
        (lambda: with_hold(errors=1.5), "innovation of the hold"),
        (lambda: with_hold(reach=0.9), "motion"),
        (lambda: with_hold(spread=0.9), "hold's end"),
        (lambda: with_hold(spread=100.0), "no start is safe"),
    ],
)
def test_a_false_bound_fails_the_check(falsified, reason):
    with pytest.raises(si.NotCertifiable, match=reason):
        replace(position_alone(), memory=falsified()).verify()


def test_it_is_saved_whole(tmp_path):
    position_alone().save(tmp_path / "certificate.json")
    loaded = si.Certificate.load(tmp_path / "certificate.json")
    runs = [episodes(one, 10, 30, np.random.default_rng(2)) for one in (position_alone(), loaded)]
    np.testing.assert_array_equal(*runs)
