import os
from pathlib import Path

import pytest


@pytest.fixture
def disc_log():
    """The unbalanced-disc log, which is not ours to ship: see docs/command-line.md."""
    if "UNBALANCED_DISC_LOG" not in os.environ:
        pytest.skip("Set UNBALANCED_DISC_LOG to the path of the unbalanced-disc log.")
    return Path(os.environ["UNBALANCED_DISC_LOG"]).resolve()
