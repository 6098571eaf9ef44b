"""From a config's values by name to the arguments of `certify`, in the order of the archive's columns."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from safe_init.cli.config import Config, Range, suggestion
from safe_init.data.archive import Archive
from safe_init.data.tables.names import array_of, normalize_name, split_shift
from safe_init.errors import BadData
from safe_init.models.prior import Prior
from safe_init.sets.constraints import Constraints

T = TypeVar("T")


def certify_arguments(config: Config, archive: Archive) -> dict[str, Any]:
    """Every keyword argument of `certify` that the config sets, and the constraints."""
    try:
        return {"constraints": _constraints(config, archive)} | _options(config, archive)
    except BadData as error:
        raise BadData(f"{config.path}: {error}") from error


def _constraints(config: Config, archive: Archive) -> Constraints:
    names = archive.state_names + archive.action_names
    normals = list(np.eye(len(names)))
    ranges = _by_name("[limits]", config.limits, names, Range())
    for limit in config.mixed_limits:
        weights = np.zeros(len(names))
        for name, weight in limit.weights.items():
            weights[names.index(_known_name("[[mixed_limits]]", name, names))] += weight
        if not weights.any():
            raise BadData("the weights of a mixed limit are all zero.")
        normals.append(weights)
        ranges.append(limit)
    C, D = np.hsplit(np.vstack([normals, np.negative(normals)]), [archive.n_states])
    constraints = Constraints(C, D, [ends.max for ends in ranges] + [-ends.min for ends in ranges])
    for zone in config.keep_out:
        given, states = zone.center or zone.box or {}, archive.state_names
        indices = [states.index(_known_name("[[keep_out]]", name, states)) for name in given]
        values = np.array(list(given.values()))
        if zone.radius is None:
            constraints = constraints.without_box(indices, *values.T)
        else:
            constraints = constraints.without_ball(indices, values, zone.radius)
    if not (len(constraints.b) or constraints.zones):
        raise BadData(
            f'there are no limits to keep. Add [limits], with lines such as "{names[0]}" = [-1, 1].'
        )
    return constraints


def _options(config: Config, archive: Archive) -> dict[str, Any]:
    options = config.certify.model_dump(exclude_unset=True)
    for key, value in options.items():
        if isinstance(value, dict):
            names = archive.action_names if key in ("u_eq", "rate_limit") else archive.state_names
            options[key] = _by_name(
                f"[certify] {key}", value, names, float("inf" if key == "rate_limit" else 0)
            )
    if given := options.get("angles"):
        angles = [given] if isinstance(given, str) else given
        options["angles"] = [_known_name("[certify] angles", name, archive.state_names) for name in angles]
    if config.prior.model_fields_set:
        options["prior"] = Prior(**config.prior.model_dump())
    return options


def _by_name(place: str, values: Mapping[str, T], names: Sequence[str], default: T) -> list[T]:
    """One value for each name: its own, or that of the column it lags, or that of its array."""
    aliases = [(name, stem := split_shift(name)[0], array_of(stem)) for name in names]
    known = list(dict.fromkeys(name for choices in aliases for name in choices))
    given: dict[str, T] = {}
    for key, value in values.items():
        if (name := _known_name(place, key, known)) in given:
            raise BadData(f"{place} names {name!r} twice.")
        given[name] = value
    return [next((given[name] for name in choices if name in given), default) for choices in aliases]


def _known_name(place: str, key: str, known: Sequence[str]) -> str:
    alike = [key] if key in known else [name for name in known if normalize_name(name) == normalize_name(key)]
    if len(alike) != 1:
        raise BadData(
            f"{place} names {key!r}, which is not among its columns. {suggestion(key, list(known))}"
        )
    return alike[0]
