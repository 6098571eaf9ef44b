"""Minari data sets. Only local ones are read: nothing is ever downloaded."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from safe_init._util.arrays import Array
from safe_init.data.archive import Archive
from safe_init.data.tables.arrays import array_table, leaves
from safe_init.data.tables.names import listing
from safe_init.data.tables.table import MAX_ROWS, Request, Table, check_size
from safe_init.errors import BadData

ID_PREFIX = "minari:"

_ACTION = re.compile(r"(?i)actions(?:\[(\d+)\])?(?:\[[-+]\d+\])?")


def is_minari(log: object) -> bool:
    """Whether `log` is a Minari data set, the folder of one, or "minari:" and the id of one."""
    if isinstance(log, str | os.PathLike):
        return os.fspath(log).startswith(ID_PREFIX) or Path(log).expanduser().is_dir()
    return "minari" in sys.modules and isinstance(log, sys.modules["minari"].MinariDataset)


def minari_table(
    log: Any, request: Request, state: Callable[[Any], ArrayLike] | None = None
) -> tuple[Table, Box]:
    """The episodes one below the other, as `observations` and `actions`; and the action space."""
    dataset = _opened(log)
    source = f"The Minari data set {dataset.id}"
    if not isinstance(dataset.action_space, Box):
        raise BadData(
            f"{source} has the action space {dataset.action_space}, but only continuous actions (a Box) can "
            "be certified."
        )
    check_size(source, dataset.total_steps, MAX_ROWS, "steps")
    try:
        episodes = [(episode.observations, episode.actions) for episode in dataset.iterate_episodes()]
    except (OSError, KeyError) as error:
        raise BadData(f"{source} is damaged: {error}") from error
    if not episodes:
        raise BadData(f"{source} has no episodes.")
    parts = [_episode(seen, _executed(actions, dataset.action_space), state) for seen, actions in episodes]
    if "observations" in request.required and "observations" not in parts[0]:
        raise BadData(
            f"{source} has observations in parts: {listing(list(parts[0])[:-1])}. Pick with state=."
        )
    table = array_table(
        source, [(name, np.concatenate([p[name] for p in parts])) for name in parts[0]], request
    )
    starts = np.cumsum([len(part["actions"]) for part in parts[:-1]], dtype=int)
    return replace(table, restarts=starts.tolist()), dataset.action_space


def with_action_bounds(archive: Archive, space: Box) -> Archive:
    """With the bounds of the actions that were picked, if all come from the action space."""
    entries = [_ACTION.fullmatch(name) for name in archive.action_names]
    picked = [int(entry[1] or 0) for entry in entries if entry]
    if len(picked) < len(entries):
        return archive
    low, high = (end.ravel()[picked].astype(np.float64) for end in (space.low, space.high))
    return replace(archive, action_bounds=(low, high))


def _opened(log: Any) -> Any:
    if not isinstance(log, str | os.PathLike):
        return log
    name, folder = os.fspath(log), Path(log).expanduser()
    data = next((path for path in (folder / "data", folder) if (path / "metadata.json").is_file()), None)
    if data is None and not name.startswith(ID_PREFIX):
        raise BadData(f"{name} is a folder, but not that of a Minari data set. Name the files in it.")
    try:
        import minari

        if data is None:
            return minari.load_dataset(name.removeprefix(ID_PREFIX), download=False)
        return minari.MinariDataset(data)
    except ImportError as error:
        raise BadData(f"Reading {name} needs the 'minari' extra of safe-init-rl: {error}") from error
    except FileNotFoundError as error:
        raise BadData(f"{name} is not on this machine. `minari list local` shows what is.") from error
    except (ValueError, KeyError, AssertionError) as error:
        raise BadData(f"{name} cannot be read as a Minari data set: {error}") from error


def _executed(actions: Array, space: Box) -> Array:
    """Minari stores the proposed action. What the plant made of one beyond its bounds is unknown."""
    known = (actions >= space.low) & (actions <= space.high)
    return np.where(known, actions, np.nan).reshape(len(actions), space.low.size)


def _episode(observations: Any, actions: Array, state: Callable[[Any], ArrayLike] | None) -> dict[str, Any]:
    """One row for each observation; the last has no action."""
    if state is not None:
        observations = np.array([state(each) for each in _one_by_one(observations)], dtype=np.float64)
    arrays = {
        "observations": observations,
        "actions": np.vstack([actions, np.full(actions.shape[1], np.nan)]),
    }
    return {name: np.reshape(value, (len(value), -1)) for name, value in leaves("", arrays)}


def _one_by_one(observations: Any) -> Iterator[Any]:
    if isinstance(observations, Mapping):
        steps = zip(*map(_one_by_one, observations.values()), strict=True)
        return (dict(zip(observations, step, strict=True)) for step in steps)
    if isinstance(observations, tuple):
        return zip(*map(_one_by_one, observations), strict=True)
    return iter(observations)
