"""The proof of a plan, against the worst that the model allows and against a planner that lies."""

from dataclasses import replace

import numpy as np
import pytest

import safe_init as si
from safe_init._util.kernels import entry_point
from safe_init.filters.predictive import state, tube
from safe_init.models.compiled import CompiledModel
from safe_init.models.evaluation import hessian_norm, lift
from safe_init.models.nonlinear import KernelSum, NonlinearModel, features
from tests.oracles import bent_plants, planned

# With an angle and a round obstacle; with noise and kinks; with five levels of one input.
SEEDS = (29, 0, 23)


def predicted(model, points):
    """The module's equation in plain NumPy."""
    psi, g = features(points, model.centre, model.angles), np.zeros((len(points), model.n_states))
    for term in model.terms:
        g[:, term.channel] += term.affine[0] + psi @ term.affine[1:]
        if len(term.weights):
            t = np.sqrt(5) * np.linalg.norm((psi @ term.directions.T)[:, None] - term.points, axis=2)
            g[:, term.channel] += (1 + t + t**2 / 3) * np.exp(-t) @ term.weights
    for hinge in model.hinges:
        g[:, hinge.channel] += hinge.weight * np.maximum(psi @ hinge.normal - hinge.offset, 0)
    return points[:, : model.n_states] + g @ model.basis.T


def allowed_errors(model, points):
    bound = model.bound
    place = (features(points, model.centre, model.angles) @ bound.metric.T)[:, None]
    outside_box = np.maximum(bound.low - place, place - bound.high).max(axis=2)
    t = np.maximum(np.linalg.norm(place - bound.centres, axis=2) - bound.radii, outside_box).clip(0)[
        ..., None
    ]
    along = features(points, model.centre, model.angles) @ bound.faces.T
    h = np.maximum(bound.ends[0] - along, along - bound.ends[1]).max(axis=1).clip(0)[:, None, None]
    near = np.minimum(t, bound.reach)
    errors = bound.floor + bound.slope * near + bound.curvature * near**2 + bound.frontier * h**2
    errors = errors + bound.outer * (t > bound.reach)
    return np.where((t <= bound.far) & (h <= bound.reach), errors, np.inf).min(axis=1)


def random_points(certificate, count, rng):
    model = certificate.predictive.model
    return model.centre + model.scale * rng.uniform(-1.1, 1.1, (count, len(model.scale)))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_kernels_compute_the_stated_model(seed):
    certificate, rng = planned.bent(seed), np.random.default_rng(0)
    model, points = certificate.predictive.model, random_points(certificate, 200, rng)
    steps, jacobians = CompiledModel(model).steps(points)
    np.testing.assert_allclose(
        (points[:, :2] + steps - predicted(model, points)) / model.scale[:2], 0, atol=1e-6
    )
    np.testing.assert_allclose(CompiledModel(model).bounds(points), allowed_errors(model, points), rtol=1e-9)
    for j, nudge in enumerate(1e-4 * np.diag(model.scale)):
        change = (predicted(model, points + nudge) - predicted(model, points - nudge)) / 2 - nudge[:2]
        np.testing.assert_allclose((jacobians[..., j] * nudge[j] - change) / model.scale[:2], 0, atol=1e-6)


def test_the_step_check_uses_the_least_bound_of_any_ball_near_or_far():
    certificate, rng = planned.bent(0), np.random.default_rng(0)
    model, points = certificate.predictive.model, random_points(certificate, 300, rng)
    sizes = 10 ** rng.uniform(-3, 0, (2, *model.bound.floor.shape))
    model = replace(model, bound=replace(model.bound, floor=sizes[0], slope=sizes[1], outer=0 * sizes[0]))
    np.testing.assert_allclose(CompiledModel(model).bounds(points), allowed_errors(model, points), rtol=1e-9)


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_no_term_bends_more_than_its_bound(seed):
    rng = np.random.default_rng(0)
    terms = [term for term in planned.bent(seed).predictive.model.terms if len(term.weights)]
    assert terms
    for term in terms:
        s = term.points[rng.integers(len(term.points), size=500)]
        step = rng.normal(size=s.shape) * 10 ** rng.uniform(-2, 0, (500, 1))
        t = np.sqrt(5) * np.linalg.norm(np.array([s - step, s, s + step])[:, :, None] - term.points, axis=3)
        before, here, after = (1 + t + t**2 / 3) * np.exp(-t) @ term.weights
        bends = np.abs(before - 2 * here + after) / (step**2).sum(axis=1)
        assert (bends <= term.bend).all()
        first, width, local = term.local_bends
        for bend, place, reach in zip(bends, s[:, 0] - first, np.abs(step[:, 0]), strict=True):
            if reach <= place < len(local) * width - reach:
                assert bend <= local[int((place - reach) / width) : int((place + reach) / width) + 1].max()


@entry_point
def hessian_norms(mean, points, norms):
    for k in range(len(points)):
        lift(mean, points[k])
        norms[k] = hessian_norm(mean, 0)


def test_a_term_of_several_directions_stays_within_its_local_remainder():
    rng, bound = np.random.default_rng(0), planned.walker().predictive.model.bound
    term = KernelSum(0, np.zeros(5), np.eye(4), rng.normal(size=(3, 4)) / 4, [1.0, -2.0, 1.0])
    model = NonlinearModel(np.zeros(4), np.ones(4), (), np.eye(2), (term,), bound)
    points = term.points[rng.integers(3, size=3000)] + rng.normal(size=(3000, 4)) * 10 ** rng.uniform(
        -3, 0, (3000, 1)
    )
    steps, norms = rng.normal(size=(3000, 4)) * 10 ** rng.uniform(-3, 0, (3000, 1)), np.empty(3000)
    compiled, radii = CompiledModel(model), np.linalg.norm(steps, axis=1)
    hessian_norms(compiled.mean, points, norms)
    here, slopes = compiled.steps(points)
    hessians = [(compiled.steps(points + nudge)[1] - slopes)[:, 0] / 1e-7 for nudge in 1e-7 * np.eye(4)]
    np.testing.assert_allclose(norms, np.linalg.norm(hessians, axis=(0, 2)), atol=1e-4)
    remainders = np.abs(compiled.steps(points + steps)[0] - here - np.matvec(slopes, steps))[:, 0]
    assert 0.5 < (remainders / ((norms + tube._HOLDER * term.bend * radii**0.5) / 2 * radii**2)).max() <= 1


@pytest.mark.parametrize("seed", SEEDS)
def test_the_tube_holds_the_worst_errors_that_the_model_allows(seed):
    certificate, rng = planned.bent(seed), np.random.default_rng(seed)
    kind, predictive, near = certificate.runtime, certificate.predictive, certificate.angles.near
    model, plans, fullest = predictive.model, 0, 0.0
    for point in random_points(certificate, 150, rng):
        z = kind.start(point[:2])
        core, steps = int(z[6 + state.ENDS_IN]), int(z[6 + state.STEPS])
        if not (kind.contains(z) and steps > 2):
            continue
        plans, shapes = plans + 1, kind.tables.tube.shapes.copy()
        rows = z[12 : 12 + 5 * steps].reshape(steps, 5)
        # Half of the copies err the same way throughout, and the rest switch at some step.
        x, signs = np.tile(point[:2], (16, 1)), rng.choice([-1, 1], (2, 16, 2))
        switch = rng.integers(-steps, steps, (16, 1))
        for k, (nominal, u, K) in enumerate(zip(rows[:, :2], rows[:, 2], rows[:, 3:], strict=True)):
            offset = near(x, nominal) - nominal
            if k:
                fullest = max(fullest, np.vecdot(offset, np.linalg.solve(shapes[k], offset.T).T).max())
            action = np.clip(
                u + offset @ K * (not predictive.is_discrete), predictive.action_low, predictive.action_high
            )
            points = np.c_[x, action.astype(np.float32)]
            assert certificate.limits.contains(certificate.angles.wrap(x), points[:, 2:]).all()
            errors = allowed_errors(model, points) * np.where(k < switch, signs[0], signs[1])
            x = predicted(model, points) + errors @ model.basis.T
        end = certificate.cores[core]
        assert end.in_ellipsoid(near(x, end.x_eq)).all()
    assert plans >= 10
    assert 0.5 < fullest <= 1


def weights_of_any_sign(objective, rng):
    objective.weights[:] *= rng.normal(0, 3, objective.weights.shape)


def blind_to_the_limits(objective, rng):
    objective.margins[:] *= -1000


def actions_beyond_the_box(objective, rng):
    objective.action_box[:] = objective.action_box * 3 + rng.normal()


def stops_anywhere(objective, rng):
    objective.to_go[:] = rng.normal(size=objective.to_go.shape)
    return objective._replace(depth=5.0)


def full_of_nan(objective, rng):
    objective.weights[0] = objective.to_go[::2] = np.nan


@pytest.mark.parametrize(
    "sabotage",
    [weights_of_any_sign, blind_to_the_limits, actions_beyond_the_box, stops_anywhere, full_of_nan],
)
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_sabotaged_planner_cannot_cause_a_violation(seed, sabotage):
    plant, rng = bent_plants.BentPlant(seed), np.random.default_rng(0)
    certificate = replace(planned.bent(seed))  # With a filter of its own.
    shield, kind = si.Shield(plant, certificate), certificate.runtime
    shield.reset(seed=0)
    for step in range(150):
        if step == 25:  # In mid-flight, with a plan stored.
            kind.tables = kind.tables._replace(
                objective=sabotage(kind.tables.objective, rng) or kind.tables.objective
            )
        push = np.sign(plant.x[1:])
        shield.step(int(2 * push[0] + 2) if plant.kind == "discrete" else push)
        assert not plant.breaks_a_limit()
    assert shield.totals["outside"] == 0 < shield.totals["interventions"]


@pytest.mark.parametrize("seed", SEEDS)
def test_each_core_keeps_the_limits_under_its_worst_disturbance(seed):
    certificate, rng = planned.bent(seed), np.random.default_rng(0)
    for core in certificate.cores:
        rays, model = rng.normal(size=(64, 2)), core.model
        x = core.x_eq + rays / np.sqrt(np.vecdot(rays @ core.P, rays))[:, None]
        for step in range(150):
            if step % 30 == 0:
                signs = rng.choice([-1, 1], (64, 2))
            u = np.clip(np.rint(core.policy(x)), 0, 4) if certificate.is_discrete else core.policy(x)
            assert certificate.limits.contains(certificate.angles.wrap(x), u).all()
            x = model.predict(x, u) + signs @ model.E.T
