"""What was learned: residuals within their bounds, and the density of slopes."""

import numpy as np
from matplotlib.axes import Axes

from safe_init._util.arrays import Array
from safe_init.certificate import Certificate
from safe_init.data.archive import Archive
from safe_init.errors import BadData
from safe_init.plots import style
from safe_init.plots.sets import ellipsoid_root


def plot_channel(
    certificate: Certificate, archive: Archive | None = None, *, channel: int = 0, ax: Axes | None = None
) -> Axes:
    """One channel's part of the residual, within ±(L ‖q‖ + the disturbance's part)."""
    model = certificate.model
    i = style.position("channel", channel, [str(i) for i in range(model.n_channels)])
    ax, root = style.axes_or_new(ax), ellipsoid_root(certificate)
    Q = np.hstack([model.Cq[i], model.Dq[i]])
    readout = _readout(certificate)
    slack = np.abs(readout[i]) @ model.disturbance
    widest = np.linalg.norm(Q @ np.vstack([root, certificate.K @ root]), 2) or 1.0
    corners = np.array([-widest if len(Q) == 1 else 0, 0, widest])

    steps = _checked_steps(certificate, archive)
    if steps is not None and not _stands_apart(model.G, readout, i):
        _note(ax, "No data shown: other channels\nact along the same direction.")
    elif steps is not None:
        q = np.hstack([steps.x - model.x_eq, steps.u - model.u_eq]) @ Q.T
        q = q[:, 0] if len(Q) == 1 else np.linalg.norm(q, axis=1)
        _scatter_steps(ax, certificate, steps, q, _residual(certificate, steps) @ readout[i])
        corners = np.array([min(q.min(), 0), 0, max(q.max(), 0)])
    _draw_band(ax, corners, model.lipschitz[i] * np.abs(corners) + slack)

    names = np.array(certificate.state_names + certificate.action_names)
    targets = ", ".join(names[: model.n_states][model.G[:, i] != 0])
    argument = f"{'q' if len(Q) == 1 else '‖q‖'}, from {', '.join(names[Q.any(axis=0)])}"
    return style.finish(
        ax, f"Channel {i}: |φ| ≤ {model.lipschitz[i]:.3g} ‖q‖", argument, f"residual of {targets}"
    )


def plot_disturbance(
    certificate: Certificate, archive: Archive | None = None, *, state: int | str = 0, ax: Axes | None = None
) -> Axes:
    """The part of one state's residual that no channel could give, step by step, within ±w̄."""
    model = certificate.model
    j = style.position("state", state, certificate.state_names)
    ax, steps = style.axes_or_new(ax), _checked_steps(certificate, archive)
    if steps is not None:
        residual = _residual(certificate, steps)[:, j]
        allowed = model.channel_bounds(steps.x, steps.u) @ np.abs(model.G[j])
        rest = residual - np.clip(residual, -allowed, allowed)
        _scatter_steps(ax, certificate, steps, np.arange(len(steps), dtype=float), rest)
    _draw_band(ax, np.array([0, 1 if steps is None else len(steps)]), np.full(2, model.disturbance[j]))
    title = f"Disturbance: |w| ≤ {model.disturbance[j]:.3g}"
    return style.finish(ax, title, "steps within the region", f"residual of {certificate.state_names[j]}")


def plot_slope_density(certificate: Certificate, *, channel: int = 0, ax: Axes | None = None) -> Axes:
    """The density of one channel's slopes, its level set, and the Lipschitz constant that was learned."""
    if certificate.evidence is None:
        raise BadData("This certificate was designed from a given model, so it has no slopes to draw.")
    channels = certificate.evidence.channels
    i = style.position("channel", channel, [str(i) for i in range(len(channels))])
    ax, slopes = style.axes_or_new(ax), channels[i].density
    grid, density = np.array(slopes.grid), np.array(slopes.density)
    if (density > 0).any() and slopes.level > 0:
        ax.plot(grid, density, c=style.DATA, label="density")
        above = (density >= slopes.level).tolist()
        ax.fill_between(grid, slopes.level, density, where=above, fc=style.SAFE_TINT, label="level set")
        ax.axhline(slopes.level, c=style.REGION, ls="--", label="level")
        ax.set_yscale("log")
        ax.set_ylim(min(slopes.level, density.max()) / 10, 3 * max(slopes.level, density.max()))
    else:
        _note(ax, "No slope between two samples\nstands out from the noise.")
        ax.set(xlim=(0, 1.1 * channels[i].lipschitz or 1), yticks=[])
    ax.axvline(channels[i].lipschitz, c=style.ELLIPSOID, lw=1.8, label="Lipschitz constant")
    return style.finish(
        ax, f"Channel {i}: Lipschitz constant {channels[i].lipschitz:.3g}", "slope", "density"
    )


def _checked_steps(certificate: Certificate, archive: Archive | None) -> Archive | None:
    """The steps that the model speaks of, if there are any."""
    style.check_sizes(certificate, archive)
    if archive is None or certificate.model.continuous:
        return None
    return archive[archive.within(certificate.limits)] or None


def _residual(certificate: Certificate, steps: Archive) -> Array:
    return steps.x_next - certificate.model.predict(steps.x, steps.u)


def _readout(certificate: Certificate) -> Array:
    """A left inverse of G that leans on the states with the least disturbance."""
    model = certificate.model
    noise = np.maximum(model.disturbance, 1e-6 * np.linalg.norm(ellipsoid_root(certificate), axis=1))
    G = model.G / noise[:, None]
    lengths = np.where(G.any(axis=0), np.linalg.norm(G, axis=0), 1.0)
    return np.linalg.pinv(G / lengths) / lengths[:, None] / noise


def _stands_apart(G: Array, readout: Array, channel: int) -> bool:
    # The diagonal of this projection does not depend on the channels' units.
    return bool(readout[channel] @ G[:, channel] > 1 - 1e-6)


def _scatter_steps(ax: Axes, certificate: Certificate, steps: Archive, x: Array, y: Array) -> None:
    fits = certificate.explains(steps.x, steps.u, steps.x_next)
    style.scatter(ax, x[fits], y[fits], label="data")
    style.scatter(ax, x[~fits], y[~fits], f"outside the model ({(~fits).sum():,})", style.MISFIT, alpha=1.0)


def _note(ax: Axes, text: str) -> None:
    ax.text(0.5, 0.97, text, transform=ax.transAxes, ha="center", va="top", fontsize="small")


def _draw_band(ax: Axes, x: Array, bound: Array) -> None:
    ax.fill_between(x, -bound, bound, fc=(style.ELLIPSOID, 0.12), ec=style.ELLIPSOID, label="bound", zorder=1)
