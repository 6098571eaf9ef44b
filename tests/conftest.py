import os
from pathlib import Path

import pytest


def _named_by(variable, what):
    if variable not in os.environ:
        pytest.skip(f"Set {variable} to the path of {what}.")
    return Path(os.environ[variable]).resolve()


@pytest.fixture
def disc_log():
    """The unbalanced-disc log, which is not ours to ship: see docs/command-line.md."""
    return _named_by("UNBALANCED_DISC_LOG", "the unbalanced-disc log")


@pytest.fixture
def rig_logs():
    """The folder with three more hardware logs, which are not ours to ship either: see docs/logs.md."""
    return _named_by("RIG_LOGS", "the folder with tclab.txt, cascaded_tanks.csv and heat_exchanger.csv")
