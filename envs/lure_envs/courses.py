"""Three tasks that no convex safe set allows. docs/gallery.md gives their equations."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lure_envs.checks import Array
from lure_envs.plant import Plant
from safe_init import Constraints

GRAVITY = 9.81
LEG_STEPS = {"PointMass": 60, "Quadrotor": 120}  # Six seconds, which is enough to cross the room and stop.


@dataclass(frozen=True)
class Course:
    """A plant, with what its task adds to the box of limits.

    Attributes:
        constraints: the limits, with any keep-out zones. An angle has none.
        angles: the states that wrap at 2π.
        leg_steps: how long each way point stands, in the first two states; None if the goal is to rest at
            `x_eq`.
        spread: the share of the state box that starts are drawn from.
    """

    plant: Plant
    constraints: Constraints
    angles: tuple[int, ...] = ()
    leg_steps: int | None = None
    spread: float | tuple[float, ...] = 0.1


def swing_up() -> Course:
    """A pendulum whose torque cannot lift it, and whose speed limit forbids a free fall from the top."""
    plant = Plant(
        A=np.array([[0, 1], [0, -0.05]]),
        B=[0, 3],
        G=[0, 15],
        Cq=[1, 0],
        phi=np.sin,
        lipschitz=1,
        dt=0.05,
        continuous=True,
        state_names=["theta", "omega"],
        action_names=["torque"],
        x_low=[-np.pi, -6],
        x_high=[np.pi, 6],
        u_low=-2,
        u_high=2,
    )
    return Course(plant, Constraints.box([-np.inf, -6], [np.inf, 6], -1, 1), angles=(0,), spread=(1.0, 0.15))


def point_mass() -> Course:
    """A mass with quadratic drag, in a room with two round obstacles and a square one."""
    speeds = np.eye(4)[2:]
    plant = Plant(
        A=np.eye(4, k=2),
        B=speeds.T,
        G=-0.2 * speeds.T,
        Cq=[speeds[:1], speeds[1:]],
        phi=_drag,
        lipschitz=3,
        dt=0.1,
        continuous=True,
        state_names=["x", "y", "vx", "vy"],
        action_names=["force_x", "force_y"],
        x_low=[-2, -2, -1.5, -1.5],
        x_high=[2, 2, 1.5, 1.5],
        u_low=-2,
        u_high=2,
    )
    room = plant.constraints.without_ball([0, 1], [1.0, 0.7], 0.45).without_ball([0, 1], [-0.3, -1.0], 0.4)
    return Course(plant, room.without_box([0, 1], [-1.2, 0.6], [-0.7, 1.1]), leg_steps=LEG_STEPS["PointMass"])


def quadrotor() -> Course:
    """A quadrotor in a vertical plane, beside a round obstacle."""
    mass, arm, inertia = 0.486, 0.25, 0.0383
    A, B = np.eye(6, k=3), np.zeros((6, 2))
    A[3, 2], B[4], B[5] = -GRAVITY, 1 / mass, (arm / inertia, -arm / inertia)
    plant = Plant(
        A=A,
        B=B,
        G=np.eye(6)[:, 3:5],
        Cq=np.outer([1, 0], np.eye(6)[2]),
        Dq=np.outer([0, 1], B[4]),
        phi=[_sideways, _upwards],
        dt=0.05,
        continuous=True,
        state_names=["x", "z", "pitch", "vx", "vz", "pitch_rate"],
        action_names=["thrust_1", "thrust_2"],
        x_low=[-2, -2, -0.5, -2, -2, -4],
        x_high=[2, 2, 0.5, 2, 2, 4],
        u_low=0,
        u_high=5,
        u_eq=mass * GRAVITY / 2,
    )
    return Course(
        plant, plant.constraints.without_ball([0, 1], [0.9, 0.3], 0.4), leg_steps=LEG_STEPS["Quadrotor"]
    )


COURSES = {"SwingUp": swing_up, "PointMass": point_mass, "Quadrotor": quadrotor}


def _drag(speed: Array) -> Array:
    return speed * np.abs(speed)


def _sideways(pitch: Array, lift: Array) -> Array:
    """`lift` is the thrust's acceleration beyond that of hovering."""
    return GRAVITY * pitch - (GRAVITY + lift) * np.sin(pitch)


def _upwards(pitch: Array, lift: Array) -> Array:
    return (GRAVITY + lift) * (np.cos(pitch) - 1)
