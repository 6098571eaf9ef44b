"""Section VI of Chakrabarty, Jha and Wang (2019), and its Figure 1.

python examples/paper_section_vi.py    # prints its results and writes out/paper_figure_1.png
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import safe_init as si
from lure_envs import PLANTS
from safe_init.learning.lipschitz.level_set import largest_slopes

PLANT = PLANTS["Cubic"]()
TRUE_CONSTANT = 0.7 * 3 * 0.75**2
PRINTED_ALPHA = 0.5
ALPHA = 0.95
ALPHAS = (0.9, 0.95, 0.99, 0.999)


def uniform_archive(seed=0, rows=500):
    """Transitions spread over the whole box, as Assumption 4 asks."""
    x, u = PLANT.sample(rows, seed)
    return si.Archive(x, u, PLANT.step(x, u))


def printed_archive(seed=0, rows=500, length=50):
    """The paper's recipe: runs from the equilibrium under random input, stopped at the limits."""
    rng = np.random.default_rng(seed)
    steps = []
    while len(steps) < rows:
        x = np.zeros(3)
        for u in rng.uniform(-1, 1, (length, 1)):
            x_next = PLANT.step(x, u)
            if not PLANT.within_limits(x_next):
                break
            steps.append((x, u, x_next))
            x = x_next
    return si.Archive(*map(np.array, zip(*steps[:rows], strict=True)))


def samples(archive):
    """q = x₃, and φ = G†(x⁺ − A x − B u)."""
    residual = archive.x_next - archive.x @ PLANT.A.T - archive.u @ PLANT.B.T
    return archive.x[:, 2:], residual @ np.linalg.pinv(PLANT.G)[0]


def estimate(archive, beta=1e-4, seed=0):
    return si.learn_lipschitz(*samples(archive), method="paper", beta=beta, seed=seed).value


def typical_archive(count=21):
    """Of several uniform archives, the one whose estimate is the median."""
    return sorted(map(uniform_archive, range(count)), key=estimate)[count // 2]


def design(lipschitz, alpha):
    """Theorem 3, for a given constant."""
    model = si.LureModel(PLANT.A, PLANT.B, PLANT.G, [0, 0, 1], lipschitz=lipschitz)
    return si.design(model, PLANT.constraints, alpha=alpha, enlarge=False)


def volume_share(certificate):
    """The ellipsoid's volume over the state box's."""
    return 4 / 3 * np.pi / np.sqrt(np.linalg.det(certificate.P)) / np.prod(2 * PLANT.half_width)


def onto_ellipsoid(certificate, points):
    """Points of the unit ball, mapped to the ellipsoid."""
    return points @ np.linalg.inv(np.linalg.cholesky(certificate.P))


def starts(certificate, count, *, on_edge=False, seed=0):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(count, 3))
    radii = 1.0 if on_edge else rng.uniform(size=(count, 1)) ** (1 / 3)
    return onto_ellipsoid(certificate, radii * points / np.linalg.norm(points, axis=1, keepdims=True))


def trajectories(certificate, x, steps=60):
    """States and actions of the true plant under u = Kx, with axes (step, run, coordinate)."""
    states = [x]
    for _ in range(steps):
        states.append(PLANT.step(states[-1], states[-1] @ certificate.K.T))
    return np.array(states), np.array(states) @ certificate.K.T


def violations(states, actions):
    """How many runs break a limit."""
    return int((~PLANT.constraints.contains(states, actions)).any(axis=0).sum())


def draw(certificate, states, actions):
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    left, right = figure.subfigures(1, 2)
    draw_ellipsoid(left.add_subplot(projection="3d"), certificate, states[:, :12])
    left.suptitle("[A] The invariant ellipsoid, and 12 trajectories")
    signals, limits = np.concatenate([states, actions], axis=2), [*PLANT.half_width, 1]
    axes = right.subplots(4, sharex=True)
    for i, (ax, name) in enumerate(zip(axes, ["$x_1$", "$x_2$", "$x_3$", "$u$"], strict=True)):
        ax.plot(PLANT.dt * np.arange(len(states)), signals[..., i], color="black", linewidth=0.4, alpha=0.5)
        for limit in (-limits[i], limits[i]):
            ax.axhline(limit, color="tab:red")
        ax.set_ylabel(name)
    axes[-1].set_xlabel("time (s)")
    right.suptitle(f"[B] {states.shape[1]} trajectories, and the limits")
    return figure


def draw_ellipsoid(ax, certificate, states):
    around, down = np.meshgrid(np.linspace(0, 2 * np.pi, 41), np.linspace(0, np.pi, 21))
    sphere = np.stack([np.cos(around) * np.sin(down), np.sin(around) * np.sin(down), np.cos(down)], axis=-1)
    ax.plot_surface(*onto_ellipsoid(certificate, sphere).T, color="tab:blue", alpha=0.2)
    for run in states.swapaxes(0, 1):
        ax.plot(*run.T, color="black", linewidth=0.8, marker="o", markersize=2.5, markevery=[0])
    ax.bar3d(*PLANT.x_low, *(2 * PLANT.half_width), color=(0, 0, 0, 0), edgecolor="tab:red", shade=False)
    ax.set(xlabel="$x_1$", ylabel="$x_2$", zlabel="$x_3$")
    ax.locator_params(nbins=3)
    ax.set_box_aspect(PLANT.half_width, zoom=0.9)


def print_estimates(archive):
    print(f"Algorithm 1 on {len(archive)} uniform samples (true constant {TRUE_CONSTANT:.4f}; printed 1.21)")
    for beta in (0.5, 0.1, 1e-2, 1e-4):
        print(f"  beta = {beta:<6g}  L = {estimate(archive, beta):.4f}")
    narrow = printed_archive()
    reach = np.abs(narrow.x[:, 2]).max()
    print(f"  The printed data recipe reaches |x3| = {reach:.2f} of 0.75: L = {estimate(narrow):.3f}")


def print_comparison(constants):
    print("\nEllipsoid's share of the box (runs that break a limit, of 2,000 from its edge)")
    print(f"  {'alpha':28}" + "".join(f"{alpha:>13}" for alpha in ALPHAS))
    for name, constant in constants.items():
        print(f"  {name:21}{constant:7.3f}" + "".join(f"{outcome(constant, alpha):>13}" for alpha in ALPHAS))


def outcome(constant, alpha):
    try:
        certificate = design(constant, alpha)
    except si.NotCertifiable:
        return "none"
    broken = violations(*trajectories(certificate, starts(certificate, 2000, on_edge=True)))
    return f"{volume_share(certificate):.4f} ({broken})"


def main(folder=Path("out")):
    archive, prior = typical_archive(), si.Prior(PLANT.A, PLANT.B, PLANT.G)
    print_estimates(archive)
    try:
        si.certify(archive, PLANT.constraints, prior=prior, u_eq=0, alpha=PRINTED_ALPHA, method="paper")
    except si.NotCertifiable as refusal:
        print(f"\nAt the printed alpha: {refusal}")

    certificate = si.certify(archive, PLANT.constraints, prior=prior, u_eq=0, alpha=ALPHA, method="paper")
    learned = certificate.model.lipschitz[0]
    states, actions = trajectories(certificate, starts(certificate, 100))
    print(f"\nAt alpha = {ALPHA}: ARD gives Cq = {certificate.model.Cq[0].tolist()}, L = {learned:.3f},")
    print(f"  K = {certificate.K[0].round(2)}, and {violations(states, actions)} of 100 runs break a limit.")
    print_comparison(
        {
            "nonlinearity ignored": 0.0,
            "true constant": TRUE_CONSTANT,
            "Algorithm 1": learned,
            "largest slope + 1": largest_slopes(*samples(archive)).max() + 1,
        }
    )
    folder.mkdir(exist_ok=True)
    draw(certificate, states, actions).savefig(folder / "paper_figure_1.png", dpi=90)
    print(f"\nWrote {folder / 'paper_figure_1.png'}")


if __name__ == "__main__":
    main()
