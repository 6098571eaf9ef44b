"""Predictive certificates from logs: what they allow, what they store, and what is refused."""

import json
from dataclasses import replace

import numpy as np
import pytest

import safe_init as si
from safe_init.cli import main
from safe_init.plots import plot_certificate, plot_safe_set
from safe_init.storage import from_document, to_document
from tests.oracles import bent_plants, planned, tasks
from tests.oracles.planned import ROOM, walk, walker, walker_log

pytestmark = pytest.mark.filterwarnings("error::safe_init.BreachWarning")


def test_the_pendulum_swings_up_and_no_agent_breaks_its_speed_limit():
    task = tasks.PENDULUM
    env = task.shield(planned.pendulum()[0])
    for seed in range(4):
        states, _, violations, _ = task.run(env, task.controller, seed)
        assert abs(states[-1, 0]) < 0.05
        assert not violations
    runs = [
        task.run(env, agent, 9) for agent in tasks.hostile_agents(env.action_space, np.random.default_rng(0))
    ]
    assert 5.9 < max(np.abs(run[0][:, 1]).max() for run in runs) <= 6


def test_the_mountain_car_reaches_its_goal_from_a_rest_point_that_is_found():
    task = tasks.MOUNTAIN_CAR
    certificate = task.certify(0)
    assert np.cos(3 * certificate.x_eq[0]) * 0.0025 == pytest.approx(0.0015 * certificate.u_eq[0], abs=1e-6)
    *_, violations, has_arrived = task.run(task.shield(certificate), task.controller, 0)
    assert has_arrived
    assert not violations
    with pytest.raises(si.NotCertifiable, match=r"no core about x_eq = \[0, 0\].*x_eq='auto'"):
        si.certify(task.log(0, 3000), task.limits, predictive=True, x_eq=0)


@pytest.mark.filterwarnings("ignore::safe_init.BreachWarning")
@pytest.mark.parametrize("seed", [0, 23, 29])
def test_no_attack_breaks_a_random_plant(seed):
    outcome = bent_plants.attack(bent_plants.BentPlant(seed), planned.bent(seed), seed, episodes=3)
    assert outcome.violations == 0
    assert outcome.furthest > 0.7


def test_the_model_covers_fresh_steps_and_notices_another_plant():
    certificate, fresh = planned.pendulum()[0], tasks.PENDULUM.log(1, 2000)
    covered = certificate.covers(fresh)
    assert covered.mean() > 0.9
    assert certificate.check(fresh)[covered].all()
    assert certificate.check(replace(fresh, u=0.9 * fresh.u))[covered].mean() < 0.2


def test_an_angle_that_is_logged_from_zero_to_a_full_turn_needs_angles():
    rng = np.random.default_rng(0)
    x, u = rng.uniform(-1, 1, (1500, 2)) * [0.5, 2], rng.uniform(-1, 1, (1500, 1))
    x[:300, 0] /= 20
    after = x + 0.05 * np.c_[x[:, 1], 5 * np.sin(x[:, 0]) + 10 * u[:, 0]]
    x[:, 0], after[:, 0] = x[:, 0] % (2 * np.pi), after[:, 0] % (2 * np.pi)
    archive, limits = (
        si.Archive(x, u, after, state_names=["th", "w"]),
        si.Constraints.box([-0.5, -2], [0.5, 2], -1, 1),
    )
    with pytest.raises(si.BadData, match=r"angles=\['th'\]"):
        si.certify(archive, limits)
    certificate = si.certify(archive, limits, angles=["th"])
    assert certificate.contains([[0.3, 0], [2 * np.pi - 0.3, 0], [3.0, 0]]).tolist() == [True, True, False]
    safety = si.SafetyFilter(certificate)
    safety.step([0.0, -1.0], [0.0])
    assert not safety.observe([2 * np.pi - 0.05, -1.0]).violated


def test_a_zone_in_an_angle_is_kept_across_the_seam():
    limits = tasks.PENDULUM.limits.without_box([0, 1], [2.9, 4.0], [3.6, np.inf])
    certificate = si.certify(planned.pendulum()[1], limits, angles=[0])
    assert certificate.contains([[3.0, 4.5], [-3.0, 4.5], [-3.0, -4.5]]).tolist() == [False, False, True]
    task = tasks.PENDULUM
    states = task.run(task.shield(certificate), lambda observation: 2 * np.sign(observation[2:]), 0)[0]
    turned = states[:, 0] % (2 * np.pi)
    assert 3 < states[(turned > 2.9) & (turned < 3.6), 1].max() <= 4


def test_a_sensor_error_widens_the_zones():
    certificate = si.certify(walker_log(), ROOM, sensor_error=0.05)
    assert certificate.contains([[0.22, 0.0], [0.17, 0.0]]).tolist() == [False, True]


def test_nothing_is_claimed_far_from_the_rows():
    log = walker_log(3000)
    certificate = si.certify(log[log.x[:, 0] < 0.1], ROOM)
    assert certificate.contains([[0.1, 0.6], [0.5, 0.6]]).tolist() == [True, False]
    assert certificate.evidence.room.share_of_limits < 0.75
    cautious = si.certify(log[log.x[:, 0] < 0.1], ROOM, prior=si.Prior(curvature=20))
    default = certificate.predictive.model.bound
    np.testing.assert_allclose(
        cautious.predictive.model.bound.curvature, 100 * (default.curvature + default.frontier)
    )


def test_a_control_affine_plant_needs_only_two_levels():
    log = walker_log()
    log = replace(log, u=np.sign(log.u), x_next=walk(log.x, np.sign(log.u)))
    with pytest.raises(si.NotEnoughData, match="only 2 values"):
        si.certify(log, ROOM)
    certificate = si.certify(log, ROOM, prior=si.Prior(control_affine=True))
    assert si.SafetyFilter(certificate).step([-0.5, 0.0], [0.1, 0.2]).tolist() == [0.1, 0.2]


def run_of(step, u):
    x = [np.zeros(2)]
    for k in range(len(u)):
        x.append(0.9 * x[-1] + step(k))
    return si.Archive(x[:-1], u, x[1:])


def test_without_memory_a_delay_and_a_smooth_log_are_refused():
    u = np.random.default_rng(0).uniform(-1, 1, (2000, 2))
    with pytest.raises(si.NotCertifiable, match=r"u0\[-1\]"):
        si.certify(run_of(lambda k: 0.1 * u[k] + 0.05 * u[k - 1], u), ROOM, memory=False)
    smooth = np.sin(np.outer(np.arange(2000), [0.11, 0.071])) * np.cos(
        np.outer(np.arange(2000), [0.013, 0.029])
    )
    with pytest.raises(si.NotCertifiable, match="instant_input"):
        si.certify(run_of(lambda k: 0.1 * smooth[k], smooth), ROOM, memory=False)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"predictive": False}, "keep-out zones.*predictive=False"),
        ({"method": "paper"}, "keep-out zones.*paper"),
        ({"rate_limit": 0.5}, "Too few rows follow one another"),
        ({"predictive": "yes"}, "None, True or False"),
        ({"angles": ["z"]}, "angles must list states"),
        ({"angles": [2]}, "angles must list states"),
        ({"x_eq": [0.5, 0.1]}, "in the keep-out zone"),
        ({"risk": 1e-6}, "too short"),
    ],
)
def test_refusals_name_their_cause(options, cause):
    with pytest.raises(si.BadData, match=cause):
        si.certify(walker_log(), ROOM, **options)


def test_no_convex_certificate_can_hold_a_zone():
    model = si.LureModel(np.eye(2), 0.1 * np.eye(2), np.zeros((2, 0)), None, lipschitz=[])
    with pytest.raises(si.BadData, match="keep-out zone"):
        si.design(model, ROOM)
    with pytest.raises(si.BadData, match="keep-out zone"):
        replace(model, region=ROOM)
    with pytest.raises(si.BadData, match="keep out"):
        replace(walker(), predictive=None)
    with pytest.raises(si.BadData, match="SafetyFilter"):
        walker().filter([0, 0], [0, 0])


@pytest.mark.parametrize("make", [walker, lambda: planned.pendulum()[0], lambda: planned.bent(23)])
def test_a_saved_certificate_is_the_same_one(make, tmp_path):
    certificate = make()
    certificate.save(tmp_path / "saved.json")
    loaded, x = si.Certificate.load(tmp_path / "saved.json"), np.random.default_rng(0).normal(size=(20, 2))
    assert (str(loaded), to_document(loaded)) == (str(certificate), to_document(certificate))
    np.testing.assert_array_equal(loaded.runtime.start(x), certificate.runtime.start(x))


@pytest.mark.parametrize(
    ("path", "change", "error"),
    [
        (("constraints", "zones", 0, "radius"), lambda radius: 1.5 * radius, si.NotCertifiable),
        (("predictive", "other_cores", 3, "K"), lambda K: (-np.array(K)).tolist(), si.NotCertifiable),
        (("predictive", "other_cores", 3, "P"), lambda P: (np.array(P) / 4).tolist(), si.NotCertifiable),
        (("predictive", "other_cores", 0, "model", "E"), lambda E: None, si.BadData),
        (("predictive", "model", "bound", "radii"), lambda radii: radii[1:], si.BadData),
        (("predictive", "model", "terms", 0, "channel"), lambda _: 7, si.BadData),
        (("predictive", "model", "angles"), lambda _: [5], si.BadData),
        (("predictive", "planner", "horizon"), lambda _: 10**9, si.BadData),
        (("predictive", "is_discrete"), lambda _: True, si.BadData),
        (("predictive",), lambda _: None, si.BadData),
    ],
)
def test_a_file_that_was_tampered_with_is_refused(path, change, error):
    document = part = to_document(walker())
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = change(part[path[-1]])
    with pytest.raises(error):
        from_document(document)


def test_the_picture_shows_the_hole_in_the_safe_set():
    figure = plot_certificate(walker(), walker_log())
    assert [axes.get_title() for axes in figure.axes] == ["Safe set", "Error of x", "Error of y"]
    (safe,) = plot_safe_set(walker(), ax=figure.add_subplot()).collections[0].get_paths()
    outline = safe.vertices[np.abs(safe.vertices).max(axis=1) < 0.9]
    np.testing.assert_allclose(np.hypot(outline[:, 0] - 0.5, outline[:, 1]), 0.25, atol=0.05)


def test_the_command_line_takes_zones_and_angles(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    walker_log().save("log.npz")
    zones = (
        "[[keep_out]]\ncenter = { x = 0.5, y = 0 }\nradius = 0.25\n[[keep_out]]\nbox = { y = [-inf, -0.8] }\n"
    )
    limits = "[limits]\nx = [-1, 1]\ny = [-1, 1]\n"
    (tmp_path / "c.toml").write_text(f"{limits}{zones}")
    assert main(["certify", "log.npz", "-c", "c.toml", "-o", "c.json"]) == 0
    assert main(["verify", "c.json", "log.npz"]) == 0
    assert "(x, y) within 0.25 of [0.5, 0]" in capsys.readouterr().out
    assert json.loads((tmp_path / "c.json").read_text())["constraints"]["zones"][1]["low"] == [None]
    for text, cause in [
        ("[[keep_out]]\nradius = 1\n", "a center and a radius"),
        ("[certify]\nangles = ['z']", "'z'"),
    ]:
        (tmp_path / "c.toml").write_text(limits + text)
        assert main(["inspect", "log.npz", "-c", "c.toml"]) == 2
        assert cause in capsys.readouterr().err


def test_a_kink_does_not_hide_slow_sensor_noise():
    def step(x, error, u):
        return 0.97 * x + 0.1 * u + 0.03 * (x < -0.6), 0.995 * error + 0.001 * rng.standard_normal(len(x))

    rng, rows = np.random.default_rng(0), []
    x, error = rng.uniform(-1, 1, 30), 0.01 * rng.standard_normal(30)
    for k in range(100):
        if k % 25 == 0:
            target = rng.uniform(-1.1, 1.1, 30)
        u, y = np.clip(rng.uniform(-0.8, 0.8, 30) + np.clip(target - x, -0.5, 0.5), -1, 1), x + error
        x, error = step(x, error, u)
        rows.append((y, u, x + error))
    archive = si.Archive(*np.transpose(rows, (1, 2, 0)).reshape(3, -1))
    safety = si.SafetyFilter(si.certify(archive, si.Constraints.box(-1, 1, -1, 1), predictive=True))

    x, error, peak = np.zeros(30), 0.01 * rng.standard_normal(30), 0.0
    for _ in range(60):
        x, error = step(x, error, safety.step((x + error)[:, None], np.ones((30, 1)))[:, 0])
        peak = max(peak, x.max())
    assert 0.8 < peak <= 1


def test_limits_on_an_angle_that_count_turns_are_refused():
    x, u = np.random.default_rng(0).uniform(-1, 1, (2, 500))
    with pytest.raises(si.BadData, match="count turns"):
        si.certify(si.Archive(7 * x, u, 7 * x + 0.1 * u), si.Constraints.box(-7, 7, -1, 1), angles=[0])


@pytest.mark.filterwarnings("ignore::safe_init.BreachWarning")
def test_outside_the_safe_set_the_action_still_keeps_the_limits_on_actions_alone():
    x, u = np.random.default_rng(0).uniform(-1, 1, (2, 2000, 2))
    diamond = si.Constraints(np.zeros((4, 2)), [[1, 1], [1, -1], [-1, 1], [-1, -1]], np.ones(4))
    limits = si.Constraints.box([-1, -1], [1, 1], [-1, -1], [1, 1]) & diamond
    safety = si.SafetyFilter(si.certify(si.Archive(x, u, 1.02 * x + 0.1 * u), limits, predictive=True))
    assert 0.9 < np.abs(safety.step([2.0, 2.0], [0.0, 0.0])).sum() <= 1
