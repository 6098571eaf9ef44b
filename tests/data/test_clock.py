"""Which column is the clock, and which time step it shows."""

import numpy as np
import pandas as pd
import pytest

from safe_init import BadData, read_log

TICKS = np.array([0, 1, 2, 3, 53, 54, 55, 56])  # One gap.


def read(columns, **options):
    rows = np.arange(len(next(iter(columns.values()))))
    return read_log(pd.DataFrame({"x": rows, "u": 0, **columns}), state="x", action="u", **options)


UNITS = {
    1: [
        "Time (s)",
        "Time (sec)",
        "time_s",
        "Time/s",
        "T [s]",
        "Elapsed Time (seconds)",
        "seconds",
        "timeSec",
    ],
    1e-3: ["t [ms]", "Time(mS)", "time_boot_ms", "millis", "TimeMS", "Time in milli-seconds", "Time （ms）"],
    1e-6: ["TimeUS", "time_usec", "Timestamp (µs)", "micros", "t_us", "microseconds since boot"],
    1e-9: ["stamp_ns", "Time Stamp [ns]"],
    60: ["Time (min)", "t_min", "Time (min.)"],
    3600: ["time_h", "Time [hours]"],
    86_400: ["datenum", "Time (days)"],
    None: ["time", "timestamp", "t", "elapsed", "__time", "ts", "tout", "X_Value", "times", "sim_time"],
}


@pytest.mark.parametrize(("name", "unit"), [(name, unit) for unit in UNITS for name in UNITS[unit]])
def test_a_clock_is_found_under_its_usual_names(name, unit):
    archive = read({name: 0.25 * TICKS})
    assert (archive.x.ravel().tolist(), archive.skipped) == ([0, 1, 2, 4, 5, 6], 1)
    assert (archive.clocks, archive.dt) == ((name,), unit and pytest.approx(0.25 * unit))
    assert repr(name) in repr(archive)


@pytest.mark.parametrize("name", ["T", "Ts", "T_s", "T_min", "t (°C)", "th", "rise_time", "speed (m/s)", "s"])
def test_other_names_are_no_clock_even_if_their_values_rise(name):
    archive = read({name: TICKS})
    assert (len(archive), archive.clocks, archive.dt) == (7, (None,), None)
    assert "no clock" in repr(archive)


@pytest.mark.parametrize("name", ["time_ms", "elapsed", "duration", "ts"])
def test_a_latency_or_a_constant_is_no_clock(name):
    for values in (np.random.default_rng(0).uniform(1, 2, 100), np.full(100, 0.1)):
        assert read({name: values}).clocks == (None,)


def test_of_several_the_clock_is_one_that_advances_and_shows_its_unit():
    coarse = {"date": ["2024-03-04"] * 8, "time": ["10:00:00"] * 8}
    assert read(coarse | {"Elapsed (s)": 0.01 * TICKS}).clocks == ("Elapsed (s)",)
    assert read({"t": np.arange(8), "Time (s)": 0.01 * TICKS}).clocks == ("Time (s)",)


def test_a_faulty_clock_is_reported_and_not_passed_over():
    for times, cause in (
        (np.arange(40) // 4, "same time"),
        (-np.arange(40), "backwards"),
        ([0, "soon", 2], "soon"),
    ):
        with pytest.raises(BadData, match=cause):
            read({"Time (s)": times})


def test_a_clock_beside_each_signal(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("Time (s),x,Time (s),u\n0,0,0,0\n1,1,1,0\n2,2,2,0\n")
    assert read_log(path, state="x", action="u").dt == 1
    path.write_text("Time (s),x,Time (s),u\n0,0,0,0\n1,1,2,0\n2,2,4,0\n")
    with pytest.raises(BadData, match="their times differ"):
        read_log(path, state="x", action="u")


def test_a_clock_that_restarts_often():
    assert read({"Time (s)": np.tile([0, 0.1, 0.2], 20)}).skipped == 19


@pytest.mark.parametrize(
    ("name", "start", "step"),
    [
        ("timestamp", 52_000_000, 4000),  # Microseconds since boot.
        ("timestamp", 1_700_000_000, 4000),  # The same after half an hour, when they look like Unix time.
        ("timestamp", 1_700_000_000_000, 4_000_000),  # Nanoseconds since boot.
        ("time", 0, 1),  # Perhaps a count of steps.
        ("time", 739_315.4, 0.01 / 86_400),  # MATLAB's datenum.
        ("time", 739_315.0, 1 / 24),
        ("time", 45_355.4, 1 / 1440),  # Excel's days.
        ("Time (0.1 s)", 0, 0.5),
        ("Time (samples)", 0, 0.5),
    ],
)
def test_a_unit_that_is_not_shown_is_not_guessed(name, start, step):
    for time in (None, name):
        archive = read({name: start + step * TICKS}, time=time)
        assert (len(archive), archive.clocks, archive.dt) == (6, (name,), None)


def test_a_row_of_units_shows_the_unit(tmp_path):
    (tmp_path / "log.csv").write_text("Time,x,u\nms,m,V\n0,0,0\n2.5,1,0\n5,2,0\n")
    for time in (None, "Time"):
        assert read_log(tmp_path / "log.csv", state="x", action="u", time=time).dt == 0.0025


DURATIONS = pd.to_timedelta(10 * TICKS, unit="ms")


@pytest.mark.parametrize(
    "columns",
    [
        {"whenever": DURATIONS},
        {"whenever": pd.Timestamp("2024-03-04", tz="UTC") + DURATIONS},
        {"elapsed": DURATIONS.astype(str)},
        {"elapsed": [duration.isoformat() for duration in DURATIONS]},
        {"Time": [f"{tick / 100} sec" for tick in TICKS]},
    ],
)
def test_durations_and_dates_carry_their_unit(columns):
    archive = read(columns)
    assert (len(archive), archive.dt) == (6, 0.01)


def test_logs_are_joined_only_if_their_rates_can_agree():
    def join(*clocks):
        logs = [{"x": TICKS, "u": TICKS, name: step * TICKS} for name, step in clocks]
        return read_log(logs, state="x", action="u")

    assert join(("Time (s)", 0.01), ("t_ms", 10)).clocks == ("Time (s)", "t_ms")
    assert join(("timestamp", 10_000), ("Time (s)", 0.01)).dt == 0.01
    with pytest.raises(BadData, match=r"0\.01 s and 0\.05 s"):
        join(("Time (s)", 0.01), ("Time (s)", 0.05))
    with pytest.raises(BadData, match=r"Log 3.*0\.01 s and 50 in an unstated unit"):
        join(("other", 1), ("Time (s)", 0.01), ("time", 50))


@pytest.mark.parametrize("rate", [128, 240, 256, 300, 400, 450])
def test_rounding_to_milliseconds_loses_no_step_and_hides_no_gap(rate):
    rng = np.random.default_rng(rate)
    ticks = np.flatnonzero(rng.random(1000) > 0.01)
    archive = read({"Time (s)": np.round(rng.uniform(0, 100) + ticks / rate, 3)})
    np.testing.assert_array_equal(archive.x[:, 0], np.flatnonzero(np.diff(ticks) == 1))
    assert archive.dt == pytest.approx(1 / rate, rel=2e-3)


def test_a_change_of_rate_is_not_taken_for_rounding():
    with pytest.raises(BadData, match="too uneven"):
        read({"t_ms": np.cumsum([4] * 70 + [3] * 30)})
