"""Parquet, Excel, NumPy and MATLAB files."""

import datetime
import struct
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.io import savemat

from safe_init import Archive, BadData, read_log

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


@pytest.mark.parametrize("dtype", [object, str, "string[python]", "Float64", "category", "float64[pyarrow]"])
def test_types_of_column(dtype):
    assert_same(read_log(FRAME.astype(dtype), state=["a", "b"], action="u"))


@pytest.mark.parametrize("dtype", [object, "string[python]", "string[pyarrow]"])
def test_a_frame_of_text_is_left_as_it_was(dtype):
    frame = pd.DataFrame({"x": ["1 000", "2", None, "-", "5"], "u": ["0,5"] * 5}, dtype=dtype)
    before = frame.copy()
    assert read_log(frame, state="x", action="u").x.tolist() == [[1000]]
    pd.testing.assert_frame_equal(frame, before)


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


def test_a_sheet_whose_cells_hold_commas_quotes_and_line_breaks(tmp_path):
    rows = [["note", "u\n(V)", "th"], ['a, "b",\n1,2,3', 1, 2], ['"', 3, 4]]
    assert read_log(workbook(tmp_path / "a.xlsx", data=rows), state="th", action="u (V)").x_next.item() == 4
    with pytest.raises(BadData, match="row 4: 'x'"):
        read_log(workbook(tmp_path / "b.xlsx", data=[*rows, ["", 5, "x"]]), state="th", action="u (V)")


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


def test_a_simulink_scope(tmp_path):
    signals = np.array(
        [(X, 2, "y"), (COLUMNS["u"], 1, "u")], [("values", "O"), ("dimensions", "O"), ("label", "O")]
    )
    savemat(tmp_path / "log.mat", {"Scope": {"time": COLUMNS["Time"], "signals": signals}})
    first, second = "Scope.signals[0].values", "Scope.signals[1].values"
    for state, action in (("y", "u"), (first, second), ([f"{first}[0]", f"{first}[1]"], second)):
        archive = read_log(tmp_path / "log.mat", state=state, action=action)
        assert_same(archive)
        assert archive.clocks == ("Scope.time",)


def test_a_struct_for_each_sample(tmp_path):
    savemat(
        tmp_path / "log.mat",
        {"log": np.array(list(zip(X, COLUMNS["u"], strict=True)), [("x", "O"), ("u", "O")])},
    )
    assert_same(read_log(tmp_path / "log.mat", state="log.x", action="log.u"))


def test_each_struct_has_its_own_clock(tmp_path):
    savemat(tmp_path / "log.mat", {"first": COLUMNS | {"Time": [0, 1, 2, 9, 10, 11]}, "second": COLUMNS})
    assert_same(read_log(tmp_path / "log.mat", state=["second.a", "second.b"], action="second.u"))
    assert read_log(tmp_path / "log.mat", state="first.a", action="first.u").skipped == 1


def matlab_object(name):
    """The bytes of a variable that holds a timeseries: flags of the opaque class, three names, and an id."""

    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    flags = [element(6, struct.pack("<II", kind, 0)) for kind in (17, 13)]
    reference = flags[1] + element(5, struct.pack("<ii", 1, 1)) + element(1, b"") + element(6, bytes(4))
    names = b"".join(element(1, text) for text in (name, b"MCOS", b"timeseries"))
    return element(14, flags[0] + names + element(14, reference))


def test_an_object_does_not_hide_the_arrays_beside_it(tmp_path):
    savemat(path := tmp_path / "log.mat", COLUMNS)
    content = path.read_bytes()
    path.write_bytes(content[:128] + matlab_object(b"out") + content[128:] + matlab_object(b"more"))
    assert_same(read_log(path, state=["a", "b"], action="u"))
    with pytest.raises(BadData, match=r"no column 'out'.*MATLAB objects.*as arrays"):
        read_log(path, state="out", action="u")


def test_an_old_matlab_file(tmp_path):
    savemat(tmp_path / "log.mat", COLUMNS, format="4")
    assert_same(read_log(tmp_path / "log.mat", state=["a", "b"], action="u"))


def test_a_folder_of_parquet_files_is_joined_only_by_its_clock(tmp_path):
    for number, rows in ((9, FRAME[:3]), (10, FRAME[3:])):
        rows.to_parquet(tmp_path / f"part-{number}.parquet")
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "._part-9.parquet").touch()
    assert_same(read_log(tmp_path, state=["a", "b"], action="u"))
    assert read_log(tmp_path, state="a", action="u", time=False).u.ravel().tolist() == [0, 1, 0, 1]


def test_a_partitioned_folder(tmp_path):
    FRAME.assign(run=[1, 1, 1, 2, 2, 2]).to_parquet(tmp_path / "log.parquet", partition_cols=["run"])
    archive = read_log(tmp_path / "log.parquet", state="a", action="u", episode="run")
    np.testing.assert_array_equal(archive.x[:, 0], X[[0, 1, 3, 4], 0])


def test_a_folder_of_other_files(tmp_path):
    FRAME.to_csv(tmp_path / "log.csv")
    with pytest.raises(BadData, match=r"is a folder.*Name the files"):
        read_log(tmp_path, state="a", action="u")


def test_a_sheet_with_no_header(tmp_path):
    FRAME.to_excel(tmp_path / "log.xlsx", header=False, index=False)
    assert_same(read_log(tmp_path / "log.xlsx", state=["column[1]", "column[2]"], action="column[3]"))


@pytest.mark.parametrize(
    "write",
    [
        lambda seconds: (
            datetime.datetime(2024, 3, 4, 23, 59, 59, 900_000) + datetime.timedelta(seconds=seconds)
        ),
        lambda seconds: datetime.timedelta(hours=24, seconds=seconds - 0.1),
        lambda seconds: (datetime.datetime.min + datetime.timedelta(seconds=seconds)).time(),
    ],
    ids=["dates", "durations", "times of day"],
)
@pytest.mark.parametrize("rate", [256, 2000])
def test_a_sheet_keeps_its_times_to_less_than_a_millisecond(tmp_path, write, rate):
    rows = [["time", "x", "u"], *([write(k / rate), k, 0] for k in range(301) if k != 100)]
    archive = read_log(workbook(tmp_path / "log.xlsx", data=rows), state="x", action="u")
    assert (len(archive), archive.skipped, archive.dt) == (298, 1, pytest.approx(1 / rate, rel=3e-5))


@pytest.mark.parametrize("step", ["10ms", "1s", "5min", "1h"])
def test_durations_that_a_sheet_holds_as_plain_days_are_not_taken_for_seconds(tmp_path, step):
    FRAME.assign(Time=pd.timedelta_range(0, periods=6, freq=step)).to_excel(tmp_path / "log.xlsx")
    archive = read_log(tmp_path / "log.xlsx", state=["a", "b"], action="u", time="Time")
    assert_same(archive)
    assert archive.dt in (None, pd.Timedelta(step).total_seconds())


ZEROS = {"a": np.zeros(10_000), "u": np.zeros(10_000)}
LARGE = {
    "log.npz": (lambda path: np.savez_compressed(path, **ZEROS), "arrays.MAX_BYTES"),
    "log.mat": (lambda path: savemat(path, ZEROS, do_compression=True), "matlab.MAX_BYTES"),
    "struct.mat": (lambda path: savemat(path, {"rig": ZEROS}, do_compression=True), "matlab.MAX_BYTES"),
    "log.parquet": (pd.DataFrame(ZEROS).to_parquet, "parquet.MAX_UNPACKED_BYTES"),
    "rows.parquet": (pd.DataFrame(ZEROS).to_parquet, "parquet.MAX_ROWS"),
    "folder": (lambda path: FRAME.to_parquet(path, partition_cols=["a"]), "parquet.MAX_BYTES"),
    "log.xlsx": (FRAME.to_excel, "workbook.MAX_BYTES"),
    "wide.xlsx": (lambda path: FRAME.to_excel(path, startcol=2000), "workbook._MOST_CELLS"),
}


@pytest.mark.parametrize("name", LARGE)
def test_limits_hold_for_packed_files(tmp_path, monkeypatch, name):
    write, limit = LARGE[name]
    write(tmp_path / name)
    monkeypatch.setattr(f"safe_init.data.tables.{limit}", 9000)
    with pytest.raises(BadData, match="more than 9,000"):
        read_log(tmp_path / name, state="a", action="u")


def test_an_array_that_claims_too_much_is_refused_before_allocating(tmp_path):
    with zipfile.ZipFile(tmp_path / "log.npz", "w") as members, members.open("a.npy", "w") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**10,)}
        )
    with pytest.raises(BadData, match=r"damaged.*claims the shape"):
        read_log(tmp_path / "log.npz", state="a", action="u")
