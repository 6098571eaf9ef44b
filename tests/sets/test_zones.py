import numpy as np
import pytest

import safe_init as si
from safe_init.sets.angles import Angles

BOX = si.Constraints.box([-2, -2], [2, 2], -1, 1)


def test_zones_survive_every_operation_on_constraints():
    room = BOX.without_ball([1, 0], [1, 0], 0.5).without_box([0], 1.5, np.inf)
    x = np.random.default_rng(0).uniform(-2, 2, (500, 2))
    expected = (np.hypot(x[:, 0], x[:, 1] - 1) >= 0.5) & (x[:, 0] <= 1.5)
    for limits in (room, BOX & room, room & BOX, room.tightened(np.zeros(2))):
        np.testing.assert_array_equal(limits.contains(x), expected)
        np.testing.assert_array_equal(limits.contains(x, [0.0]), expected)
        np.testing.assert_array_equal(si.Archive(x, np.zeros(500), x).within(limits), expected)


def test_a_tightened_zone_holds_every_reading_of_a_state_in_the_zone():
    room, rng = BOX.without_ball([0, 1], [0, 0], 1), np.random.default_rng(0)
    x, error = rng.uniform(-1, 1, (2000, 2)), np.array([0.1, 0.3])
    readings = x[~room.contains(x)] + error * rng.choice([-1, 1], 2)
    assert not room.tightened(error).contains(readings).any()


@pytest.mark.parametrize(
    "make",
    [
        lambda: BOX.without_ball([0, 2], [0, 0], 1),
        lambda: BOX.without_ball([0, 0], [0, 0], 1),
        lambda: BOX.without_ball([], [], 1),
        lambda: BOX.without_ball(["x"], [0], 1),
        lambda: BOX.without_ball([0, 1], [0, 0, 0], 1),
        lambda: BOX.without_ball([0, 1], [0, 0], 0),
        lambda: BOX.without_ball([0, 1], [0, np.nan], 1),
        lambda: BOX.without_box([0, 1], [0, 1], [1, 1]),
        lambda: Angles([0], si.Constraints.box([-np.inf, -1], [1, 1], -1, 1), "ab"),
        lambda: Angles([0], si.Constraints([[1, 1]], [[0]], [1]), "ab"),
        lambda: Angles([0], BOX.without_box([0], 1, np.inf), "ab"),
    ],
)
def test_what_has_no_meaning_is_refused(make):
    with pytest.raises(si.BadData):
        make()


def test_an_angle_is_read_in_the_turn_about_its_limits():
    angles = Angles([0], si.Constraints.box([2, -1], [4, 1], -1, 1), "ab")
    np.testing.assert_allclose(angles.wrap(np.array([-3.0, 7.0])), [2 * np.pi - 3, 7.0])
    assert len(Angles([0], si.Constraints.box([-np.pi, -1], [np.pi, 1], -1, 1), "ab").constraints.b) == 4
