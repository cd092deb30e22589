"""Long, untidy and damaged streams of values."""

import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from test_values import BOOL, F32, F64, I8, I32, U8, array, encode, normal, read, record, show

from dpc import Ragged, RunError
from dpc.lang.prims import PRIMITIVES, Prim
from dpc.lang.signature import SumOf
from dpc.runtime import bulk, reader, spelling, writer
from dpc.runtime.casting import Misfit
from dpc.runtime.layout import Layout
from dpc.runtime.spelling import Speller

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(reader, "_SHORT", 0)
    monkeypatch.setattr(bulk, "_FIRST_BLOCK", 24)
    monkeypatch.setattr(bulk, "_LARGEST_BLOCK", 24)


def random_bits(dtype, count):
    return np.frombuffer(np.random.default_rng(0).bytes(count * np.dtype(dtype).itemsize), dtype)


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


# Printing


@pytest.mark.parametrize("prim", [prim for prim in PRIMITIVES.values() if prim.is_integer])
def test_integers_are_spelled_as_python_does(prim):
    limits = np.iinfo(prim.dtype)
    edges = [s * 10**power + d for power in range(20) for d in (-1, 0, 1) for s in (1, -1)]
    numbers = [n for n in (*edges, limits.min, limits.max) if limits.min <= n <= limits.max]
    assert Speller(1).each(np.array(numbers, prim.dtype)) == [f"{n}{prim}" for n in numbers]


@pytest.mark.parametrize("total", [1, 10**9])
def test_doubles_are_spelled_as_python_does(total):
    round_ones = [
        float(f"{digits}e{power}") for digits in (1, -25, 999) for power in range(-25, 25)
    ]
    edges = [0.0, -0.0, 5e-324, 1e-323, sys.float_info.min, sys.float_info.max, 0.1 + 0.2, 1 / 3e3]
    numbers = np.concatenate([round_ones, edges, random_bits("f8", 3000)])
    numbers = numbers[np.isfinite(numbers)]
    assert Speller(total).each(numbers) == [f"{x!r}f64" for x in numbers.tolist()]


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_narrow_floats_have_the_shortest_digits(dtype):
    round_ones = [float(f"{digits}e{power}") for digits in range(1, 40) for power in range(-46, 39)]
    with np.errstate(over="ignore"):
        numbers = np.array([*round_ones, np.finfo(dtype).max], dtype)
    numbers = np.append(numbers, random_bits(dtype, 20_000))
    numbers = numbers[np.isfinite(numbers)]
    ours = [float(text[:-3]) for text in Speller(1).each(numbers)]
    assert np.array(ours, dtype).tobytes() == numbers.tobytes()
    # NumPy has a digit less for some powers of two, by rounding away from the nearest decimal.
    differing = numbers[np.array(ours) != numbers.astype(str).astype(float)]
    assert (np.abs(np.frexp(differing)[0]) == 0.5).all()


ROWS = [[1, 2], [], [], list(range(30)), [], [-3], []]
NESTED = [
    (list(range(40)), array(".", I32)),
    (ROWS, array(".?", I8)),
    ([ROWS, [], [[]], ROWS], array(".??", I32)),
    ([[[1.5, np.nan, -np.inf]] * 9] * 3, array("...", F32)),
    ([[[True, False]] * 9, [[True, True]]], array(".?.", BOOL)),
    ([[(n, row) for n, row in enumerate(ROWS)]] * 2, array("..", record(U8, array("?", F64)))),
    ([[("#a", 1), "#b"] * 9] * 2, array("..", SumOf((("#a", (I8,)), ("#b", ()))))),
]


@pytest.mark.parametrize(("value", "type"), NESTED)
def test_text_does_not_depend_on_the_size_of_blocks(monkeypatch, small_blocks, value, type):
    whole = show(value, type)
    monkeypatch.setattr(writer, "_BLOCK", 5)
    assert "".join(writer.pieces(normal(value, type), Layout(type))) == whole + "\n"
    assert encode(normal(read(whole, type), type)) == encode(normal(value, type))


def test_a_block_of_empty_rows_reads_back(monkeypatch):
    monkeypatch.setattr(writer, "_BLOCK", 5)
    rows, type = [[]] * 9 + [[[1, 2]] * 9] + [[]] * 9, array(".?.", I8)
    assert outcome(show(rows, type), type) == rows


def test_long_rows_are_printed_and_read_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(writer, "_BLOCK", 1 << 12)
    monkeypatch.setattr(spelling, "_HEAP_BYTES", 0)  # Never touched, but tracemalloc counts them.
    monkeypatch.setattr(bulk, "_LARGEST_BLOCK", 1 << 14)
    numbers = random_bits("i4", 400_000)
    rows, type = Ragged([0, 5, 5, len(numbers)], numbers), array(".?", I32)
    text = writer.show(rows, Layout(type)).encode()
    assert peak_bytes(lambda: sum(map(len, writer.pieces(rows, Layout(type))))) < len(text) / 8
    assert peak_bytes(lambda: read(text, type)) < 2.5 * numbers.nbytes


# Reading


def outcome(text, type):
    try:
        return normal(read(text, type), type).tolist()
    except (RunError, Misfit) as error:
        return str(error)


def test_blocks_give_the_values_and_the_errors_that_tokens_give(monkeypatch, small_blocks):
    text = "[[[1, -2i8], []], [], -- ],\n[[3,], [0x1f, 4, 5, 6, 7, 8, 9, 1]], [[], [40]]]"
    edits = [
        text[:at] + new + text[at + cut :]
        for at in range(len(text))
        for new in ("", *"[],5 -(")
        for cut in (0, 1)
    ]
    in_blocks = [outcome(edit, array(".??", I8)) for edit in edits]
    monkeypatch.setattr(reader, "_SHORT", 1000)
    assert in_blocks == [outcome(edit, array(".??", I8)) for edit in edits]


@pytest.mark.parametrize(
    "untidy",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", " -- größer, [π]\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace(" ", "\t"),
        lambda text: "-- é\n" + text.replace("\n", " -- größer, [π]\n") + "-- the end",
        str.rstrip,
    ],
)
@pytest.mark.parametrize("count", [1, 3000])
def test_untidy_text_reads_like_clean_text(untidy, count):
    text = "2\n[" + "[1.5, -2e3],\n" * count + "[]]\n"
    type = record(I32, array(".?", F32))
    first, rows = normal(read(untidy(text), type), type)
    assert (first, rows.tolist()) == (2, [[1.5, -2000]] * count + [[]])


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("[3, 4.5]]", "in:50001:5: expected i32, found `4.5`"),
        ("[3, ", "in:50001:5: expected i32, found the end of the input"),
        ("[3]", "in:50001:4: expected `,` or `]`, found the end of the input"),
        ("3]", "in:50001:1: expected [?]i32, found `3`"),
    ],
)
def test_a_late_fault_is_placed_without_reading_all_by_tokens(monkeypatch, tail, message):
    words = []
    monkeypatch.setattr(bulk, "_LARGEST_BLOCK", 1 << 14)
    read_word = reader.read_word
    monkeypatch.setattr(reader, "read_word", lambda *args: words.append(1) or read_word(*args))
    assert message in outcome("[" + "[1, 2],\n" * 50_000 + tail, array(".?", I32))
    assert len(words) < 10_000


@pytest.mark.parametrize(("word", "prim"), [(-1, U8), (-1, Prim.U64), (128, I8), (2**64, Prim.I64)])
def test_a_number_out_of_range_is_placed(small_blocks, word, prim):
    with pytest.raises(Misfit) as caught:
        normal(read(f"[{'1, ' * 30}{word}]", array(".", prim)), array(".", prim))
    assert caught.value.message("x") == f"x[30]: {word} does not fit in {prim}"


def header(*shape):
    return struct.pack(f"<cBB4s{len(shape)}Q", b"b", 2, len(shape), b" i32", *shape)


@pytest.mark.parametrize(
    ("data", "dims", "message"),
    [
        (header(2**40), ".", "byte 0: cannot read a binary []i32: it ends after 0 of its"),
        (header(2**63, 2**63), "..", "which is too large"),
        (header(0, 2**64 - 1), "..", "which is too large"),
        (header(*[2**60] * 255), ".", "claims 255 dimensions"),
        (header(2**40, 0), ".?", "byte 0: this [][?]i32 claims over"),
        ("empty([1000000000000][0]i32)", ".?", "in:1:7: this [][?]i32 claims over"),
        ("[[], empty([1000000000000][0]i32)]", "...", "empty rows"),
        ("[" * 100_000, ".?", "in:1:3: expected i32, found `[`"),
        ("(" * 100_000, ".", "in:1:1: expected []i32, found `(`"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_absurd_input_is_refused(data, dims, message):
    assert message in outcome(data, array(dims, I32))


def test_regular_arrays_may_have_any_number_of_empty_rows():
    for data in (header(2**40, 0), f"empty([{2**40}][0]i32)"):
        assert read(data, array("..", I32)).shape == (2**40, 0)


def test_a_few_doubles_are_printed_without_scipy():
    script = (
        "import sys, numpy; from dpc.runtime.spelling import Speller;"
        "print(Speller(9).joined(numpy.ones(1)), 'scipy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"1.0f64", b"False"]
