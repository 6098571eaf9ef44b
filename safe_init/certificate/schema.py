"""The certificate's file format. docs/formats.md describes it for users.

The schema is written out here, apart from the library's classes, so that renaming a field of theirs cannot
change a file. To change the format, raise `VERSION`, and keep reading every earlier one. Keys that
have a default came with version 2 or 3.
"""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

FORMAT = "safe-init-rl certificate"
VERSION = 3

Vector = Annotated[list[float], Field(fail_fast=True)]
Matrix = Annotated[list[Vector], Field(fail_fast=True)]
# One number stands for all. Writing always gives the list.
Bounds = Annotated[Vector | float, Field(union_mode="left_to_right")]


class Record(BaseModel):
    # Shapes and finite values are checked by the classes that are built from a record.
    model_config = ConfigDict(frozen=True, from_attributes=True)


class ZoneRecord(Record):
    states: list[int]
    # Null where the zone has no end.
    low: list[float | None]
    high: list[float | None]
    radius: float


class ConstraintsRecord(Record):
    C: Matrix
    D: Matrix
    b: Vector
    zones: list[ZoneRecord] = Field(default_factory=list)


class ModelRecord(Record):
    A: Matrix
    B: Matrix
    G: Matrix
    Cq: list[Matrix]
    Dq: list[Matrix]
    lipschitz: Bounds
    disturbance: Bounds
    continuous: bool
    x_eq: Vector
    u_eq: Vector
    region: ConstraintsRecord | None
    E: Matrix | None = None


class PolytopeRecord(Record):
    H: Matrix
    vertices: Matrix | None
    actions: Matrix | None


class NoiseRecord(Record):
    remainder: Vector
    process: Vector
    white: Vector
    slow: Vector
    pole: Vector
    quantile: float


class ObserverRecord(Record):
    gain: Matrix
    noise: NoiseRecord
    view: Matrix
    innovation_bound: Vector
    state_error: Vector
    region_error: Vector


class HoldRecord(Record):
    errors: Matrix
    gains: list[Matrix]
    innovation_bounds: Matrix
    reach: Matrix
    axes: Matrix
    spread: Vector


class MemoryRecord(Record):
    state_lags: list[int]
    input_lags: list[int]
    # Null where an input may change freely.
    max_change: list[float | None]
    observer: ObserverRecord | None
    hold: HoldRecord | None
    is_differenced: bool = False


class KernelSumRecord(Record):
    channel: int
    affine: Vector
    directions: Matrix
    points: Matrix
    weights: Vector


class HingeRecord(Record):
    channel: int
    normal: Vector
    offset: float
    weight: float


class ErrorBoundRecord(Record):
    metric: Matrix
    centres: Matrix
    radii: Vector
    low: Matrix
    high: Matrix
    floor: Matrix
    slope: Matrix
    curvature: Vector
    reach: float
    faces: Matrix = Field(default_factory=list)
    ends: Matrix = Field(default_factory=list)
    outer: Matrix = Field(default_factory=list)
    far: float = 0.0
    frontier: Bounds = 0.0


class NonlinearModelRecord(Record):
    centre: Vector
    scale: Vector
    angles: list[int]
    basis: Matrix
    terms: list[KernelSumRecord]
    bound: ErrorBoundRecord
    hinges: list[HingeRecord] = Field(default_factory=list)


class RestCoreRecord(Record):
    model: ModelRecord
    K: Matrix
    P: Matrix
    alpha: float
    disturbance_multipliers: Vector


class PlannerRecord(Record):
    horizon: int
    action_cost: float
    margin: float
    depth: float


class CautionRecord(Record):
    spare: Vector
    tried_low: Vector
    tried_high: Vector
    reserve: float


class SaturatedObserverRecord(Record):
    gain: Vector
    radius: Vector


class PredictiveRecord(Record):
    model: NonlinearModelRecord
    other_cores: list[RestCoreRecord]
    action_low: Vector
    action_high: Vector
    is_discrete: bool
    planner: PlannerRecord
    caution: CautionRecord | None = None
    observer: SaturatedObserverRecord | None = None
    start_errors: Matrix = Field(default_factory=list)


class DensityRecord(Record):
    grid: Vector
    density: Vector
    level: float


class ChannelRecord(Record):
    lipschitz: float
    density: DensityRecord


class RoomRecord(Record):
    share_of_limits: float
    share_of_starts: float | None
    bound_by: str
    advice: str


class PremisesRecord(Record):
    sensor_error: Vector
    rate_limit: list[float | None]
    control_affine: bool
    instant_input: bool
    starts_at_rest: bool
    curvature: float | None
    memory: bool | None
    risk: float | None
    x_eq: Vector | None
    u_eq: Vector | None
    may_move: bool


class EvidenceRecord(Record):
    method: str
    outside_limits: int
    outside_region: int
    checked: int
    unexplained: int
    skipped: int
    risk: float | None
    drift: Vector
    channels: list[ChannelRecord]
    notes: list[str] = Field(default_factory=list)
    resolution: float | None = None
    room: RoomRecord | None = None
    premises: PremisesRecord | None = None


class CertificateRecord(Record):
    model: ModelRecord
    constraints: ConstraintsRecord
    sensor_error: Bounds
    K: Matrix
    P: Matrix
    alpha: float
    channel_multipliers: Vector
    disturbance_multipliers: Vector
    polytope: PolytopeRecord | None
    memory: MemoryRecord | None = None
    predictive: PredictiveRecord | None = None
    evidence: EvidenceRecord | None
    state_names: list[str]
    action_names: list[str]
    dt: float | None
    # JSON has no infinity, so an open end is null.
    action_bounds: tuple[list[float | None], list[float | None]] | None
