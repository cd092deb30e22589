"""f16, which elaboration turns into integer arithmetic, against NumPy's float16."""

import numpy as np
import pytest

import dpc
from dpc.runtime import writer
from dpc.runtime.layout import Layout
from dpc.runtime.reader import Reader

EVERY_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
EDGES = np.array([0, -0.0, 6e-8, -6e-8, 6.1e-5, 1, -1, 1.001, 2049, 65504, np.inf, np.nan], "f2")


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def assert_same(got, expected):
    assert got.dtype == expected.dtype
    np.testing.assert_array_equal(got, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(expected[numbers]))


def test_every_half_widens_exactly():
    assert_same(
        dpc.compile("def main = map f32.f16", "cpu").main(EVERY_HALF), EVERY_HALF.astype("f4")
    )


@pytest.mark.parametrize(("name", "dtype"), [("f32", "f4"), ("f64", "f8")])
def test_every_tie_and_its_neighbours_round_once(name, dtype):
    steps = np.append(EVERY_HALF[:0x7C00].astype(dtype), np.array([65536], dtype))
    ties = (steps[:-1] + steps[1:]) / 2
    others = np.array([1e30, 1e-30, np.inf, np.nan], dtype)
    xs = np.concatenate([steps, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), others])
    xs = np.concatenate([xs, -xs])
    assert_same(dpc.compile(f"def main = map f16.{name}", "cpu").main(xs), xs.astype("f2"))


def test_arithmetic_rounds_after_each_operation(backend):
    xs, ys = (grid.ravel() for grid in np.meshgrid(EDGES, EDGES))
    text = "def main = map2 (\\x y -> (x * y + 0.1 - y, x / y, f16.nextafter x y, x == y, x < y))"
    total, quotient, after, same, less = dpc.compile(text, backend).main(xs, ys)
    assert_same(total, xs * ys + np.float16(0.1) - ys)
    assert_same(quotient, xs / ys)
    np.testing.assert_array_equal(after, np.nextafter(xs, ys))
    np.testing.assert_array_equal([same, less], [xs == ys, xs < ys])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "(f16.epsilon, f16.num_bits, f16.to_bits 1, f16.from_bits 0xc000)",
            (2**-10, 16, 15360, -2),
        ),
        ("(f16.i32 2049, f16.i64 65520, i32.f16 (-2.5), bool.f16 0)", (2048, np.inf, -2, False)),
        ("([0f16] == [-0.0], (f16.nan, 1) == (f16.nan, 1), f16.sinpi 100.5)", (True, False, 1)),
        ("(match -0.0f16 case 0 -> 1 case _ -> 2, f16.sum [1, 2.5], f16.ldexp 1 3)", (1, 3.5, 8)),
        # 3 * 683 is a tie, which f32 is too narrow to see broken.
        ("(f16.fma 3 683 6e-8, f16.mad 3 683 6e-8)", (2050, 2048)),
    ],
)
def test_the_module(text, expected):
    assert dpc.compile(f"def main = {text}", "interp").main() == expected


def test_device_arrays_keep_their_type():
    rows = dpc.to_device(dpc.Ragged([0, 2, 3], np.array([1, 0.5, 4], "f2")), "cpu")
    sums = dpc.compile("def main (rows: [][?]f16) = map f16.sum rows", "cpu").main(rows)
    assert sums.tolist() == [1.5, 4]
    assert_same(dpc.to_host(sums), np.array([1.5, 4], "f2"))
    with pytest.raises(TypeError, match="xs: expected elements of type u16, got an array of float"):
        dpc.compile("def main (xs: []u16) = xs", "cpu").main(sums)


def test_every_half_prints_with_digits_that_read_back():
    identity = dpc.compile("def main (xs: []f16) = xs", "cpu").main
    layout = Layout(identity.signature.result)
    text = writer.show(EVERY_HALF, layout)
    assert ", 0.1f16, " in text
    assert_same(identity(Reader("text", text.encode()).value(layout)), EVERY_HALF)
