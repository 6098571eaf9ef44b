"""Empty boxes are found by their volume, and by nothing else."""

import numpy as np
import pytest

from safe_init.learning.coverage.windows import COARSEST, FINEST, find_gaps


def uniform(count, k, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (count, k))


def gaps_among(rows):
    probes = uniform(16_000, rows.shape[1], seed=99)
    return find_gaps(rows, probes, 1 / len(probes), np.ones(len(probes), dtype=bool))


@pytest.mark.parametrize("k", [1, 2, 3])
@pytest.mark.parametrize("count", [400, 1000, 5000])
def test_even_rows_have_no_gap(k, count):
    for seed in range(5):
        cells, *_, resolution = gaps_among(uniform(count, k, seed))
        assert len(cells) == 0
        assert FINEST <= resolution <= COARSEST


@pytest.mark.parametrize("k", [1, 2, 3])
@pytest.mark.parametrize("seed", range(5))
def test_an_empty_box_is_found_whole_and_nothing_far_from_it(k, seed):
    rng, rows = np.random.default_rng(seed), uniform(4000, k, seed)
    half = 0.04 ** (1 / k) * rng.permutation([1.3, 1 / 1.3, 1][:k] if k > 1 else [1])
    centre = rng.uniform(half - 1, 1 - half)
    rows = rows[(np.abs(rows - centre) > half).any(axis=1)]
    cells, size, (low, high), _ = gaps_among(rows)
    assert (cells.min(axis=0) - 1.5 * size <= centre - half).all()
    assert (cells.max(axis=0) + 1.5 * size >= centre + half).all()
    assert (np.abs(cells - centre) < half + 0.35).all()
    assert not ((rows > low) & (rows < high)).all(axis=1).any()


@pytest.mark.parametrize("k", [1, 2, 3])
def test_a_crowd_opens_no_gap_among_sparse_rows(k):
    for seed in range(5):
        crowd = uniform(20_000, k, seed) * np.random.default_rng(seed).uniform(0.01, 0.7, k)
        assert len(gaps_among(np.vstack([uniform(600, k, seed + 10), crowd]))[0]) == 0


def test_a_crowd_hides_no_gap():
    rows = np.vstack([uniform(2000, 2), 0.05 * uniform(50_000, 2, 1)])
    assert len(gaps_among(rows[np.linalg.norm(rows - 0.5, axis=1) > 0.2])[0]) > 0
