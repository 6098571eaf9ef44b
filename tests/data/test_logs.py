"""Which rows become transitions."""

import numpy as np
import pandas as pd
import pytest

from safe_init import BadData, read_log


def counting(rows=None, **columns):
    """A log in which x is the row's number and u is 100 more."""
    rows = rows or len(next(iter(columns.values())))
    return pd.DataFrame({"x": np.arange(rows), "u": 100.0 + np.arange(rows), **columns})


def starts(log, **options):
    return read_log(log, state="x", action="u", **options).x.ravel().tolist()


def test_lags():
    archive = read_log(counting(4), state=["x", "x[-2]", "u[-1]"], action=["u"])
    assert archive.x.tolist() == [[2, 0, 101]]
    assert archive.u.tolist() == [[102]]
    assert archive.x_next.tolist() == [[3, 1, 102]]
    assert (archive.state_names, archive.skipped) == (("x", "x[-2]", "u[-1]"), 0)


def test_an_action_logged_with_the_state_it_led_to():
    assert read_log(counting(3), state="x", action="u[+1]").u.ravel().tolist() == [101, 102]


def test_a_column_that_is_named_like_a_lag_is_taken_as_it_is():
    archive = read_log(counting(**{"x[-1]": [7, 8, 9]}), state=["x", "x[-1]"], action="u")
    assert archive.x.tolist() == [[0, 7], [1, 8]]


def test_rows_that_are_whole_transitions_may_be_in_any_order():
    archive = read_log(counting(t=[5, 3, 1], y=[7, 8, 9]), state="x", action="u", next_state="y")
    assert (archive.x_next.ravel().tolist(), archive.skipped) == ([7, 8, 9], 0)


@pytest.mark.parametrize("seed", range(20))
def test_random_logs_against_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    rows, lag = 300, int(rng.integers(1, 4))
    ticks = np.cumsum(rng.choice([1, 2, 50, -20], rows, p=[0.94, 0.02, 0.02, 0.02]))
    run = np.cumsum(rng.random(rows) < 0.03)
    x, u = np.where(rng.random((2, rows)) < 0.03, np.nan, rng.normal(size=(2, rows)))
    expected = [
        window
        for k in range(lag, rows - 1)
        if np.isfinite(window := [x[k], x[k - lag], u[k], x[k + 1], x[k + 1 - lag]]).all()
        and all(ticks[j + 1] - ticks[j] == 1 and run[j + 1] == run[j] for j in range(k - lag, k + 1))
    ]
    log = {"x": x, "u": u, "run": run, "clock": 0.02 * (ticks + rng.uniform(-0.03, 0.03, rows))}
    archive = read_log(log, state=["x", f"x[-{lag}]"], action="u", episode="run", time="clock")
    assert np.hstack([archive.x, archive.u, archive.x_next]).tolist() == expected
    assert archive.skipped == rows - 1 - lag - len(expected)
    assert archive.dt == pytest.approx(0.02, rel=0.005)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, pd.NaT, "", "None", "null", "#N/A"])
@pytest.mark.parametrize("dtype", [None, object, "category"])
@pytest.mark.parametrize(("a", "b"), [("a", "b"), (1, 2)])
def test_episodes_and_missing_labels(a, b, missing, dtype):
    labels = pd.Series([a, a, b, b, missing, missing, a, a], dtype=dtype)
    assert starts(counting(run=labels), episode="run") == [0, 2, 6]


def test_labels_differ_by_case_but_not_by_unicode_form():
    assert starts(counting(run=["\u00e9", "e\u0301", "É", "É"]), episode="run") == [0, 2]


def test_a_flag_that_is_written_only_where_it_is_set():
    assert starts(counting(done=pd.Series([None, None, True, None, None], dtype=object))) == [0, 3]


def test_signals_that_are_stamped_apart_are_read_once_they_are_aligned_as_advised():
    states = pd.DataFrame({"time": 0.01 * np.arange(6), "x": np.arange(6)})
    actions = pd.DataFrame({"time": 0.01 * np.arange(6) + 0.002, "u": 100 + np.arange(6)})
    with pytest.raises(BadData, match=r"12 rows.*'x' in 6 and 'u' in 6.*merge_asof.*direction='nearest'"):
        starts(pd.concat([states, actions]).sort_values("time"))
    archive = read_log(pd.merge_asof(states, actions, on="time", direction="nearest"), state="x", action="u")
    assert (archive.u - archive.x).ravel().tolist() == [100] * 5


@pytest.mark.parametrize("kind", [int, bool, float, str, "boolean"])
def test_flags_that_end_an_episode(kind):
    flags = {"terminated": [0, 0, 1, 1, 0, 0, 0, 0, 0], "truncated": [0, 0, 0, 0, 0, 0, 1, 0, 0]}
    log = counting(**{name: pd.Series(flag, dtype=bool).astype(kind) for name, flag in flags.items()})
    assert starts(log) == starts(log, episode=list(flags)) == [0, 4, 7]


def test_a_rollout_with_one_more_state_than_steps():
    assert starts({"x": np.arange(5), "u": np.zeros(4), "dones": np.arange(4) == 1}) == [2, 3]


def test_rows_dropped_from_a_frame_are_not_bridged():
    assert starts(counting(7).drop(3)) == [0, 1, 4, 5]
    assert starts(pd.concat([counting(3), counting(3)])) == [0, 1, 0, 1]
    assert starts(counting(7)[::2]) == [0, 2, 4]
    assert starts(counting(7).set_index(pd.date_range("2024", periods=7, freq="s")).query("x != 3")) == [
        0,
        1,
        4,
        5,
    ]


def test_columns_whose_names_say_what_they_are_count_by_default():
    log = counting(Time=[0, 1, 2, 9, 10, 11], Episode=[0, 0, 0, 0, 0, 1])
    assert starts(log) == [0, 1, 3]
    assert starts(log, time=False, episode=False) == [0, 1, 2, 3, 4]
    assert read_log(log, state="x", action="u").dt is None
    assert starts(counting(T=[20, 19, 25])) == [0, 1]


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%S.%f",
        "%Y-%m-%d %H:%M:%S.%f+01:00",
        "%Y-%m-%d %H:%M:%S,%f",
        "%Y/%m/%d %H:%M:%S.%f",
        "%d.%m.%Y %H:%M:%S,%f",
        "%m/%d/%Y %I:%M:%S.%f %p",
        "%d %b %Y %H:%M:%S.%f",
        "%H:%M:%S.%f",
        "%I:%M:%S.%f %p",
        "%M:%S.%f",
        None,
    ],
)
def test_time_stamps(form):
    stamps = pd.Timestamp("2024-03-04 13:00:59.5") + pd.to_timedelta([0, 1, 2, 3, 9, 10], unit="s") / 4
    log = counting(at=stamps.strftime(form) if form else stamps)
    assert starts(log, time="at") == [0, 1, 2, 4]
    assert read_log(log, state="x", action="u", time="at").dt == 0.25


def test_stamps_that_drop_the_fraction_on_the_second():
    assert starts(
        counting(time=["2024-03-04 10:00:00.5", "2024-03-04 10:00:01", "2024-03-04 10:00:01.5"])
    ) == [0, 1]
    assert starts(counting(time=["4.3.2024 10:00:00.5", "4.3.2024 10:00:01", "4.3.2024 10:00:01.5"])) == [
        0,
        1,
    ]


def test_a_clock_rounded_to_milliseconds_is_even_enough():
    archive = read_log(counting(time=np.round(np.arange(601) / 60, 3)), state="x", action="u", time="time")
    assert (len(archive), archive.dt) == (600, pytest.approx(1 / 60, rel=1e-5))


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (np.cumsum(np.random.default_rng(0).uniform(0.5, 1.5, 100)), "too uneven for a discrete model"),
        (np.r_[np.arange(60), 60 + 2 * np.arange(40)], "row 61.*too uneven"),
        ([0, 0.1, 0.17, 0.35, 0.4], "too uneven"),
        (np.arange(100) // 4, "same time"),
        (np.zeros(100), "same time"),
        (np.arange(100)[::-1], "runs backwards"),
        (["01/02/2024 23:59:59", "02/02/2024 00:00:00"], "row 1: '02/02/2024 00:00:00'.*day or the month"),
        (["2024-02-01 10:00:00", "2024-02-01 10:00:01", "soon"], "row 2: 'soon'.*not a time"),
        (["early", "late"], "row 0: 'early'.*not a time"),
        ([np.nan, np.nan], "'time' has no values"),
    ],
)
def test_clocks_that_are_refused(times, cause):
    with pytest.raises(BadData, match=cause):
        starts(counting(time=times), time="time")


@pytest.mark.parametrize(
    ("name", "start", "step", "dt"),
    [
        ("time", 1_700_000_000, 0.25, 0.25),
        ("time", 1_700_000_000_000, 250, 0.25),
        ("time", 1_700_000_000 * 10**9, 250 * 10**6, 0.25),
        ("Time (ms)", 0, 250, 0.25),
        ("t_µs", 0, 250_000, 0.25),
        ("millis", 0, 250, 0.25),
        ("micros", 0, 250_000, 0.25),
        ("items", 0, 0.25, 0.25),
        ("time", 45355.4, 0.25 / 86400, None),
    ],
)
def test_dt_is_in_seconds(name, start, step, dt):
    archive = read_log(counting(**{name: start + step * np.arange(9)}), state="x", action="u", time=name)
    assert (len(archive), archive.dt) == (8, dt)


def test_dt_can_be_stated():
    assert read_log(counting(tick=[0, 1, 2]), state="x", action="u", time="tick", dt=0.025).dt == 0.025


def test_no_transition_joins_two_logs(tmp_path):
    counting(3).to_csv(tmp_path / "a.csv")
    assert starts([tmp_path / "a.csv", counting(2)]) == [0, 1, 0]


def test_logs_at_different_rates_are_not_joined():
    with pytest.raises(BadData, match=r"Log 2.*different time steps"):
        starts([counting(time=[0, 1, 2]), counting(time=[0, 2, 4])], time="time")
    with pytest.raises(BadData, match=r"Log 2.*different time steps"):
        starts([counting(time=[0, 1, 2]), counting(time=[0, 2, 4])])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"state": []}, "state must list"),
        ({"state": [0]}, r"state must list.*column\[0\]"),
        ({"state": ["x", "X"]}, "the same column"),
        ({"state": ["x", "u"]}, "the same column"),
        ({"state": "x[+1]"}, "in the future"),
        ({"state": "x[1]"}, r"no column 'x\[1\]'"),
        ({"state": "x[-9]"}, "4 rows of data, and one transition takes 10"),
        ({"next_state": ["x", "u"]}, "next_state has 2"),
        ({"episode": "x"}, "no 2 rows follow one another"),
        ({"time": "clock"}, "no column 'clock'"),
        ({"time": 0.1}, "time must be one column's name"),
        ({"decimal": ";"}, "decimal must be"),
        ({"dt": 0}, "positive"),
    ],
)
def test_bad_arguments(options, cause):
    with pytest.raises(BadData, match=cause):
        read_log(counting(4), **{"state": "x", "action": "u"} | options)


@pytest.mark.parametrize(
    ("name", "state", "action", "columns", "clock", "dt"),
    [
        (
            "tclab.txt",
            "Temperature 1 (degC)",
            "Heater 1 (%)",
            (3, 1),
            "Time (sec)",
            pytest.approx(1, rel=0.01),
        ),
        ("cascaded_tanks.csv", "yEst", "uEst", (2, 0), None, None),
        ("heat_exchanger.csv", "th", "q", (2, 1), "ts", None),
    ],
)
def test_the_other_rigs(rig_logs, name, state, action, columns, clock, dt):
    y, u = np.loadtxt(rig_logs / name, delimiter=",", skiprows=1, usecols=columns).T
    archive = read_log(rig_logs / name, state=state, action=action)
    np.testing.assert_array_equal(np.c_[archive.x, archive.u, archive.x_next], np.c_[y[:-1], u[:-1], y[1:]])
    assert (archive.clocks, archive.dt) == ((clock,), dt)


def test_the_unbalanced_disc(disc_log):
    u, th = np.loadtxt(disc_log, delimiter=",").T
    archive = read_log(disc_log, state=["th", "th[-1]", "u[-1]"], action=["u"])
    np.testing.assert_array_equal(archive.x, np.c_[th[1:-1], th[:-2], u[:-2]])
    np.testing.assert_array_equal(archive.x_next, np.c_[th[2:], th[1:-1], u[1:-1]])
