"""A random plant certified twice, the second time with each state and input rescaled by up to 1e±4."""

import numpy as np

import safe_init as si
from tests.oracles.random_plants import draw


def change_in_safe_set(seed: int, kind: str) -> float | None:
    """The volume in just one of the two safe sets, as a share of the first. None if both are refused."""
    case, archive, prior = draw(seed, kind)
    rng, n, limits = np.random.default_rng(seed), archive.n_states, case.constraints
    x, u = np.split(10 ** rng.permutation(np.r_[-4, 4, rng.uniform(-4, 4, len(case.low) - 2)]), [n])
    rescaled_prior = prior
    if prior.A is not None:
        q = ([C / x for C in prior.Cq], [D / u for D in prior.Dq]) if prior.declares_q else ()
        rescaled_prior = si.Prior(
            prior.A * x[:, None] / x, prior.B * x[:, None] / u, prior.G * x[:, None], *q
        )
    states, inside = rng.uniform(case.low[:n], case.high[:n], (50_000, n)), []
    for rows, box, known, unit in (
        (archive, limits, prior, 1.0),
        (
            si.Archive(archive.x * x, archive.u * u, archive.x_next * x),
            si.Constraints(limits.C / x, limits.D / u, limits.b),
            rescaled_prior,
            x,
        ),
    ):
        try:
            inside.append(si.certify(rows, box, prior=known).contains(states * unit))
        except si.NotCertifiable:
            inside.append(np.zeros(len(states), dtype=bool))
    return float((inside[0] != inside[1]).sum() / max(inside[0].sum(), 1)) if np.any(inside) else None
