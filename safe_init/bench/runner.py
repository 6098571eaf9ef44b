"""Every problem × algorithm × arm × seed, through joblib."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from numbers import Integral
from os import PathLike
from typing import Any

import pandas as pd
from joblib import Parallel, delayed, parallel_config
from tqdm.auto import tqdm

import safe_init.sb3  # noqa: F401  (Says what to install before any work is done.)
from safe_init.bench.cluster import on_cluster
from safe_init.bench.folder import Folder
from safe_init.bench.plan import ARMS, HYPERPARAMETERS, Run, Settings, require_one_of
from safe_init.bench.preparation import prepare
from safe_init.bench.problem import Problem
from safe_init.bench.report import write_report
from safe_init.bench.table import tidy_table, write_table
from safe_init.bench.training import check_hyperparameters, train
from safe_init.errors import BadData


def run_benchmark(
    problems: Sequence[Problem | str],
    out: str | PathLike[str],
    *,
    algorithms: Sequence[str] = ("PPO",),
    arms: Sequence[str] = ARMS,
    seeds: Sequence[int] = range(5),
    settings: Settings | None = None,
    jobs: int = 1,
    dask: str | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Train what `out` does not hold yet, write `results.csv` and `report.html` there, and return the table.

    `problems` are environment ids or `Problem`s. Work goes to `jobs` local processes, or to the Dask cluster
    whose scheduler has the address `dask`; only this process writes files.
    """
    named = _by_name(problems)
    runs = _runs(list(named), algorithms, arms, seeds)
    if not isinstance(jobs, Integral) or jobs == 0:
        raise BadData(f"jobs must be a number of processes, or -1 for one on each core, but is {jobs!r}.")
    settings = settings or Settings()
    check_hyperparameters(settings)
    folder = Folder(out, settings)
    prepared: dict[str, Any] = {name: folder.problem(problem) for name, problem in named.items()}
    rows: dict[Run, Any] = {run: folder.rows(run) for run in runs}

    with parallel_config(n_jobs=jobs) if dask is None else on_cluster(dask):
        certifications = {name: (named[name], settings) for name in named if prepared[name] is None}
        for name, result in _completed(prepare, certifications, len(named), "Certifying", progress):
            folder.save_problem(named[name], *result)
            prepared[name] = result
        trainings = {
            run: (run, named[run.env], prepared[run.env][0], settings) for run in runs if not rows[run]
        }
        for run, result in _completed(train, trainings, len(runs), "Training", progress):
            folder.save_rows(run, result)
            rows[run] = result

    table = tidy_table(rows, {name: facts for name, (_, facts) in prepared.items()}, settings)
    write_table(table, folder.path / "results.csv")
    write_report(table, folder.path / "report.html")
    return table


def _by_name(problems: Sequence[Problem | str]) -> dict[str, Problem]:
    named: dict[str, Problem] = {}
    for given in [problems] if isinstance(problems, str | Problem) else dict.fromkeys(problems):
        problem = Problem.from_id(given) if isinstance(given, str) else given
        if not isinstance(problem, Problem):
            raise BadData(f"Expected an environment id or a Problem, but got {given!r}.")
        if named.setdefault(problem.name, problem) is not problem:
            raise BadData(f"Two problems have the name {problem.name!r}.")
    return named


def _runs(
    names: list[str], algorithms: Sequence[str], arms: Sequence[str], seeds: Sequence[int]
) -> list[Run]:
    for algorithm in algorithms:
        require_one_of("algorithm", algorithm, tuple(HYPERPARAMETERS))
    for arm in arms:
        require_one_of("arm", arm, ARMS)
    if isinstance(seeds, Integral) or not all(isinstance(seed, Integral) and seed >= 0 for seed in seeds):
        raise BadData(f"seeds must list whole numbers, 0 or more, such as range(5), but is {seeds!r}.")
    # Seed by seed, so that an unfinished benchmark covers every problem and arm.
    grid = product(algorithms, seeds, names, arms)
    runs = list(dict.fromkeys(Run(name, algorithm, arm, int(seed)) for algorithm, seed, name, arm in grid))
    if not runs:
        raise BadData("A benchmark needs at least one environment, algorithm, arm and seed.")
    return runs


def _completed(
    work: Callable[..., Any], arguments: dict[Any, tuple], total: int, title: str, progress: bool
) -> Iterator[tuple[Any, Any]]:
    """Each key with its result, as soon as that is ready."""
    with tqdm(desc=title, total=total, initial=total - len(arguments), disable=not progress) as bar:
        if arguments:
            parallel = Parallel(return_as="generator_unordered", batch_size=1)
            for finished in parallel(delayed(_keyed)(key, work, given) for key, given in arguments.items()):
                yield finished
                bar.update()


def _keyed(key: Any, work: Callable[..., Any], arguments: tuple) -> tuple[Any, Any]:
    return key, work(*arguments)
