"""The arrays and files of other libraries: Arrow, Parquet, Awkward, pandas and SciPy."""

import subprocess
import sys

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from command_support import command  # noqa: F401

from dpc import Ragged, api, segmented
from dpc.tools.compare import as_lists

ROWS = [[1, 2], [], [3], [4, 5, 6]]
EVENTS = [[{"a": 1, "b": 0.5, "note": None}], [], [{"a": 2, "b": 1.5, "note": "x"}]]
WANTED = [[{"a": 1, "b": 0.5}], [], [{"a": 2, "b": 1.5}]]
PAIR = "{a: i32, b: f32}"
C, INDEX = ak.contents, ak.index.Index64


def identity(type):
    return api.compile(f"entry main (x: {type}) = x", "interp").main


def through(value, type):
    main = identity(type)
    return as_lists(main(value), main.result)


class Exporter:
    """Stands for Polars, DuckDB and the others that only have Arrow's stream interface."""

    def __arrow_c_stream__(self, requested_schema=None):
        return pa.table({"b": [0.5], "a": [1]}).__arrow_c_stream__(requested_schema)


@pytest.mark.parametrize(
    ("value", "type", "expected"),
    [
        (pa.array(ROWS), "[][?]i32", ROWS),
        (pa.array(ROWS, pa.large_list(pa.int8()))[2:], "[][?]f32", ROWS[2:]),
        (pa.array(ROWS, pa.list_view(pa.int8()))[1:], "[][?]i8", ROWS[1:]),
        (pa.array([[None], None, [1], [None]])[2:3], "[][?]i8", [[1]]),
        (pa.chunked_array([pa.array(ROWS)[1:], [], ROWS]), "[][?]i32", ROWS[1:] + ROWS),
        (pa.chunked_array([], pa.list_(pa.int8())), "[][?]i32", []),
        (pa.array([[], []]), f"[][?]{PAIR}", [[], []]),
        (pa.array([[1, 2], [3, 4]], pa.list_(pa.int8(), 2))[1:], "[][2]i32", [[3, 4]]),
        (pa.array([True] * 9 + [False, True])[9:], "[]bool", [False, True]),
        (pa.array(["no", "é", ""])[1:], "[][?]u8", [[195, 169], []]),
        (pa.array(["on", "#b", "#a"]).dictionary_encode()[1:], "[](#a | #b)", ["#b", "#a"]),
        (pa.array(EVENTS)[1:], f"[][?]{PAIR}", WANTED[1:]),
        (pa.table({"events": EVENTS}), f"[][?]{PAIR}", WANTED),
        (pa.table({"b": [[0.5], [], [1.5]], "a": [[1], [], [2]]}), f"[][?]{PAIR}", WANTED),
        (pa.record_batch({"c": [None], "b": [0.5], "a": [1]}), f"[]{PAIR}", WANTED[0]),
        (pa.table({"b": [0.5], "a": [1]}), "[](f32, i32)", [(0.5, 1)]),
        (pa.table({"b": [0.5], "a": [1]}), "{a: []i32, b: []f32}", {"a": [1], "b": [0.5]}),
        (Exporter(), f"[]{PAIR}", WANTED[0]),
        (ak.Array(ROWS)[1:], "[][?]i32", ROWS[1:]),
        (ak.Array(ROWS)[[3, 0], 1:], "[][?]i32", [[5, 6], [2]]),
        (ak.Array([None, [1, 2], [3]])[1:], "[][?]i32", [[1, 2], [3]]),
        (ak.Array(EVENTS)[::-1], f"[][?]{PAIR}", WANTED[::-1]),
        (ak.from_arrow(pa.table({"events": EVENTS})), f"[][?]{PAIR}", WANTED),
        (ak.to_regular(ak.Array([[(1, 2)], [(3, 4)]])), "[][1](i8, i8)", [[(1, 2)], [(3, 4)]]),
        (ak.Array(["#b", "#a"]), "[](#a | #b)", ["#b", "#a"]),
        (ak.Record({"a": 1, "b": ROWS}), "{a: i8, b: [][?]i8}", {"a": 1, "b": ROWS}),
        ([ak.Array([1]), pa.array([2, 3])], "[][?]i8", [[1], [2, 3]]),
        (Ragged(pa.array([1, 2]), ak.Array(ROWS)), "[][?][?]i8", [[[]]]),
        (pd.DataFrame({"a": [1], "b": [0.5], "c": [object()]}), f"[]{PAIR}", WANTED[0]),
        (pa.table({"events": EVENTS}).to_pandas(), f"[][?]{PAIR}", WANTED),
        (pd.Series(["a", "bc"], dtype="string"), "[][?]u8", [[97], [98, 99]]),
    ],
)
def test_arguments(value, type, expected):
    assert through(value, type) == expected


def test_nan_in_pandas_is_a_number():
    assert np.isnan(through(pd.DataFrame({"x": [np.nan]}), "[]f64")).all()


def broken(make, at, offset):
    """An array whose offsets went bad after its library had checked them."""
    offsets = np.array([0, 1, 2, 3], np.int32)
    made = make(offsets, np.arange(3, dtype=np.int32))
    getattr(made, "indptr", offsets)[at] = offset
    return made


def arrow_lists(offsets, values):
    return pa.ListArray.from_arrays(offsets, values)


def awkward_lists(offsets, values):
    return ak.Array(C.ListOffsetArray(ak.index.Index32(offsets), C.NumpyArray(values)))


def csc(offsets, values):
    return scipy.sparse.csc_array((values, values, offsets))


def csr(offsets, values):
    return scipy.sparse.csr_array((values, values, offsets))


@pytest.mark.parametrize("make", [arrow_lists, awkward_lists, csc, csr])
@pytest.mark.parametrize(("at", "offset"), [(0, -1), (1, 2**30), (2, -(2**30)), (3, 9), (3, 0)])
def test_malformed_offsets(make, at, offset):
    type = "[][?](i32, i32)" if make in (csc, csr) else "[][?]i32"
    with pytest.raises(ValueError, match=r"argument x: .*(?i:offset|index)"):
        identity(type)(broken(make, at, offset))


@pytest.mark.parametrize(
    ("value", "type", "kind", "message"),
    [
        (pa.array([[1], None]), "[][?]i32", ValueError, "x[1]: this is null"),
        (pa.chunked_array([ROWS, [[1, None]]]), "[][?]i32", ValueError, "x[4][1]: this is null"),
        (pa.table({"a": [1, None], "b": [1, 2]}), f"[]{PAIR}", ValueError, "x[1].a: this is null"),
        (pa.table({"e": EVENTS}), "[][?]{note: [?]u8}", ValueError, "x[0].e[0].note: this is null"),
        (ak.Array([[], [{"a": None, "b": 1}]]), f"[][?]{PAIR}", ValueError, "x[1][0].a: this is"),
        (pd.DataFrame({"n": [1, None]}, dtype="Int64"), "[]i8", ValueError, "x[1].n: this is null"),
        (pa.table({"a": [1], "c": [1]}), f"[]{PAIR}", TypeError, "missing from the columns a, c"),
        (pa.table({"a": [1]}), f"[]{PAIR}", TypeError, "the field `b`"),
        (pa.table({"a": [1], "c": [1]}), "[]i32", TypeError, "columns a, c; choose one"),
        (pa.table([[1], [2], [3]], list("aab")), f"[]{PAIR}", ValueError, "several columns"),
        (pa.array([1], pa.timestamp("s")), "[]i64", TypeError, "Arrow's timestamp[s]"),
        (pa.array(["a"]), "[]i64", TypeError, "got an array of lists or strings"),
        (pa.array([[1], [300]]), "[][?]i8", ValueError, "x[1][0]: 300 does not fit"),
        (ak.Array([1, [2]]), "[]i32", TypeError, "Awkward's union"),
        (C.ListArray(INDEX([-9]), INDEX([1]), C.NumpyArray([1])), "[][?]i8", ValueError, "valid"),
    ],
)
def test_misfits(value, type, kind, message):
    with pytest.raises(kind) as caught:
        identity(type)(value)
    assert message in str(caught.value)


def test_numbers_are_shared_in_both_directions():
    columns, values = np.array([0, 1, 1], np.int32), np.arange(3.0)
    rows, main = Ragged([0, 2, 3], (columns, values)), identity("[][?](i32, f64)")
    table = pa.table({"rows": rows.to_arrow()})
    for other in (rows.to_arrow()[1:], table, rows.to_awkward()[1:], rows.to_scipy((2, 2))):
        first, second = main.convert(0, other)
        assert np.shares_memory(first.data, columns) and np.shares_memory(second.data, values)


def test_exports_have_the_types_of_their_libraries():
    rows = identity(f"[][?][1]{PAIR}")([[[{"a": 1, "b": 2}]], []])
    assert str(rows.to_awkward().type) == "2 * var * 1 * {a: int32, b: float32}"
    assert rows.to_arrow().to_pylist() == rows.to_awkward().to_list() == rows.tolist()


def test_to_scipy_is_checked_and_leaves_the_rows_alone():
    rows = Ragged.from_lists([[(1, 2.0), (0, 3.0), (1, 4.0)]])
    matrix = rows.to_scipy((1, 2))
    matrix.sum_duplicates()
    assert (matrix.toarray().tolist(), rows.values[1].tolist()) == ([[3, 6]], [2, 3, 4])
    with pytest.raises(ValueError, match=r"column 1 is outside the shape \(1, 1\)"):
        rows.to_scipy((1, 1))


def test_the_library_takes_them_too(monkeypatch):
    monkeypatch.setenv("DPC_BACKEND", "interp")
    assert segmented.lengths(pa.array(ROWS)).tolist() == [2, 0, 1, 3]
    assert segmented.sort(ak.Array(np.array([2, 1], np.float16))).tolist() == [1, 2]


def test_extras_load_only_when_used_and_are_named_when_missing(tmp_path):
    script = """
import sys, dpc
assert not {"pyarrow", "awkward", "dask", "pandas", "scipy"} & set(sys.modules)
sys.modules.update(pyarrow=None, awkward=None, dask=None)
rows = dpc.Ragged([0], [])
for use in (rows.to_arrow, rows.to_awkward, lambda: dpc.dask):
    try:
        use()
    except ImportError as error:
        print(error.hint)
"""
    out = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path)
    assert out.splitlines() == [f"pip install 'dpc[{e}]'" for e in ("arrow", "awkward", "dask")]


# Files


def test_columns_of_files(dpc):
    table = pa.table({"xs": [7, 8], "rows": [[1], []], "holes": [1, None]})
    pq.write_table(table, "t.parquet", row_group_size=1)
    pq.write_to_dataset(table, "set.parquet", partition_cols=["xs"])
    with pa.ipc.new_stream("t.arrow", table.schema) as stream:
        stream.write_table(table)
    for name in ("t.parquet", "set.parquet/", "t.arrow"):
        assert dpc(f"run p.dp 2 {name}:rows")[1] == "[[2.0f32], []]\n"
        assert dpc(f"run p.dp -e at {name}:xs 1")[1] == "8i32\n"
        assert (
            f"in {name}:holes, xs[1].holes: this is null"
            in dpc(f"run p.dp -e at {name}:holes 1")[2]
        )
        assert "no column `ys`, only " in dpc(f"run p.dp -e at {name}:ys 1")[2]


@pytest.mark.parametrize("name", ["out.parquet", "out.arrow", "out.npz"])
def test_parts_of_a_result_read_back_and_a_cut_file_does_not(dpc, tmp_path, name):
    dpc(f"run p.dp -e both 3 -o {name}")
    assert dpc(f"run p.dp -e at {name}:1 2")[1] == "2i32\n"
    assert dpc(f"run p.dp -e both {name}:0")[1].startswith("3i64")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:150])
    status, _, err = dpc(f"run p.dp -e at {name}:1 2")
    assert status == 1
    assert "of type []i32" in err and f"cannot read {name}: its 150 bytes are not" in err


def test_a_matrix_that_scipy_saved(dpc, tmp_path):
    (tmp_path / "m.dp").write_text("entry main (m: [][?](i32, f32)) = m")
    scipy.sparse.save_npz("m.npz", scipy.sparse.csc_array([[0, 2], [0, 0]]))
    assert dpc("run m.dp m.npz")[1] == "[[(1i32, 2.0f32)], []]\n"


def test_the_lists_inside_foreign_values_are_raggeds():
    rows = Ragged([1, 2], pa.array([[{"x": [1]}], [{"x": [2, 3]}]]))
    assert type(rows.values) is type(rows.values.values["x"]) is Ragged
    assert rows.values.to_arrow().to_pylist() == [[{"x": [2, 3]}]]
