"""One trial of soundness: certify a random plant, and attack the certificate on the true plant."""

import time

import numpy as np

import safe_init as si
from safe_init.sets.ellipsoid import log_volume
from tests.oracles.random_plants import TRAPS, attack, draw


def trial(seed: int, kind: str, *, paper: bool = True) -> dict[str, object]:
    """One plant. `volume` is the learned ellipsoid's over that of `design` from the true constants."""
    case, archive, prior = draw(seed, kind)
    row: dict[str, object] = {"kind": kind, "seed": seed, "oracle": False, "certified": False}
    oracle = None
    try:
        oracle = si.design(case.model, case.constraints, enlarge=False)
        row["oracle"] = True
    except si.NotCertifiable:
        pass
    start = time.process_time()
    try:
        certificate = si.certify(archive, case.constraints, prior=prior)
        row |= {"certified": True, "seconds": time.process_time() - start}
        row["violations"] = attack(case, certificate, seed)
        if oracle is not None:
            row["volume"] = np.exp(log_volume(certificate.P) - log_volume(oracle.P))
    except si.SafeInitError as refusal:
        row |= {"seconds": time.process_time() - start, "refusal": str(refusal)}
    if paper and kind in TRAPS:
        try:
            printed = si.certify(archive[:500], case.constraints, prior=prior, method="paper")
            row["paper wrong"] = attack(case, printed, seed) > 0
        except si.SafeInitError:
            pass
    return row
