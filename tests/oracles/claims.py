"""Every number in a refusal, held against the archive and the true plant by plain NumPy."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pytest

import safe_init as si
from safe_init._util.arrays import Array


@dataclass(frozen=True)
class Problem:
    """A call of `certify`. `step` is the true plant without its noise, where that is known."""

    archive: si.Archive
    limits: si.Constraints
    step: Callable[[Array, Array], Array] | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def certify(self, **options: Any) -> si.Certificate:
        return si.certify(self.archive, self.limits, **self.options | options)

    def in_units(self, units: Array) -> "Problem":
        """The same problem with each state multiplied by its unit."""
        archive, limits, step, options = self.archive, self.limits, self.step, dict(self.options)
        names = {"state_names": archive.state_names, "action_names": archive.action_names}
        if isinstance(options.get("x_eq"), list):
            options["x_eq"] = units * options["x_eq"]
        return replace(
            self,
            archive=si.Archive(archive.x * units, archive.u, archive.x_next * units, **names),
            limits=si.Constraints(limits.C / units, limits.D, limits.b),
            step=step and (lambda x, u: units * step(x / units, u)),
            options=options,
        )

    @property
    def inside(self) -> si.Archive:
        return self.archive[self.limits.contains(self.archive.x, self.archive.u)]

    @property
    def columns(self) -> dict[str, Array]:
        """Of the rows within the limits."""
        rows = self.inside
        return dict(zip(rows.state_names + rows.action_names, np.c_[rows.x, rows.u].T, strict=True))

    @property
    def noise(self) -> Array:
        return self.archive.x_next - self.step(self.archive.x, self.archive.u)

    def state(self, name: str) -> int:
        return self.archive.state_names.index(name)

    def linear_error(self, name: str, *terms: tuple[str, int]) -> float:
        """What an affine fit to the states, and to these (column, shift), leaves of a state in one run."""
        archive = self.archive
        table = dict(
            zip(archive.state_names + archive.action_names, np.c_[archive.x, archive.u].T, strict=True)
        )
        design = np.column_stack(
            [archive.x, np.ones(len(archive)), *(np.roll(table[c], -k) for c, k in terms)]
        )
        rows = np.flatnonzero(self.limits.contains(archive.x, archive.u))[5:-5]
        target = archive.x_next[rows, self.state(name)]
        return float(np.std(target - design[rows] @ np.linalg.lstsq(design[rows], target)[0]))


_CHECKS: dict[str, Callable[..., None]] = {}


def check_claims(message: str, problem: Problem) -> None:
    """Asserts each claim, and that no number in the message is left unchecked."""
    left = message
    for pattern, check in _CHECKS.items():
        for match in re.finditer(pattern, message):
            check(problem, *match.groups())
            left = left.replace(match[0], "")
    assert not re.search(r"(?<![\w])\d", left), f"unchecked: {left}"


def rows_in_gap(claim: str, columns: dict[str, Array]) -> Any:
    """The mask of the rows that "... have A from a to b with (+1 A -2 B) from c to d" speaks of."""
    inside = True
    for label, low, high in re.findall(r"(?:have|with) (\(.*?\)|\S+) from (\S+) to ([-+.\de]*\d)", claim):
        terms = re.findall(r"([-+][.\de+-]+) (\w+)", label) or [(1, label)]
        value = sum(float(weight) * columns[name] for weight, name in terms)
        inside &= (float(low) <= value) & (value <= float(high))
    return inside


def _claim(pattern: str) -> Callable[[Callable[..., None]], None]:
    """In a pattern, # is a number, @ a name, [] a vector, and ROWS a list of rows."""
    for short, long in {
        "#": r"(-?\d(?:[\d,]*\d)?(?:\.\d+)?(?:e[-+]\d+)?)",
        "@": r"(\w+)",
        "[]": r"\[([^]]*)\]",
        "ROWS": r"rows? ([\d, ]*\d)(?: and ([\d,]+) more)? of the archive \(counted from 0\)",
    }.items():
        pattern = pattern.replace(short, long)
    return lambda check: _CHECKS.update({pattern: check})


def _number(text: str) -> float:
    return float(text.replace(",", ""))


def _vector(text: str) -> Array:
    return np.array(text.split(", "), dtype=float)


def _assert_lists(true_rows: Any, shown: str, more: str | None) -> None:
    assert _vector(shown).tolist() == true_rows[: len(_vector(shown))].tolist()
    assert len(_vector(shown)) + _number(more or "0") == len(true_rows)


def _assert_rests(problem: Problem, x: Array, u: Array) -> None:
    assert problem.limits.contains(x, u)
    assert (np.abs(problem.step(x[None], u[None])[0] - x) < 1e-3 * np.ptp(problem.archive.x, axis=0)).all()


def _point(text: str, n_states: int) -> list[Array]:
    return np.split(np.array([part.split(" = ")[1] for part in text.split(", ")], dtype=float), [n_states])


@_claim(
    "of the archive's #, # lie inside the constraints, and # of those are distinct. At least # are needed"
)
def _too_few(problem, total, inside, distinct, needed):
    rows = problem.inside
    assert (_number(total), _number(inside)) == (len(problem.archive), len(rows))
    assert _number(distinct) == len(np.unique(np.c_[rows.x, rows.u, rows.x_next], axis=0)) < _number(needed)


@_claim(
    "@ takes only # values in the rows inside the constraints, and nothing is known between. Log at least #"
)
def _levels(problem, name, count, needed):
    assert len(np.unique(problem.columns[name])) == _number(count) < _number(needed)


@_claim(r"(no|at most [\d,]+) rows within the limits (have .*?\d)\.(?: |$)")
def _gap(problem, few, where):
    assert rows_in_gap(where, problem.columns).sum() <= (0 if few == "no" else _number(few.split()[-1]))


@_claim(r"all rows (?:within the limits )?lie to one side of the operating point, in @ = #")
def _one_side(problem, name, value):
    assert len(set(problem.columns[name] > _number(value))) == 1


@_claim("@ and @ lie on a circle of radius #")
def _circle(problem, first, second, radius):
    assert np.hypot(problem.columns[first], problem.columns[second]) == pytest.approx(
        _number(radius), rel=0.01
    )


@_claim("readings of @ repeat: it stays exactly the same in # of the # rows, and changes about every # rows")
def _repeats(problem, name, same, total, period):
    changes = np.flatnonzero((problem.archive.x_next != problem.archive.x)[:, problem.state(name)])
    assert (_number(total), _number(same)) == (len(problem.archive), len(problem.archive) - len(changes))
    assert _number(period) == pytest.approx(np.diff(changes).mean(), rel=0.05)


@_claim(r"cuts the error of a linear fit of @ from # to # .*action=\['@\[\+1\]'\]")
def _late(problem, name, before, after, action):
    assert _number(before) == pytest.approx(problem.linear_error(name, (action, 0)), rel=0.05)
    assert _number(after) == pytest.approx(problem.linear_error(name, (action, 1)), rel=0.05)


@_claim(r"Add ('.*') to the state: that cuts the error of @ from # to # ")
def _lags(problem, lags, name, before, after):
    present = [(action, 0) for action in problem.archive.action_names]
    lagged = [(column, int(shift)) for column, shift in re.findall(r"'(\w+)\[(-\d+)\]'", lags)]
    assert _number(before) == pytest.approx(problem.linear_error(name, *present), rel=0.15)
    assert _number(after) == pytest.approx(problem.linear_error(name, *present, *lagged), rel=0.15)


@_claim("No input moves @, and it wanders by up to # a step")
def _wanders(problem, name, most):
    steps = (problem.inside.x_next - problem.inside.x)[:, problem.state(name)]
    assert _number(most) == pytest.approx(np.abs(steps).max(), rel=0.1)


@_claim(r"@ wraps around, by a full turn of #, in ROWS")
def _wraps(problem, name, turn, shown, more):
    steps = np.abs(problem.archive.x_next - problem.archive.x)[:, problem.state(name)]
    wrapped = (steps > _number(turn) / 2) & problem.limits.contains(problem.archive.x, problem.archive.u)
    assert steps[wrapped] == pytest.approx(_number(turn), rel=0.05)
    _assert_lists(np.flatnonzero(wrapped), shown, more)


@_claim(r"about 0, that is \(@ \+ #\) % # - #")
def _unwrapped(problem, name, half, turn, again):
    x, x_next = (
        (column[:, problem.state(name)] + _number(half)) % _number(turn) - _number(again)
        for column in (problem.archive.x, problem.archive.x_next)
    )
    assert np.abs(x_next - x).max() < 0.05 * _number(turn)


@_claim("jumps far from that of all similar rows in ROWS")
def _jumps(problem, shown, more):
    is_far = (np.abs(problem.noise) > 0.05 * np.ptp(problem.archive.x, axis=0)).any(axis=1)
    _assert_lists(np.flatnonzero(is_far), shown, more)


@_claim(r"x_eq = [] is on or outside the limit @ ([<>])= #")
def _outside(problem, x_eq, name, side, limit):
    j, (low, high) = problem.state(name), problem.limits.bounds()
    assert _number(limit) == pytest.approx((high if side == "<" else low)[j], rel=1e-3)
    assert not low[j] < _vector(x_eq)[j] < high[j]


@_claim("The operating point (.*?) is far from rest: the state moves by [] a step")
def _moves(problem, point, step):
    x, u = _point(point, problem.archive.n_states)
    error = problem.step(x[None], u[None])[0] - x - _vector(step)
    assert (np.abs(error) < 1e-3 * np.ptp(problem.archive.x, axis=0)).all()


@_claim(r"The nearest rest point is (.*?)\. ")
def _rest(problem, point):
    _assert_rests(problem, *_point(point, problem.archive.n_states))


@_claim("gives a certificate about the rest point x_eq = [], u_eq = []")
def _auto(problem, x_eq, u_eq):
    _assert_rests(problem, _vector(x_eq), _vector(u_eq))
    assert problem.certify(x_eq="auto", u_eq=None).x_eq == pytest.approx(_vector(x_eq), rel=1e-3)


@_claim("the mode with eigenvalue #, mostly in @, cannot be stabilised")
def _mode(problem, eigenvalue, name):
    j, scale = problem.state(name), np.ptp(np.c_[problem.archive.x, problem.archive.u], axis=0)
    slopes = (
        problem.step(*np.hsplit(1e-6 * np.diag(scale), [problem.archive.n_states]))[:, j] / scale[j] / 1e-6
    )
    assert slopes == pytest.approx(_number(eigenvalue) * np.eye(len(scale))[j], abs=2e-3)


@_claim("The disturbance bound is [] a step, and the most that could be borne is about []")
def _too_noisy(problem, bound, borne):
    largest, bound, borne = np.abs(problem.noise).max(axis=0), _vector(bound), _vector(borne)
    assert ((0.9 * largest < bound) & (bound < 4 * largest) & (borne < bound)).all()
    # The claim is for a linear plant, so least squares gives the model to try it on.
    rows, (low, high) = problem.inside, problem.limits.bounds()
    A, B = np.hsplit(
        np.linalg.lstsq(np.c_[rows.x, rows.u], problem.step(rows.x, rows.u))[0].T, [rows.n_states]
    )
    G, q = (high - low)[: rows.n_states], 1 / (high - low)[: rows.n_states]
    si.design(si.LureModel(A, B, G, q, lipschitz=0, disturbance=0.85 * borne), problem.limits, enlarge=False)


@_claim("The noisiest are ROWS")
def _noisiest(problem, shown, _):
    sizes = np.abs(problem.noise / np.ptp(problem.archive.x, axis=0)).max(axis=1)
    assert sizes[_vector(shown).astype(int)].min() >= 0.85 * np.sort(sizes)[-5]


@_claim("the log hardly shows @ changing by more than # a step")
def _changes(problem, name, most):
    changes = np.diff(problem.archive.u[:, problem.archive.action_names.index(name)])
    assert 0 < min((changes > _number(most)).mean(), (changes < -_number(most)).mean()) < 0.1


@_claim("risk=# could be met")
def _risk(problem, risk):
    assert problem.certify(risk=_number(risk)).risk <= _number(risk)


@_claim("No risk up to # would help")
def _no_risk(problem, risk):
    with pytest.raises(si.NotCertifiable):
        problem.certify(risk=_number(risk))


@_claim("Successive errors of @ have a correlation of #")
def _correlation(problem, name, correlation):
    errors = problem.noise[:, problem.state(name)]
    assert _number(correlation) == pytest.approx(np.corrcoef(errors[1:], errors[:-1])[0, 1], abs=0.08)


@_claim(
    "too short to show risk=#: its # distinct rows in the covered region show no less than #. About # times"
)
def _too_short(problem, asked, rows, least, factor):
    assert _number(asked) == problem.options["risk"]
    assert 0.9 * len(problem.inside) < _number(rows) <= len(problem.inside)
    assert problem.certify(risk=_number(least)).risk <= _number(least)
    assert _number(factor) == pytest.approx(_number(least) / _number(asked), rel=0.03)


@_claim("the error of @ persists for about # steps, so the rows show only # independent values")
def _persists(problem, name, steps, values):
    errors, lag = problem.noise[:, problem.state(name)], int(_number(steps) / 10)
    assert np.corrcoef(errors[lag:], errors[:-lag])[0, 1] > 0.5
    assert _number(steps) * _number(values) == pytest.approx(len(problem.inside), rel=0.15)
