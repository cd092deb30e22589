"""What the corpus cannot show of the interpreter: its limits, and when it updates in place."""

import tracemalloc

import numpy as np
import pytest

import dpc
from dpc.lang import core
from dpc.lang.errors import Source, Span
from dpc.lang.interpreter import interpret
from dpc.lang.prims import Op, Prim, i64
from dpc.lang.signature import Signature


def run(source, *args):
    return dpc.compile(source, backend="interp").main(*args)


def count_down(depth):
    """Runs `f n = if n == 0 then 0 else f (n - 1) + 1`."""
    span = Span(Source("f.dp", "f"), 0, 1)
    number = core.Type(Prim.I64)
    n, less, inner, more, result, start, total = (core.Var("x", number) for _ in range(7))
    done = core.Var("done", core.Type(Prim.BOOL))

    def body(*bindings):
        stmts = tuple(core.Stmt((target,), exp, span) for target, exp in bindings)
        return core.Body(stmts, stmts[-1].targets)

    recur = body(
        (less, core.Apply(Op.SUB, (n, i64(1)))),
        (inner, core.Call("f", (less,))),
        (more, core.Apply(Op.ADD, (inner, i64(1)))),
    )
    code = body(
        (done, core.Apply(Op.EQ, (n, i64(0)))),
        (result, core.If(done, core.Body((), (i64(0),)), recur)),
    )
    main = core.Lambda((start,), body((total, core.Call("f", (start,)))))
    functions = {"f": core.Function(core.Lambda((n,), code), (number,))}
    return interpret(core.Program(Signature("main", (), Prim.I64, span), main, functions), [depth])


def test_deep_recursion_works_and_endless_recursion_is_an_error():
    with pytest.raises(dpc.RunError, match=r"f\.dp:1:1: the recursion is too deep"):
        count_down(-1)
    assert count_down(20_000) == [20_000]


@pytest.mark.parametrize("count", [2**58, 2**63 - 1])
def test_running_out_of_memory(count):
    with pytest.raises(dpc.RunError, match="out of memory"):
        run("entry main (n: i64) = iota n", count)


def test_a_dead_array_is_updated_in_place():
    source = """entry main (start: *[]i64) =
      (loop xs = start for i < 5 do
         loop xs for j < 5 do if j > 0 then xs with [j] = xs[j - 1] + i else xs)[4]"""
    main, start = dpc.compile(source, backend="interp").main, np.zeros(10**6, np.int64)
    main(start[:5])
    tracemalloc.start()
    assert main(start) == 16
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * start.nbytes  # A second copy would be made while the first is alive.


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("let ys = xs with [0] = 9 in ys ++ xs", [9, 1, 0, 1]),
        ("let view = xs[:1] let ys = xs with [0] = 9 in ys ++ view", [9, 1, 0]),
        ("let rows : [][?]i64 = [xs, []] let ys = xs with [0] = 9 in ys ++ rows[0]", [9, 1, 0, 1]),
        ("flatten (map (\\i -> xs with [i] = 9) (iota n))", [9, 1, 0, 9]),
        (
            "let (a, b) = loop (a, _) = (xs, xs) for i < n do (a with [i] = 9, a) in a ++ b",
            [9, 9, 9, 1],
        ),
        ("flatten (map (\\i -> [0, 1] with [i] = 9) (iota n))", [9, 1, 0, 9]),
    ],
)
def test_a_live_array_is_copied(body, expected):
    assert run(f"entry main (n: i64) = let xs = iota n in {body}", 2).tolist() == expected


def test_updating_inside_a_ragged_row_leaves_its_twin():
    source = "entry main (rows: [][?]i32) = (rows ++ rows) with [0, 1] = 9"
    assert run(source, [[1, 2], []]).tolist() == [[1, 9], [], [1, 2], []]
