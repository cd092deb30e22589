"""Programs that were once compiled wrongly, and their near relations."""

import itertools
import operator

import numpy as np
import pytest

import dpc

COMPARISONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne}


@pytest.mark.parametrize(
    "element",
    [
        "xs[i + 5]",
        "if i + 5 < length xs then xs[i + 5] else 0",
        "if i + 5 < length xs then xs[i] else 0",
        "if i > 0 && i + 5 < length xs then (tabulate i (\\j -> xs[j]))[i / 2] else 0",
    ],
)
def test_an_index_that_wraps_keeps_its_check(backend, element):
    source = f"entry main (xs: []u8) (n: i64) = (tabulate n (\\i -> {element}))[n - 1]"
    main = dpc.compile(source, backend).main
    with pytest.raises(dpc.RunError):
        main([7] * 9, 2**63 - 1)
    assert main([7] * 9, 2) == 7


@pytest.mark.parametrize("shape", ["[][?]", "[][]"])
def test_a_reduction_of_all_that_the_rows_keep(backend, shape):
    source = f"""
    def kept (rows: {shape}i32) = flatten (map (filter (> 1)) rows)
    entry total rows = i32.sum (kept rows)
    entry last rows = reduce (\\a b -> if b == 0 then a else b) 0 (kept rows)
    entry each (tables: []{shape}i32) = map (i32.sum <-< kept) tables
    """
    module, rows = dpc.compile(source, backend), [[1, 2], [0, 1], [30, 40], [500, 1]]
    assert (module.total(rows), module.last(rows)) == (572, 500)
    assert module.each([rows, rows[::-1]]).tolist() == [572, 572]


def test_a_filter_for_each_class_may_use_the_class_elsewhere(backend):
    source = r"""
    def each k (keep: i64 -> i64 -> bool) xs = tabulate k (\c -> filter (keep c) xs)
    entry in_key xs k = each k (\c x -> x + c / 2 == c) xs
    entry in_value (xs: []i64) k =
      tabulate k (\c -> map (.1) (filter (\(x, _) -> x == c) (map (\x -> (x, c / 2)) xs)))
    entry in_check xs k = each k (\c x -> assert (c < 2) x == c) xs
    """
    module, xs = dpc.compile(source, backend), [0, 1, 2, 3, 1]
    assert module.in_key(xs, 4).tolist() == [[0], [1, 1], [1, 1], [2]]
    assert module.in_value(xs, 4).tolist() == [[0], [0, 0], [1], [1]]
    with pytest.raises(dpc.RunError, match="ssertion"):
        module.in_check(xs, 4)


def test_a_scalar_that_is_reduced_can_be_used_again():
    """There are rows for several tiles, which gather onto the stack."""
    source = r"""
    def totals (table: []i64) least (row: []i64) =
      map (\x -> (table[x], least)) row
      |> reduce (\(a, b) (c, d) -> (a + c, i64.max b d)) (0, least)
    entry main (rows: [][]i64) table least = unzip (map (totals table least) rows)
    """
    rows = np.arange(90_000).reshape(-1, 3) % 5
    sums, greatest = dpc.compile(source, "cpu").main(rows, np.arange(5) * 2, 7)
    assert np.array_equal(sums, rows.sum(axis=1) * 2)
    assert np.array_equal(greatest, np.full(len(rows), 7))


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_kernels_that_differ_only_in_the_types_of_their_scalars(backend, bits):
    """Each only moves bits, so their machine code may be the same."""
    for kind, x in [("f", 1.5), ("u", 2**bits - 1), ("i", -2)]:
        source = f"entry main (n: i64) (x: {kind}{bits}) = replicate n x"
        assert dpc.compile(source, backend).main(3, x).tolist() == [x] * 3


def test_a_kernel_that_only_checks_constants_has_no_arguments(backend):
    source = "entry main = i64.sum (flatten (map (\\i -> assert (i * i < 30) (iota 2)) (iota 3)))"
    assert dpc.compile(source, backend).main() == 3


@pytest.mark.slow
@pytest.mark.parametrize("comparison", COMPARISONS)
@pytest.mark.parametrize("holds", [True, False])
def test_a_stencil_keeps_each_check_that_can_fail(comparison, holds):
    """`sim` notices a stray read. One element is asked for, so that no other fails for it."""
    xs, edges = [10, 11, 12, 13], {"0": 0, "n - 1": 3, "n": 4}
    for tested, edge, shift in itertools.product([0, 2], edges, [-1, 0, 1, 2, 3]):
        test = f"{'' if holds else '!'}(i + {tested} {comparison} {edge})"
        stencil = f"tabulate n (\\i -> if {test} then xs[i + ({shift})] else 0)"
        main = dpc.compile(f"entry main [n] (xs: [n]i64) k = ({stencil})[k]", "sim").main
        reads = [i for i in range(4) if COMPARISONS[comparison](i + tested, edges[edge]) == holds]
        strays = [i for i in reads if not 0 <= i + shift < 4]
        for i in strays:
            with pytest.raises(dpc.RunError, match="out of bounds"):
                main(xs, i)
        for i in [] if strays else reads:
            assert main(xs, i) == xs[i + shift]
