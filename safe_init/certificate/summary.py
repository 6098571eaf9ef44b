"""A certificate in words, with what is checked kept apart from what is statistical."""

from collections.abc import Sequence

import numpy as np

from safe_init._util.arrays import Array, show
from safe_init.evidence import RISK_CONFIDENCE, Evidence
from safe_init.models.core import Core
from safe_init.sets.ellipsoid import half_widths


def summarize(core: Core, names: Sequence[str], sensor_error: Array, evidence: Evidence | None) -> str:
    """`names` are those of the states and then the inputs."""
    n = core.model.n_states
    sections = {
        f"Certificate for state ({', '.join(names[:n])}) and action ({', '.join(names[n:])})": _policy(core),
        "Checked, for every plant that fits the model": _checked(core, names[:n], sensor_error),
        "Model": _model(core, np.array(names), evidence),
        "Statistical: whether the plant fits the model": _statistical(evidence),
    }
    return "\n".join(
        "\n".join([title, *(f"  {label:<13}{text}" for label, text in rows)])
        for title, rows in sections.items()
    )


def _policy(core: Core) -> list[tuple[str, str]]:
    return [
        ("policy", "u = u_eq + K (x - x_eq)"),
        *(("K" if i == 0 else "", show(row)) for i, row in enumerate(core.K)),
        ("x_eq", show(core.x_eq)),
        ("u_eq", show(core.u_eq)),
    ]


def _checked(core: Core, state_names: Sequence[str], sensor_error: Array) -> list[tuple[str, str]]:
    reach = half_widths(core.P)
    extents = ", ".join(f"{name} +-{r:.3g}" for name, r in zip(state_names, reach, strict=True))
    pace = "at 2 alpha per second" if core.model.continuous else "by alpha^2 a step"
    rows = [
        ("ellipsoid", f"the policy keeps the constraints from x'Px <= 1, which reaches {extents}"),
        ("alpha", f"{core.alpha:.6g}: x'Px falls {pace} towards a floor of {core.floor:.3g}"),
    ]
    if not core.model.continuous:
        polytope = core.polytope
        more = "alone" if polytope is None else f"and a polytope of {len(polytope.H):,} faces"
        rows.insert(1, ("safe set", f"the filter keeps the constraints from the ellipsoid {more}"))
    if sensor_error.any():
        rows.append(("sensor error", f"the true state is kept, if within {show(sensor_error)}"))
    return rows


def _model(core: Core, names: np.ndarray, evidence: Evidence | None) -> list[tuple[str, str]]:
    model = core.model
    rows = []
    for i, (C, D) in enumerate(zip(model.Cq, model.Dq, strict=True)):
        targets = ", ".join(names[: model.n_states][model.G[:, i] != 0])
        inputs = ", ".join(names[np.hstack([C, D]).any(axis=0)])
        text = f"|phi| <= {model.lipschitz[i]:.3g} |q|, with q from {inputs}; acts on {targets}"
        if evidence and i < len(evidence.channels):
            text += f"; Lipschitz constant {evidence.channels[i].lipschitz:.3g}"
        rows.append((f"channel {i}", text))
    rows.append(("disturbance", f"|w| <= {show(model.disturbance)}"))
    if model.region is not None:
        low, high = model.region.bounds()
        spans = ", ".join(f"{name} {a:.3g} to {b:.3g}" for name, a, b in zip(names, low, high, strict=True))
        rows.append(("region", f"{len(model.region.b)} faces, within {spans}"))
    return rows


def _statistical(evidence: Evidence | None) -> list[tuple[str, str]]:
    if evidence is None:
        return [("risk", "not known: the model was given, and no data was compared with it")]
    rows = [
        (
            "rows",
            f"{evidence.checked:,} of {evidence.rows:,} checked, and {evidence.unexplained:,} do not "
            f"fit; left out: {evidence.outside_limits:,} outside the limits, "
            f"{evidence.outside_region:,} outside the region",
        )
    ]
    if evidence.skipped:
        rows.append(("skipped", f"{evidence.skipped:,} more rows of the log gave no transition"))
    if evidence.risk is None:
        rows.append(("risk", "not known"))
    else:
        scope = f"for steps like the logged ones ({RISK_CONFIDENCE:.0%} confidence)"
        rows.append(("risk", f"at most {evidence.risk:.3g} a step of leaving the model, {scope}"))
    if any(evidence.drift):
        rows.append(("drift", f"{show(evidence.drift)} a step at the operating point, included in w"))
    return rows + [("note", note) for note in evidence.notes]
