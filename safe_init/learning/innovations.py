"""Holding an observer's bounds against the log, since real noise has heavier tails than its model."""

from dataclasses import replace

import numpy as np

from safe_init._util.arrays import Array
from safe_init.data.archive import Archive
from safe_init.data.audit import rows_needed
from safe_init.data.trajectories import Trajectories
from safe_init.errors import NotEnoughData
from safe_init.learning.order_statistics import FEWEST_INDEPENDENT, TAIL_CHANCE, OrderStatistics
from safe_init.learning.time_series import autocorrelation_time, extrapolated_maximum
from safe_init.models.lure import LureModel
from safe_init.models.memory import Memory
from safe_init.models.observer import Observer
from safe_init.models.replay import are_covered, replay


def calibrated(
    model: LureModel, memory: Memory, archive: Archive, links: Trajectories, risk: float | None
) -> tuple[Observer, Array, float]:
    """The memory's observer, with bounds that the log's own innovations keep too.

    Returns:
        The observer, the rows (z, u) for which the model is claimed, and the risk that they show.

    Raises:
        NotEnoughData: those rows are too few, or too alike, to show the risk.
    """
    observer, region = memory.observer, model.region
    assert observer is not None and region is not None  # noqa: PT018
    z = replay(model, memory, archive, links)
    rows = links.order[are_covered(model, memory, region, z, archive.u, links)[links.order]]
    if len(rows) < rows_needed(z.shape[1]):
        raise NotEnoughData(f"Too few rows: the estimate stays in the covered region for only {len(rows)}.")
    z, u = z[rows], archive.u[rows]
    viewed = (archive.x_next[rows] - model.predict(z, u)[:, : memory.n_states]) @ observer.view.T
    sizes = np.abs(viewed)
    are_large = sizes > np.quantile(sizes, 0.97, axis=0)
    independent = len(rows) / max(map(autocorrelation_time, are_large.T))
    if min(independent, len(rows) / max(map(autocorrelation_time, viewed.T))) < FEWEST_INDEPENDENT:
        raise NotEnoughData("The observer's errors drift too slowly to be bounded from this log.")
    order = OrderStatistics(len(rows), independent, memory.n_states)
    if risk is None:
        bound = np.maximum(extrapolated_maximum(sizes, independent, TAIL_CHANCE), observer.innovation_bound)
    else:
        bound = order.bound(sizes, observer.innovation_bound, risk)
    growth = (bound / observer.innovation_bound).max()
    observer = replace(observer, innovation_bound=bound, state_error=growth * observer.state_error)
    return observer, np.c_[z, u], order.shown_risk(int((sizes > bound).any(axis=1).sum()))
