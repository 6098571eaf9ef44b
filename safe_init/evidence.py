"""What the data showed: the statistical half of a certificate."""

from dataclasses import dataclass

RISK_CONFIDENCE = 0.99


@dataclass(frozen=True)
class SlopeDensity:
    """The kernel density of a function's steepest slopes, and the level at which its support was cut."""

    grid: tuple[float, ...]
    density: tuple[float, ...]
    level: float


@dataclass(frozen=True)
class ChannelEvidence:
    """The learned Lipschitz constant of one channel, under the model's own Cq and Dq."""

    lipschitz: float
    density: SlopeDensity


@dataclass(frozen=True)
class Room:
    """How useful the safe set is.

    Attributes:
        share_of_limits: its share of the volume within the state limits, or within the rows where one is
            open.
        share_of_starts: its share of the log's episode starts within the limits; None if there are no
            episodes.
        bound_by: what keeps it from being larger: "limits", "data", "changes", "nonlinearity", "noise", or
            "variation" between episodes, with time or with earlier actions.
        advice: that in words, with what would enlarge it.
    """

    share_of_limits: float
    share_of_starts: float | None
    bound_by: str
    advice: str


@dataclass(frozen=True)
class Premises:
    """The arguments of `certify` that are kept when a shield certifies again. None is no rate limit.

    `may_move` says that neither x_eq nor u_eq was given.
    """

    sensor_error: tuple[float, ...]
    rate_limit: tuple[float | None, ...]
    control_affine: bool
    instant_input: bool
    starts_at_rest: bool
    curvature: float | None
    memory: bool | None
    risk: float | None
    x_eq: tuple[float, ...] | None
    u_eq: tuple[float, ...] | None
    may_move: bool


@dataclass(frozen=True)
class Evidence:
    """How a model was learned. Each row of the archive is outside the limits, outside the region, or checked.

    Attributes:
        method: "auto" or "paper".
        outside_limits: rows left out because (x, u) breaks the constraints.
        outside_region: further rows left out because they lie beyond the certified region.
        checked: rows compared with the final model.
        unexplained: those of the checked rows that do not fit it.
        skipped: rows of the log that never became transitions.
        risk: the chance per step of not fitting the model that these rows show, at `RISK_CONFIDENCE`.
        drift: how far the plant moves in one step from the operating point; w̄ includes it.
        channels: the Lipschitz constant of each nonlinear channel.
        notes: what else the user should know, as sentences.
        resolution: the largest share of the covered region that a gap in the rows may hold unseen.
        room: how useful the safe set is.
        premises: what the user stated; None in a certificate of format 1.
    """

    method: str
    outside_limits: int
    outside_region: int
    checked: int
    unexplained: int
    skipped: int
    risk: float | None
    drift: tuple[float, ...]
    channels: tuple[ChannelEvidence, ...]
    notes: tuple[str, ...] = ()
    resolution: float | None = None
    room: Room | None = None
    premises: Premises | None = None

    @property
    def rows(self) -> int:
        return self.outside_limits + self.outside_region + self.checked
