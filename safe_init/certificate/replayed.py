"""A log as a certificate with memory would have met it, run by run."""

from functools import cached_property

from safe_init._util.arrays import Mask
from safe_init.data.archive import Archive
from safe_init.data.trajectories import Trajectories
from safe_init.errors import BadData
from safe_init.filters.memory import MemoryFilter
from safe_init.models.replay import are_covered, replay


class ReplayedLog:
    """Each run of the archive's consecutive rows, taken as an episode of this filter.

    Raises:
        BadData: too many rows belong to no run.
    """

    def __init__(self, runtime: MemoryFilter, archive: Archive) -> None:
        self._runtime, self._archive, self._links = runtime, archive, Trajectories.of(archive)
        alone = int(((self._links.previous < 0) & (self._links.following < 0)).sum())
        if alone > max(len(archive) / 4, 1):
            raise BadData(
                f"This certificate predicts a step from earlier ones, but {alone:,} of the {len(archive):,} "
                "rows have no neighbour in time. Keep runs of consecutive rows whole, as archive[a:b] does."
            )
        self._z = replay(runtime.convex.core.model, runtime.memory, archive, self._links)

    @cached_property
    def fits(self) -> Mask:
        """For each row, whether its step fits the model."""
        return self._runtime.fits(self._z, self._archive.u, self._archive.x_next, self._links.time)

    @cached_property
    def covered(self) -> Mask:
        """For each row, whether the model is claimed for it."""
        core = self._runtime.convex.core
        return are_covered(core.model, self._runtime.memory, core.limits, self._z, self._archive, self._links)
