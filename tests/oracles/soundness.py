"""One trial of soundness: certify a random plant, and attack the certificate on the true plant."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from unittest.mock import patch

import numpy as np

import safe_init as si
from safe_init.pipeline.direct import DirectDesign
from safe_init.pipeline.memory_search import MemorySearch
from safe_init.sets.ellipsoid import log_volume
from tests.oracles.random_plants import TRAPS, attack, draw


def trial(seed: int, kind: str, *, paper: bool = True, explain: bool = True) -> dict[str, object]:
    """One plant. `volume` is that of the learned ellipsoid of starts, over `design`'s from true constants.

    With `paper`, a trap is also given to the paper's method. Without `explain`, a refusal gives no cause.
    """
    case, archive, prior = draw(seed, kind)
    row: dict[str, object] = {"kind": kind, "seed": seed}
    oracle = certificate = None
    with suppress(si.NotCertifiable):
        oracle = si.design(case.model, case.constraints, enlarge=False)
    with warnings.catch_warnings(action="ignore", category=si.SmallSafeSetWarning):
        start = time.process_time()
        try:
            with nullcontext() if explain else _bare_refusals():
                certificate = si.certify(archive, case.constraints, prior=prior)
        except si.SafeInitError as refusal:
            row["refusal"] = str(refusal)
        row["seconds"] = time.process_time() - start
        if paper and kind in TRAPS:
            with suppress(si.SafeInitError):
                printed = si.certify(archive[:500], case.constraints, prior=prior, method="paper")
                row["paper wrong"] = attack(case, printed, seed) > 0
    if certificate is not None:
        row |= {"memory": certificate.has_memory, "violations": attack(case, certificate, seed)}
        if oracle is not None:
            row["volume"] = float(np.exp(log_volume(certificate.at_start.P) - log_volume(oracle.P)))
    return row | {"oracle": oracle is not None, "certified": certificate is not None}


@contextmanager
def _bare_refusals() -> Iterator[None]:
    """Skips the search for a refusal's cause. That is slow, and begins only once the verdict stands."""
    bare = si.NotCertifiable("No design was found.")
    with (
        patch.object(DirectDesign, "refusal", return_value=bare),
        patch.object(MemorySearch, "refusal", return_value=bare),
    ):
        yield
