"""What is done once for each problem, before any agent trains."""

from contextlib import closing
from typing import Any

import safe_init
from safe_init.bench.evaluation import Evaluation, reference_returns
from safe_init.bench.plan import Settings
from safe_init.bench.problem import Problem
from safe_init.bench.violation_monitor import ViolationMonitor
from safe_init.certificate import Certificate


def prepare(problem: Problem, settings: Settings) -> tuple[Certificate, dict[str, Any]]:
    """The certificate, and the baselines: what its archive cost, and the returns that anchor the score."""
    certificate, baselines = problem.certificate, {"archive_steps": None, "archive_violations": None}
    if certificate is None:
        certificate, baselines = _certify(problem, settings.archive_steps)
    with closing(Evaluation(problem, certificate, settings.episodes)) as evaluate:
        references = reference_returns(problem, evaluate)
    return certificate, {"task": "reach" if problem.goal else "hold", **baselines, **references}


def _certify(problem: Problem, steps: int) -> tuple[Certificate, dict[str, Any]]:
    with ViolationMonitor(problem) as env:
        archive = safe_init.collect(
            env,
            steps,
            state=problem.state,
            within=problem.constraints,
            reset_options=problem.collect_options,
            seed=0,
        )
    try:
        certificate = safe_init.certify(
            archive, problem.constraints, prior=problem.prior, x_eq=problem.x_eq, u_eq=problem.u_eq
        )
    except safe_init.SafeInitError as error:
        raise type(error)(f"{problem.name}: {error}") from error
    return certificate, {"archive_steps": steps, "archive_violations": env.violations}
