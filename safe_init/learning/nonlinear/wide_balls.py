"""Balls that sum up many others, since a tube must lie within reach of a single one.

Noise and an unmeasured speed make tubes wide. A wide ball stops short of every probe at which the narrow
balls claim nothing, and its bound is no less than theirs at any other.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from safe_init._util.arrays import Array
from safe_init.learning.regression.kernel import farthest_point_sample
from safe_init.models.evaluation import CompiledModel
from safe_init.models.nonlinear import NonlinearModel, features, points_of

# More probes find smaller holes among the rows, and more balls fit their shape better. Both take time.
_PROBES, _CANDIDATES, _BALLS = 8000, 200, 24
# In half-ranges of the rows: how far probes stray from the rows, and the least and the most radius.
_STRAY, _NARROWEST, _WIDEST = 1.2, 0.2, 1.5


def with_wide_balls(
    model: NonlinearModel, points: Array, possible: Callable[[Array], Array]
) -> NonlinearModel:
    """The model with wide balls among these `points`. `possible` moves features to where a plan could be."""
    bound, rng = model.bound, np.random.default_rng(0)
    psi = features(points, model.centre, model.angles)
    rays = rng.standard_normal((_PROBES, psi.shape[1]))
    rays *= _STRAY * rng.random((_PROBES, 1)) / np.linalg.norm(rays, axis=1, keepdims=True)
    inverse = np.linalg.pinv(bound.metric)
    probes = possible(
        bound.centres[rng.integers(len(bound.centres), size=_PROBES)] @ inverse.T + rays @ inverse.T
    )
    probes = np.vstack([probes, psi])
    errors = CompiledModel(model).bounds(points_of(probes, model.centre, model.angles), tightest=False)
    is_known = np.isfinite(errors[:, 0])

    centres = bound.centres[rng.permutation(len(bound.centres))[:_CANDIDATES]]
    distances = cdist(centres, probes @ bound.metric.T)
    radii = distances[:, ~is_known].min(axis=1, initial=_WIDEST + bound.reach) - bound.reach
    chosen = np.flatnonzero(radii > max(_NARROWEST, np.median(radii) - 1e-9))
    if not len(chosen):
        return model
    chosen = chosen[np.argsort(-radii[chosen], kind="stable")]
    chosen = chosen[farthest_point_sample(centres[chosen], _BALLS)]
    centres, radii, errors = centres[chosen], radii[chosen, None], errors[is_known]
    t = (distances[chosen][:, is_known] - radii)[..., None]
    floor = (errors * (t <= bound.reach / 10)).max(axis=1)
    slope = ((errors - floor[:, None]) / np.maximum(t, bound.reach / 10) * (t <= bound.reach)).max(axis=1)
    more = {"centres": centres, "radii": radii[:, 0], "floor": floor, "slope": slope.clip(0)}
    more |= {"low": centres - radii, "high": centres + radii}
    joined = {name: np.concatenate([getattr(bound, name), part]) for name, part in more.items()}
    return replace(model, bound=replace(bound, **joined, wide=len(chosen)))  # type: ignore[arg-type]
