"""Values on their way in and out: Python objects, leaves, text, binary and files."""

import json
import pickle

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from dpc import Ragged, RunError
from dpc.lang import nested
from dpc.lang.packed import Packed
from dpc.lang.prims import PRIMITIVES, Prim
from dpc.lang.signature import ArrayOf, RecordOf, SumOf, leaves
from dpc.runtime import binary, bulk, files, writer
from dpc.runtime.arguments import to_leaves
from dpc.runtime.casting import Misfit
from dpc.runtime.layout import Layout
from dpc.runtime.reader import Reader
from dpc.runtime.results import Publisher, from_leaves

pytestmark = pytest.mark.filterwarnings("error")

BOOL, I8, U8, I32, U64 = Prim.BOOL, Prim.I8, Prim.U8, Prim.I32, Prim.U64
F32, F64 = Prim.F32, Prim.F64


def array(dims, element):
    """`array(".?", t)` is `[][?]t`."""
    for dim in reversed(dims):
        element = ArrayOf(element, dim == "?")
    return element


def record(*parts, **fields):
    return RecordOf((*((str(n), part) for n, part in enumerate(parts)), *sorted(fields.items())))


SPARSE = array(".?", record(I32, F64))


def normal(value, type):
    """The value as a program that returned its argument would give it."""
    return from_leaves(to_leaves(value, Layout(type)), Layout(type), Publisher())


def show(value, type):
    return "\n".join(writer.lines(normal(value, type), Layout(type)))


def read(data, type):
    reader = Reader("in", data.encode() if isinstance(data, str) else data)
    value = reader.value(Layout(type))
    reader.expect_end()
    return value


def encode(value):
    return b"".join(binary.encode(value))


# Any value of any type


def arrays_of(element):
    return st.sampled_from([".", "..", ".?", ".?.", "..?", ".??"]).map(lambda d: array(d, element))


TYPES = st.recursive(
    st.sampled_from([*PRIMITIVES.values(), record(), SumOf((("#off", ()), ("#on", ())))]),
    lambda part: (
        part.flatmap(arrays_of)
        | st.builds(record, part, part)
        | st.builds(lambda a, b: SumOf((("#a", (a,)), ("#b", ()), ("#c", (b, I8)))), part, part)
        | st.builds(lambda a, b: record(a=a, b=b), part, arrays_of(I32))
    ),
    max_leaves=3,
)


def values_of(draw, type):
    """Regular sizes are drawn here, once, so that all the values share them."""
    if isinstance(type, ArrayOf):
        sizes = (0, 2) if type.ragged else (draw(st.integers(0, 2)),) * 2
        return st.lists(values_of(draw, type.element), min_size=sizes[0], max_size=sizes[1])
    if isinstance(type, RecordOf):
        fields = {name: values_of(draw, field) for name, field in type.fields}
        return st.tuples(*fields.values()) if type.is_tuple else st.fixed_dictionaries(fields)
    if isinstance(type, SumOf):
        payloads = dict(type.fields)
        return st.one_of(
            st.tuples(st.just(name), values_of(draw, payloads[name])) if held else st.just(name)
            for name, held in type.variants
        )
    if type.is_float:
        return st.floats(width=8 * type.size, allow_nan=False)
    return st.booleans() if type is BOOL else st.sampled_from([0, 7, np.iinfo(type.dtype).max])


@settings(max_examples=100, deadline=None, derandomize=True)
@given(type=TYPES, data=st.data())
def test_every_format_reads_back(tmp_path_factory, type, data):
    plain = data.draw(values_of(data.draw, type))
    value, layout = normal(plain, type), Layout(type)
    expected = encode(value)
    assert encode(normal(value, type)) == expected
    assert encode(normal(read(show(value, type), type), type)) == expected
    assert encode(normal(read(expected, type), type)) == expected
    for name in ("value.npz", "value.parquet", "value.arrow", "value.json"):
        path = tmp_path_factory.getbasetemp() / name
        files.writer(path, layout)(value)
        assert encode(normal(files.read(str(path), layout), type)) == expected
    if "()" not in str(type):
        assert json.loads(path.read_text()) == json.loads(json.dumps(plain))
    if isinstance(value, Ragged):
        assert encode(normal(value.to_arrow(), type)) == expected
        assert encode(normal(value.to_awkward(), type)) == expected
        assert "()" in str(type) or pickle.loads(pickle.dumps(value)).tolist() == plain
    interpreted = [
        nested.pack(nested.unpack(leaf), prim) if isinstance(leaf, Packed) else leaf
        for leaf, (prim, _) in zip(to_leaves(value, layout), leaves(type), strict=True)
    ]
    assert encode(from_leaves(interpreted, layout, Publisher())) == expected


# Ragged


def test_ragged_rebases_its_offsets_and_shares_its_values():
    offsets, values = np.array([2, 3, 3, 5], np.int32), np.arange(9)
    rows = Ragged(offsets, values)
    offsets[:] = 99
    assert rows.tolist() == [[2], [], [3, 4]]
    assert (rows.offsets.tolist(), rows.offsets.dtype) == ([0, 1, 1, 3], np.int64)
    assert np.shares_memory(rows.values, values)
    assert not rows.offsets.flags.writeable


def test_ragged_slices_nested_columns():
    inner = Ragged([0, 1, 3, 6], np.arange(6))
    rows = Ragged([1, 3], {"id": [7, 8, 9], "hits": inner})
    assert rows.tolist() == [[{"id": 8, "hits": [1, 2]}, {"id": 9, "hits": [3, 4, 5]}]]


def test_equal_offsets_are_shared_and_others_are_not():
    offsets = np.arange(1000) * 2
    first, second = Ragged(offsets, np.zeros(2000)), Ragged(offsets + 1, np.ones(2000))
    offsets[1] = 1
    assert first.offsets is second.offsets
    assert Ragged(offsets, np.zeros(2000)).offsets[1] == 1


@pytest.mark.parametrize(
    "rows", [[], [[], []], [[1], [2, 3]], [[[1], []], []], [[(1, [2.5])], []], [[{"a": True}]]]
)
def test_ragged_from_lists_and_pickled(rows):
    assert pickle.loads(pickle.dumps(Ragged.from_lists(rows))).tolist() == rows


@pytest.mark.parametrize(
    ("offsets", "kind", "message"),
    [
        ([0, 2, 1], ValueError, r"offsets\[2\] is 1 after 2"),
        ([0, 4], ValueError, "end at 4, but there are only 3"),
        ([-1, 2], ValueError, r"offsets\[0\] is -1"),
        ([2, -(2**63), 3], ValueError, r"offsets\[1\] is -9.*out of range"),
        (np.array([0, 2**63], np.uint64), ValueError, "out of range"),
        ([], ValueError, r"n \+ 1 integers"),
        ([0.0, 1.0], TypeError, "integers, not float64"),
    ],
)
def test_bad_offsets(offsets, kind, message):
    with pytest.raises(kind, match=message):
        Ragged(offsets, np.zeros(3))


@pytest.mark.parametrize("at", [1, 2**15, 2**15 + 1, 2**16 + 1])
def test_a_decrease_is_found_in_any_block(at):
    offsets, values = np.arange(1, 2**16 + 4), np.zeros(2**17)
    good = Ragged(offsets, values)
    offsets[at] -= 2
    with pytest.raises(ValueError, match=rf"offsets\[{at}\] is {at - 1} after {at}"):
        Ragged(offsets, values)
    assert good.offsets[at] == at


def test_a_regular_array_of_tuples_inside_rows():
    rows = [[[(1, 2.0), (3, 4.0)]], []]
    assert normal(rows, array(".?.", record(I32, F64))).tolist() == rows


def test_values_that_shrink_later_are_refused():
    values = np.zeros(4)
    rows = Ragged([0, 4], values)
    values.resize(2, refcheck=False)
    with pytest.raises(Misfit, match="end at 4, but there are 2"):
        normal(rows, array(".?", F64))


# Arguments

MATRIX = np.arange(6, dtype=np.int32).reshape(2, 3)


def test_contiguous_arrays_are_not_copied():
    assert np.shares_memory(normal(MATRIX, array("..", I32)), MATRIX)
    assert np.shares_memory(normal(MATRIX, array(".?", I32)).values, MATRIX)
    matrix = scipy.sparse.csr_array(np.eye(3))
    assert np.shares_memory(normal(matrix, SPARSE).values[1], matrix.data)


def test_read_only_and_mapped_arrays_are_not_copied(tmp_path):
    np.save(tmp_path / "a.npy", MATRIX)
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    assert np.shares_memory(normal(mapped, array("..", I32)), mapped)


@pytest.mark.parametrize(
    "value",
    [
        np.asfortranarray(MATRIX),
        np.repeat(MATRIX, 2, axis=1)[:, ::2],
        MATRIX.astype(">i4"),
        MATRIX.astype(np.uint64),
        np.frombuffer(b"\0" + MATRIX.tobytes(), np.int32, offset=1).reshape(2, 3),
        MATRIX.astype(object),
        [MATRIX[0], (3, 4, 5)],
        Ragged([0, 3, 6], range(6)),
    ],
)
def test_layouts_of_a_matrix(value):
    [leaf] = to_leaves(value, Layout(array("..", I32)))
    assert (leaf.dims, leaf.data.tolist(), leaf.data.dtype) == ((2, 3), [*range(6)], np.int32)
    assert leaf.data.flags.c_contiguous and leaf.data.flags.aligned


@pytest.mark.parametrize("format", ["coo", "csr", "csc", "bsr", "lil", "dok"])
def test_sparse_matrices_are_sorted_rows(format):
    matrix = scipy.sparse.csr_array(([1.0, 2.0, 3.0], [2, 0, 2], [0, 3, 3]), shape=(2, 3))
    assert normal(matrix.asformat(format), SPARSE).tolist() == [[(0, 2.0), (2, 4.0)], []]


def test_records_match_by_name():
    table = np.array([(1, 2.5, 0)], dtype=[("b", "i8"), ("a", "f8"), ("extra", "i1")])
    for value in (table, {"extra": None, "b": [1], "a": [2.5]}, [{"b": 1, "a": 2.5, "c": 0}]):
        assert show(value, array(".", record(a=F32, b=I8))) == "[{a = 2.5f32, b = 1i8}]"


def test_floats_take_the_width_of_their_parameter():
    assert to_leaves(0.1, Layout(F32)) == [float(np.float32(0.1))]
    assert to_leaves(1e300, Layout(F32)) == [np.inf]
    assert normal([1e300, 2], array(".", F32)).tolist() == [np.inf, 2]


@pytest.mark.parametrize(
    ("value", "type", "kind", "message"),
    [
        (1.0, I32, TypeError, "x: expected i32, got 1.0"),
        (True, I32, TypeError, "x: expected i32, got True"),
        (1, BOOL, TypeError, "x: expected bool, got 1"),
        (-1, U64, ValueError, "x: -1 does not fit in u64"),
        (10**400, F64, ValueError, "does not fit in f64"),
        (np.array([[1, 2], [3, 128]]), array("..", I8), ValueError, "x[1][1]: 128 does not fit"),
        (np.ones(2), array(".", I32), TypeError, "an array of float64 with shape (2,)"),
        (np.ones(2), array("..", F64), TypeError, "expected [][]f64, got an array"),
        (np.ma.array([1], mask=[True]), array(".", I32), ValueError, "masked"),
        ([[1], [], [2, None]], array(".?", I32), TypeError, "x[2][1]: expected i32, got None"),
        ([[1], 2], array(".?", I32), TypeError, "x[1]: expected a list"),
        ([[1], [2], [3, 4]], array("..", I32), ValueError, "x[2]: this row has length 2"),
        ([[], [(1, 2), (0.5, 3)]], SPARSE, TypeError, "x[1][1].0: expected i32, got 0.5"),
        ([{"a": 1}, {}], array(".", record(a=I32)), TypeError, "x[1]: the field `a`"),
        (([1], [1, 2]), array(".", record(I32, I32)), ValueError, "x.1: it has length 2"),
        (([[1], []], [[], [1]]), SPARSE, ValueError, "x.1: its rows differ in length"),
        ((1, 2, 3), record(I32, I32), TypeError, "got a tuple of length 3"),
    ],
)
def test_misfits(value, type, kind, message):
    with pytest.raises(Misfit) as caught:
        normal(value, type)
    assert caught.value.kind is kind
    assert message in caught.value.message("x")


# Text and binary


@pytest.mark.parametrize(
    ("text", "type", "printed"),
    [
        ("0xffi8", I8, "-1i8"),
        ("1_000", F64, "1000.0f64"),
        ("18446744073709551615", U64, "18446744073709551615u64"),
        ("[0.1, -0, 1e-7f32 , f32.nan, -f32.inf,]", array(".", F32), None),
        ("\ufeff [1, -- one\r\n 0b10]\r\n", array(".", I32), "[1i32, 2i32]"),
        ('"é\\n"', array(".", U8), "[195u8, 169u8, 10u8]"),
        ("[[], []]", array("..", BOOL), "empty([2][0]bool)"),
        ("empty([0][3]i32)", array("..", I32), "empty([0][3]i32)"),
        ("[empty([0][2]i8)]", array(".?.", I8), "[empty([0][2]i8)]"),
        ("[[(1, 2)], []]", SPARSE, "[[(1i32, 2.0f64)], []]"),
        ("true {b = 2, a = 1}", record(BOOL, record(a=I8, b=U8)), "true\n{a = 1i8, b = 2u8}"),
        ("(1, 2)", record(I8, I8), "1i8\n2i8"),
    ],
)
def test_text(text, type, printed):
    floats = "[0.1f32, -0.0f32, 1e-07f32, f32.nan, -f32.inf]"
    assert show(read(text, type), type) == (printed or floats)


@pytest.mark.parametrize("prim", [F32, F64, I32])
def test_long_arrays_read_back_exactly(prim):
    bits = np.frombuffer(np.random.default_rng(0).bytes(100_000 * prim.size), prim.dtype)
    # The shortest digits of this f32 give its neighbour when they are rounded through an f64.
    awkward = np.array([0x15AE43FD, 0x95AE43FD], np.uint32).view(np.float32).astype(prim.dtype)
    numbers, type = np.append(bits[bits == bits], awkward), array(".", prim)
    assert normal(read(show(numbers, type), type), type).tobytes() == numbers.tobytes()


@pytest.mark.parametrize(
    ("data", "type", "message"),
    [
        ("[1,\r\n 2.5]", array(".", I32), "in:2:2: expected i32, found `2.5`"),
        ("[1i32, 2i64]", array(".", I32), "in:1:8: expected i32, found `2i64`"),
        ("[1i322]", array(".", I32), "found `1i322`"),
        ("[1 2]", array(".", I32), "in:1:4: expected `,` or `]`"),
        ("[1,,2]", array(".", I32), "in:1:4: expected i32, found `,`"),
        ("[1, 2", array(".", I32), "found the end of the input"),
        ("1 2", I32, "in:1:3: expected no more values"),
        ("empty([1]i32)", array(".", I32), "needs a dimension of size 0"),
        ("empty([0]i64)", array(".", I32), "expected []i32 with its sizes"),
        ("{a = 1, a = 2}", record(a=I32), "in:1:9: expected another field"),
        (encode(MATRIX)[:-1], array("..", I32), "ends after 23 of its 24 bytes"),
        (encode(MATRIX)[:9], array("..", I32), "ends inside its header"),
        (encode(MATRIX), array("..", F32), "byte 0: expected [][]f32, found a binary [][]i32"),
        (encode((np.array([0, 9]), MATRIX[0])), array(".?", I32), "offsets end at 9"),
    ],
)
def test_malformed_streams(data, type, message):
    with pytest.raises(RunError) as caught:
        read(data, type)
    assert message in str(caught.value)


def test_bulk_reading_agrees_with_reading_by_tokens():
    type, accepted = array(".??", I32), 0
    text = "[[[1, -2i32], []], [], [[3,],], [[], [4]]]"
    edits = [
        text[:at] + new + text[at + cut :]
        for at in range(1, len(text))
        for new in ("", *"[],5 ")
        for cut in (0, 1)
    ]
    for edit in edits:
        if found := bulk.read_array(edit.encode(), 0, 3, I32):
            # So short a text goes to the tokenizer.
            assert found[0].tolist() == read(f"[--\n{edit[1 : found[1]]}", type)
            accepted += 1
    assert 100 < accepted < len(edits)


def test_binary_layout_and_mixing_with_text():
    data = b"b\x02\x01  i8" + (2).to_bytes(8, "little") + b"\x20\xff"
    assert encode(np.array([32, -1], np.int8)) == data
    type = record(I32, array(".", I8), BOOL)
    assert show(read(b"5\n" + data + b" true", type), type) == "5i32\n[32i8, -1i8]\ntrue"


# Files


def load(path, type, name=""):
    return normal(files.read(f"{path}{name}", Layout(type)), type)


@pytest.mark.parametrize(
    ("kind", "body", "rows"),
    [
        ("real general", "2 3 3\n1 3 1.5\n1 1 2\n1 3 1", [[(0, 2), (2, 2.5)], []]),
        ("integer symmetric", "2 2 2\n2 1 7\n2 2 3", [[(1, 7)], [(0, 7), (1, 3)]]),
        ("real skew-symmetric", "2 2 1\n2 1 7", [[(1, -7)], [(0, 7)]]),
        ("pattern symmetric", "% A comment\n3 3 1\n2 1", [[(1, 1)], [(0, 1)], []]),
        ("real general", "2 2 0", [[], []]),
    ],
)
@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_matrix_market(tmp_path, kind, body, rows, mark, newline):
    path = tmp_path / "a b.mtx"
    path.write_text(f"{mark}%%MatrixMarket matrix coordinate {kind}\n{body}", newline=newline)
    assert load(path, SPARSE).tolist() == rows


@pytest.mark.parametrize("entry", ["1 1 1,5", "1 1 1.5D+02", "1 1 1 5", "1 1 1\0", "1 1"])
def test_matrix_market_entries_are_never_half_read(tmp_path, entry):
    path = tmp_path / "a.mtx"
    path.write_text(f"%%MatrixMarket matrix coordinate real general\n2 2 2\n2 2 1e3\n{entry}\n")
    with pytest.raises(RunError, match=r"a\.mtx:4:1: expected `row column value`"):
        load(path, SPARSE)


def test_arrays_of_an_archive(tmp_path):
    path = tmp_path / "two.npz"
    np.savez(path, a=MATRIX, b=[1.5])
    assert load(path, array("..", I32), ":a").tolist() == MATRIX.tolist()
    with pytest.raises(RunError, match=":NAME; it holds a, b"):
        load(path, array("..", I32))


def test_a_damaged_header(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, MATRIX)
    path.write_bytes(path.read_bytes().replace(b"}", b" "))
    with pytest.raises(RunError, match=r"cannot read .*a\.npy"):
        load(path, array("..", I32))


def test_files_are_never_unpickled(tmp_path):
    objects = np.array([1, 2], object)
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", objects)
    for name in ("a.npy", "a.npz"):
        with pytest.raises(RunError, match="allow_pickle=False"):
            load(tmp_path / name, array(".", I32))


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.json", "a.mtx", "a.parquet", "a.arrow"])
@pytest.mark.parametrize("content", [None, b"", b"\xff[1, 2"])
def test_unreadable_files_are_named(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(RunError, match=name):
        load(tmp_path / name, SPARSE)
