"""A certificate in words, with what is checked kept apart from what is statistical."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from safe_init._arrays import show
from safe_init.evidence import RISK_CONFIDENCE, Evidence

if TYPE_CHECKING:
    from safe_init.certificate import Certificate


def summarise(certificate: Certificate) -> str:
    sections = {
        f"Certificate for state ({', '.join(certificate.state_names)}) "
        f"and action ({', '.join(certificate.action_names)})": _policy(certificate),
        "Checked, for every plant that fits the model": _checked(certificate),
        "Model": _model(certificate),
        "Statistical: whether the plant fits the model": _statistical(certificate.evidence),
    }
    return "\n".join(
        "\n".join([title, *(f"  {label:<13}{text}" for label, text in rows)])
        for title, rows in sections.items()
    )


def _policy(certificate: Certificate) -> list[tuple[str, str]]:
    return [
        ("policy", "u = u_eq + K (x - x_eq)"),
        *(("K" if i == 0 else "", show(row)) for i, row in enumerate(certificate.K)),
        ("x_eq", show(certificate.x_eq)),
        ("u_eq", show(certificate.u_eq)),
    ]


def _checked(certificate: Certificate) -> list[tuple[str, str]]:
    reach = np.sqrt(np.diag(np.linalg.inv(certificate.P)))
    extents = ", ".join(f"{name} +-{r:.3g}" for name, r in zip(certificate.state_names, reach, strict=True))
    pace = "at 2 alpha per second" if certificate.model.continuous else "by alpha^2 a step"
    rows = [
        ("ellipsoid", f"the policy keeps the constraints from x'Px <= 1, which reaches {extents}"),
        ("alpha", f"{certificate.alpha:.6g}: x'Px falls {pace} towards a floor of {certificate.floor:.3g}"),
    ]
    if not certificate.model.continuous:
        polytope = certificate.polytope
        more = "alone" if polytope is None else f"and a polytope of {len(polytope.H):,} faces"
        rows.insert(1, ("safe set", f"the filter keeps the constraints from the ellipsoid {more}"))
    if certificate.sensor_error.any():
        rows.append(("sensor error", f"the true state is kept, if within {show(certificate.sensor_error)}"))
    return rows


def _model(certificate: Certificate) -> list[tuple[str, str]]:
    model = certificate.model
    names = np.array(certificate.state_names + certificate.action_names)
    rows = []
    for i, (C, D) in enumerate(zip(model.Cq, model.Dq, strict=True)):
        targets = ", ".join(names[: model.n_states][model.G[:, i] != 0])
        inputs = ", ".join(names[np.hstack([C, D]).any(axis=0)])
        text = f"|phi| <= {model.lipschitz[i]:.3g} |q|, with q from {inputs}; acts on {targets}"
        if certificate.evidence and i < len(certificate.evidence.channels):
            text += f"; Lipschitz constant {certificate.evidence.channels[i].lipschitz:.3g}"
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
