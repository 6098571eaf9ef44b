import numpy as np
import pytest

from safe_init import Archive
from safe_init.data.trajectories import Trajectories


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_rows_find_their_episodes_and_times(seed):
    rng = np.random.default_rng(seed)
    paths = [rng.normal(size=(length + 1, 2)) for length in rng.integers(1, 70, 9)]
    for path in paths:
        path[0] = 0.0
    episode = np.concatenate([np.full(len(path) - 1, i) for i, path in enumerate(paths)])
    time = np.concatenate([np.arange(len(path) - 1) for path in paths])
    archive = Archive(np.vstack([p[:-1] for p in paths]), time, np.vstack([p[1:] for p in paths]))
    order = rng.permutation(len(time)) if seed else np.arange(len(time))

    found = Trajectories.of(archive[order])

    assert (found.time == time[order]).all()
    assert len(set(zip(found.episode, episode[order], strict=True))) == found.episode.max() + 1 == 9
    for steps in (-3, -1, 2):
        there = found.shifted(steps)
        assert (order[there] == order + steps)[there >= 0].all()
        assert (there >= 0).sum() == (time >= abs(steps)).sum()


def test_a_coarse_reading_links_only_to_the_row_above():
    archive = Archive([0, 1, 0, 5, 1], np.zeros(5), [1, 0, 1, 1, 2])
    assert Trajectories.of(archive).previous.tolist() == [-1, 0, 1, -1, 3]


def test_closed_orbits_and_rest_have_a_start():
    found = Trajectories.of(Archive([0, 1, 2, 7], np.zeros(4), [1, 2, 0, 7]))
    assert found.previous.tolist() == [-1, 0, 1, -1]
    assert found[np.array([0, 2, 3])].previous.tolist() == [-1, -1, -1]
    assert not len(Trajectories.of(Archive([0], [0], [1])[:0]).episode)
