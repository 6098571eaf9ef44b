"""How long `read_log` takes, beside a library that reads the same file without any check.

`python benchmarks/log_reading.py [WORD ...] [--scale 0.1]` runs the cases whose names hold one of the words.
Times are the best of three calls. "first" is the ratio of the first calls, which also pay for fresh memory.
"""

import argparse
import csv
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow
from scipy.io import loadmat, savemat

from safe_init import read_log

REPEATS = 3
POOLS: list[pyarrow.MemoryPool] = []  # A pool must outlive whatever was allocated from it.


class Case(NamedTuple):
    suffix: str
    write: Callable[[pd.DataFrame, Path], object]
    peer: Callable[[Path], object]
    rows: int = 1_000_000
    columns: int = 5


def text(change: Callable[[pd.DataFrame], pd.DataFrame] = pd.DataFrame.copy, **options: Any) -> Case:
    """A text file that pandas writes with these options, and is told the separator and decimal mark of."""
    told = {key: options[key] for key in ("sep", "decimal") if key in options}
    return Case(
        ".csv",
        lambda frame, path: change(frame).to_csv(path, index=False, **options),
        partial(pd.read_csv, **told),
    )


def with_stamps(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(time=pd.date_range("2024-03-04", periods=len(frame), freq="10ms"))


def with_holes(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.mask(np.random.default_rng(1).random(frame.shape) < 0.01)


def arrays(frame: pd.DataFrame) -> dict[str, Any]:
    return {name: frame[name].to_numpy() for name in frame}


PARQUET = Case(".parquet", pd.DataFrame.to_parquet, pd.read_parquet)
CASES = {
    "csv": text(),
    "csv, small": text()._replace(rows=1000),
    "csv, wide": text()._replace(rows=50_000, columns=100),
    "csv, ISO stamps": text(with_stamps),
    "csv, decimal commas, CRLF": text(sep=";", decimal=",", lineterminator="\r\n"),
    "csv, quoted": text(quoting=csv.QUOTE_ALL),
    "csv, 1% missing": text(with_holes, na_rep="NA"),
    "csv, aligned by spaces": Case(
        ".txt",
        lambda frame, path: np.savetxt(path, frame, "%13.6f", header=" ".join(frame), comments=""),
        partial(pd.read_csv, sep=r"\s+"),
    ),
    "parquet": PARQUET,
    "parquet, wide": PARQUET._replace(rows=50_000, columns=100),
    "npz": Case(".npz", lambda frame, path: np.savez(path, **arrays(frame)), lambda p: dict(np.load(p))),
    "mat": Case(".mat", lambda frame, path: savemat(path, arrays(frame)), loadmat),
    "xlsx": Case(".xlsx", lambda frame, path: frame.to_excel(path, index=False), pd.read_excel, 20_000),
}


def samples(rows: int, columns: int) -> pd.DataFrame:
    signals = np.random.default_rng(0).normal(size=(rows, columns - 1))
    names = ["time", *"abcu", *(f"other{i}" for i in range(columns - 5))]
    return pd.DataFrame(np.c_[0.01 * np.arange(rows), signals].round(6), columns=names)


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def peak_megabytes(work: Callable[[], object]) -> float:
    """The peak of Python and NumPy plus that of Arrow, which need not fall together."""
    usual = pyarrow.default_memory_pool()
    pyarrow.set_memory_pool(pool := pyarrow.proxy_memory_pool(usual))
    POOLS.append(pool)
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    pyarrow.set_memory_pool(usual)
    return (peak + pool.max_memory()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of rows")
    arguments = parser.parse_args()
    print(f"{'case':<28}{'rows':>10}{'read_log':>10}{'peer':>10}{'ratio':>7}{'first':>7}{'peak MB':>9}")
    for name, case in CASES.items():
        if not any(word in name for word in arguments.words):
            continue
        with tempfile.TemporaryDirectory() as folder:
            path, rows = Path(folder, f"log{case.suffix}"), round(case.rows * arguments.scale)
            case.write(samples(rows, case.columns), path)
            read = partial(read_log, path, state=["a", "b", "c"], action=["u"], time="time")
            runs = [(seconds(read), seconds(partial(case.peer, path))) for _ in range(REPEATS)]
            ours, peer = np.min(runs, axis=0)
            peak = peak_megabytes(read)
        ratios = f"{ours / peer:>7.1f}{runs[0][0] / runs[0][1]:>7.1f}"
        print(f"{name:<28}{rows:>10,}{ours:>9.3f}s{peer:>9.3f}s{ratios}{peak:>9.0f}")


if __name__ == "__main__":
    main()
