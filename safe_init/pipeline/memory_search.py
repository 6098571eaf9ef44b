"""The search for a certificate with memory: the fewest lags that do, and an observer where it gives room."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

from safe_init.certificate import Certificate
from safe_init.errors import BadData, NotCertifiable
from safe_init.learning.identification import Identification, Series
from safe_init.pipeline.direct import DirectDesign
from safe_init.pipeline.draft import Draft
from safe_init.pipeline.observed import ObservedDesign
from safe_init.pipeline.region_search import least_risk
from safe_init.pipeline.request import Request

# Each set of lags that is tried costs a fit of all the rows.
_MOST_FITS = 5


class MemorySearch:
    """`plain` is the design without lags, unless the rows did not pass its audit.

    Raises:
        NotEnoughData: too few rows follow one another.
    """

    def __init__(self, request: Request, plain: DirectDesign | None) -> None:
        self._request, self._plain = request, plain
        self._limits = plain.limits if plain else request.limits
        series = Series(request.archive, request.links, request.archive.within(self._limits))
        self._found = Identification(series, request.tick)
        self._failure: BadData | NotCertifiable | None = None

    @property
    def has_lags(self) -> bool:
        return bool(self._found.fit.lags.depth)

    @cached_property
    def certificates(self) -> list[Certificate]:
        """With the lags as they are read; and with an observer, if noise binds or all room is wanted."""
        direct, found = self._direct, []
        if direct is not None and direct is not self._plain and not direct.is_swamped:
            found += self._finished(direct.draft())
        rooms = [one.evidence.room for one in found if one.evidence and one.evidence.room]
        if (self._request.memory or all(room.bound_by == "noise" for room in rooms)) and self._observed:
            with suppress(BadData, NotCertifiable):
                for draft in self._observed.drafts(self._request.risk):
                    found += self._finished(draft)
        return found

    def refusal(self) -> BadData | NotCertifiable:
        refusal = self._direct.refusal() if self._direct and not self._failure else self._failure
        assert refusal is not None
        parts = [str(refusal)]
        if self.has_lags:
            lags = (self._direct or self._found.fit).lags.describe(self._request.archive)
            parts.insert(0, f"The step depends on {lags}, so those were taken as memory.")
        if (observed := self._observed) is not None and "the noise is too large" in parts[-1]:
            parts.append("An observer that averages the noise does not find a safe set either.")
            if "could be met" not in parts[-2]:
                risk = least_risk(observed.works_at, self._request.risk)
                if risk is not None:
                    parts[-2] = parts[-2].partition(" No risk up to")[0]
                    parts.append(f"With one, risk={risk:g} could be met.")
        return type(refusal)(" ".join(parts))

    def _finished(self, draft: Draft | None) -> list[Certificate]:
        try:
            return [] if draft is None else [draft.finish(self._request)]
        except NotCertifiable as refusal:
            self._failure = refusal
            return []

    @cached_property
    def _direct(self) -> DirectDesign | None:
        """The design with the first lags on the way that leave no error for actions to drive.

        The search's own model of the nonlinearity is coarse, so its last lags may only make up for that.
        """
        if not self.has_lags:
            return self._plain
        last, design = self._found.fit.lags, None
        earlier = [lags for lags in self._found.path if set(lags.entries) < set(last.entries)]
        long = self._found.fit.long_response()
        for lags in [long] if long else [*earlier[: _MOST_FITS - 1], last]:
            try:
                design, self._failure = DirectDesign(self._request, lags), None
            except (BadData, NotCertifiable) as refusal:
                design, self._failure = None, refusal
            if design is not None and design.is_swamped:
                continue  # Through that much noise, only the search itself can judge the lags.
            if design is not None and not design.lacks_lags:
                break
        return design

    @cached_property
    def _observed(self) -> ObservedDesign | None:
        if self._direct is None or not self._direct.is_noisy:
            return None
        try:
            return ObservedDesign(self._request, self._found.fit, self._limits)
        except (BadData, NotCertifiable):
            return None
