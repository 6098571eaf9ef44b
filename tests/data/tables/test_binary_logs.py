"""Parquet, Excel, NumPy and MATLAB files."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.io import savemat

from safe_init import Archive, BadData, read_log
from safe_init.data.tables import arrays, sources

RNG = np.random.default_rng(0)
COLUMNS = {
    "Time": 0.5 * np.arange(6),
    "a": RNG.normal(size=6),
    "b": RNG.normal(size=6),
    "u": np.arange(6) % 3,
}
FRAME = pd.DataFrame(COLUMNS)
X = FRAME[["a", "b"]].to_numpy()


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def assert_same(archive):
    # Excel keeps 15 or 16 digits.
    np.testing.assert_allclose(np.hstack([archive.x, archive.x_next]), np.hstack([X[:-1], X[1:]]), rtol=1e-14)
    assert archive.u.ravel().tolist() == [0, 1, 2, 0, 1]
    assert archive.skipped == 0


WRITERS = {
    "log.parquet": FRAME.to_parquet,
    "indexed.parquet": FRAME.set_index("Time").to_parquet,
    "log.XLSX": lambda path: FRAME.to_excel(path, engine="openpyxl"),
    "offset.xlsx": lambda path: FRAME.to_excel(path, startrow=3, startcol=2, index=False),
    "log.npz": lambda path: np.savez(path, **COLUMNS, notes=np.array({"by": "rig"}), rate=2.0),
    "columns.npz": lambda path: np.savez(path, **{k: v[:, None].astype(">f8") for k, v in COLUMNS.items()}),
    "rows.mat": lambda path: savemat(path, COLUMNS),
    "columns.mat": lambda path: savemat(path, COLUMNS, oned_as="column", do_compression=True),
    "log.tsv": lambda path: FRAME.to_csv(path, sep="\t"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_formats(tmp_path, name):
    WRITERS[name](tmp_path / name)
    archive = read_log(tmp_path / name, state=["a", "B"], action=["u"], time="time")
    assert_same(archive)
    assert archive.dt == 0.5


@pytest.mark.parametrize("dtype", [object, str, "Float64", "category", "float64[pyarrow]"])
def test_types_of_column(dtype):
    assert_same(read_log(FRAME.astype(dtype), state=["a", "b"], action="u"))


@pytest.mark.parametrize("state", ["obs", ["obs[0]", "obs[1]"]])
def test_a_matrix_is_several_columns(tmp_path, state):
    np.savez(tmp_path / "log.npz", obs=X, u=COLUMNS["u"][:-1])
    savemat(tmp_path / "log.mat", {"obs": X.T, "u": COLUMNS["u"]})
    FRAME.assign(obs=list(X)).to_parquet(tmp_path / "log.parquet")
    for path in tmp_path.iterdir():
        archive = read_log(path, state=state, action="u")
        assert_same(archive)
        assert archive.state_names == ("obs[0]", "obs[1]")


def test_a_lagged_matrix():
    archive = read_log({"obs": X, "u": COLUMNS["u"]}, state=["obs", "obs[1][-1]"], action="u")
    np.testing.assert_array_equal(archive.x, np.c_[X[1:-1], X[:-2, 1]])


def test_a_struct(tmp_path):
    savemat(tmp_path / "log.mat", {"rig": COLUMNS})
    assert_same(read_log(tmp_path / "log.mat", state=["rig.a", "rig.b"], action="rig.u"))
    with pytest.raises(BadData, match=r"no column 'a'.*'rig\.a'"):
        read_log(tmp_path / "log.mat", state="a", action="u")


def test_a_sheet_as_people_fill_it(tmp_path):
    rows = [
        ["Rig 4"],
        [],
        ["U", "th", None],
        ["V", "rad"],
        [1, 0.125],
        [],
        ["2", "0,5"],
        [3, 950],
        [4, 1.002],
    ]
    archive = read_log(workbook(tmp_path / "log.xlsx", data=rows), state="th", action="u")
    assert archive.x_next.ravel().tolist() == [0.5, 950, 1.002]
    assert archive.u.ravel().tolist() == [1, 2, 3]


def test_a_number_that_excel_turned_into_a_date(tmp_path):
    path = workbook(tmp_path / "log.xlsx", data=[["u", "th"], [1, 2], [], [3, datetime.datetime(2024, 5, 1)]])
    with pytest.raises(BadData, match="sheet 'data', row 4: '2024-05-01 00:00:00' in column 'th'"):
        read_log(path, state="th", action="u")


def test_two_sheets_need_a_choice(tmp_path):
    path = workbook(tmp_path / "log.xlsx", a=[["u", "th"], [1, 2], [3, 4]], b=[["u", "th"], [5, 6], [7, 8]])
    with pytest.raises(BadData, match="sheets 'a', 'b'"):
        read_log(path, state="th", action="u")
    with pytest.raises(BadData, match="no sheet 'c'"):
        read_log(path, state="th", action="u", sheet="c")
    assert read_log(path, state="th", action="u", sheet="b").x.item() == 6


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx", ".npz", ".mat"])
@pytest.mark.parametrize("content", [b"", b"u,th\n1,2\n" * 30])
def test_damaged_files(tmp_path, suffix, content):
    (path := tmp_path / f"log{suffix}").write_bytes(content)
    with pytest.raises(BadData, match=f"is damaged, or is not a {suffix} file"):
        read_log(path, state="th", action="u")


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (np.zeros(9), "'u' has 6 rows, but 'x' has 9"),
        (np.zeros((6, 2, 2)), r"shape \(6, 2, 2\)"),
        (np.zeros((6, 0)), r"shape \(6, 0\)"),
        (np.zeros((0, 2)), "'u' has 6 rows"),
        (np.array([{}] * 6), "not a plain array"),
        (np.ones(6) * 1j, "not a number"),
    ],
)
def test_arrays_that_are_refused(tmp_path, x, cause):
    np.savez(tmp_path / "log.npz", x=x, u=np.zeros(6))
    with pytest.raises(BadData, match=cause):
        read_log(tmp_path / "log.npz", state="x", action="u")


def test_a_saved_archive_is_not_read_as_a_time_series(tmp_path):
    Archive(X, COLUMNS["u"], X).save(tmp_path / "archive.npz")
    with pytest.raises(BadData, match=r"Archive\.load"):
        read_log(tmp_path / "archive.npz", state="x", action="u")


def test_limits_hold_for_packed_files(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_BYTES", 10_000)
    monkeypatch.setattr(arrays, "MAX_ROWS", 5)
    np.savez_compressed(tmp_path / "log.npz", a=np.zeros(10_000), u=np.zeros(10_000))
    FRAME.to_parquet(tmp_path / "log.parquet")
    for name, limit in (("log.npz", "10,000 bytes when unpacked"), ("log.parquet", "5 rows")):
        with pytest.raises(BadData, match=limit):
            read_log(tmp_path / name, state="a", action="u")
