"""Public hardware logs, read from their measured columns alone. None of them is ours to ship."""

from pathlib import Path

import safe_init as si

HEAT_LIMITS = si.Constraints.box(92, 102, 0.1, 0.7)
TANK_LIMITS = si.Constraints.box(2, 9.9, 0, 7)
TCLAB_LIMITS = si.Constraints.box([15, 15], [70, 70], [0, 0], [100, 100])


def heat_exchanger(folder: Path, action: str) -> tuple[si.Archive, si.Archive]:
    """The first three quarters of the log, and the rest."""
    archive = si.read_log(folder / "heat_exchanger.csv", state=["th"], action=[action])
    return archive[:3000], archive[3000:]


def cascaded_tanks(folder: Path) -> si.Archive:
    return si.read_log(folder / "cascaded_tanks.csv", state=["yEst"], action=["uEst"])


def tclab(folder: Path) -> si.Archive:
    return si.read_log(
        folder / "tclab.txt",
        state=["Temperature 1 (degC)", "Temperature 2 (degC)"],
        action=["Heater 1 (%)", "Heater 2 (%)"],
    )
