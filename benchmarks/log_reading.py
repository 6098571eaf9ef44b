"""How long `read_log` takes on a million rows, beside pandas reading the same file without any check."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from safe_init import read_log

ROWS = 1_000_000


def seconds(work: Callable[..., object], *args: object, **options: object) -> float:
    start = time.process_time()
    work(*args, **options)
    return time.process_time() - start


def main() -> None:
    signals = np.random.default_rng(0).normal(size=(ROWS, 4))
    frame = pd.DataFrame(np.c_[0.01 * np.arange(ROWS), signals].round(6), columns=["time", *"abcu"])
    print(f"{'format':<10}{'read_log':>10}{'pandas':>10}{'ratio':>8}")
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("csv", "parquet"):
            path = Path(folder, f"log.{suffix}")
            getattr(frame, f"to_{suffix}")(path, index=False)
            ours = seconds(read_log, path, state=["a", "b", "c"], action=["u"], time="time")
            peer = seconds(getattr(pd, f"read_{suffix}"), path)
            print(f"{suffix:<10}{ours:>9.2f}s{peer:>9.2f}s{ours / peer:>8.1f}")


if __name__ == "__main__":
    main()
