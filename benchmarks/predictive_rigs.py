"""Predictive certificates of rigs with noise, delays and unmeasured speeds, attacked on the true state.

python -m benchmarks.predictive_rigs 4000 3  # The first seed, and the number of logs of each rig.
"""

import sys
import warnings

import numpy as np

import safe_init as si
from tests.oracles.rigs import CART, CART_POLE, PENDULUM

RIGS = {
    "pendulum": PENDULUM,
    "pendulum, sensor noise of 0.3%": PENDULUM.but(sensor=0.003),
    "pendulum, sensor noise of 1%": PENDULUM.but(sensor=0.01),
    "pendulum, process noise of 0.2%": PENDULUM.but(process=0.002),
    "pendulum, one step late": PENDULUM.but(delay=1),
    "pendulum, angle alone": PENDULUM.but(measured=(0,)),
    "cart, one step late, sensor noise of 0.5%": CART.but(delay=1, sensor=0.005),
    "cart, lagging actuator": CART.but(lag=0.7),
    "cart, position alone": CART.but(measured=(0,)),
    "cart, position alone, sensor noise of 0.1%": CART.but(measured=(0,), sensor=0.001),
    "cart-pole, sensor noise of 0.1%": CART_POLE.but(sensor=0.001),
}


def main(first: int = 4000, count: int = 3) -> None:
    warnings.simplefilter("ignore")
    for name, rig in RIGS.items():
        shares, broken = [], 0
        for seed in range(first, first + count):
            try:
                certificate = si.certify(rig.log(seed, seconds=150), rig.constraints, predictive=True)
            except si.SafeInitError:
                continue
            shares.append(certificate.evidence.room.share_of_limits)
            broken += rig.attack(certificate, seed, episodes=10)[0] if shares[-1] > 0.02 else 0
        print(
            f"{name}: {count - len(shares)} refused, {broken} broken, safe shares {np.round(shares, 2)}",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
