"""Violations in ten million filtered steps, on true plants and against the worst that their models allow.

python -m benchmarks.filter_safety
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

import lure_envs
import safe_init as si
from tests.oracles.known_plants import Step, cubic, pendulum
from tests.oracles.worst_case import AGENTS, Tally, random_certificate, roll_out, worst_step

STEPS = 400


def cases() -> Iterator[tuple[str, si.Certificate, Step | None]]:
    """A name, a certificate, and the true plant where there is one."""
    for name, case in (("Cubic", cubic()), ("Pendulum-v1", pendulum())):
        yield f"{name}, learned", case.certify(case.collected(0)), case.step
    for name, declare in lure_envs.PLANTS.items():
        plant = declare()
        yield name, si.design(plant.model(), plant.constraints), plant.step
    for n, m in ((3, 1), (3, 2), (4, 4), (8, 3)):
        yield f"random, n = {n}, m = {m}", random_certificate(1, n, m), None


def row(name: str, tally: Tally) -> str:
    return f"{name:44}" + "".join(f"{count:14,}" for count in tally)


def against_every_agent(certificate: si.Certificate, step: Step, copies: int) -> Tally:
    return Tally(*np.sum([roll_out(certificate, step, agent, copies, STEPS) for agent in AGENTS], axis=0))


def main() -> None:
    print(f"{'':44}" + "".join(f"{field:>14}" for field in Tally._fields))
    tallies = []
    for name, certificate, true_step in cases():
        copies = 400 if certificate.model.n_inputs == 1 else 30
        for label, step in (("true plant", true_step), ("worst φ and w", partial(worst_step, certificate))):
            if step is not None:
                tallies.append(against_every_agent(certificate, step, copies))
                print(row(f"{name}: {label}", tallies[-1]), flush=True)
    print(row("all", Tally(*np.sum(tallies, axis=0))))

    print("\nThe same filter, designed with L = 0:")
    for name in ("Sine", "Chua", "Cubic"):
        plant = lure_envs.PLANTS[name]()
        linear = si.LureModel(plant.A, plant.B, plant.G, plant.Cq, plant.Dq, lipschitz=0)
        tally = against_every_agent(si.design(linear, plant.constraints), plant.step, 10)
        print(row(f"{name}: true plant", tally))


if __name__ == "__main__":
    main()
