"""Each scalar operation and each rewrite of one, on edge values, against its meaning in NumPy."""

from itertools import product

import numpy as np
import pytest

from dpc import pipeline
from dpc.flatten.algebra import reduce_op
from dpc.flatten.core_writer import Writer
from dpc.lang import core
from dpc.lang.errors import Source, Span
from dpc.lang.evaluate import evaluate, fold
from dpc.lang.packed import Packed
from dpc.lang.prims import LIBRARY_CALLS, Const, Op, Prim, well_typed
from dpc.lang.signature import ArrayOf, Parameter, RecordOf, Signature
from dpc.runtime.select import get_backend

SPAN = Span(Source("test.dp", ""), 0, 0)


def edges(prim):
    if prim.is_float:
        return [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -7.25, 2.0**40, np.inf, -np.inf, np.nan]
    if prim is Prim.BOOL:
        return [False, True]
    info = np.iinfo(prim.dtype)
    return [n for n in (0, 1, -1, 2, -7, 33, info.min, info.max) if n >= info.min]


def operations_on(prim):
    """Each operation whose operands all have the type, with its arity and its result."""
    for op, arity, result in product(Op, (1, 2, 3), Prim):
        if well_typed(op, (prim,) * arity, result):
            yield op, arity, result


@pytest.mark.parametrize("prim", Prim, ids=str)
def test_a_rewrite_holds_for_every_value_of_the_unknown_operand(prim):
    constants, rewritten = [Const(value, prim) for value in edges(prim)], 0
    for op, arity, result in operations_on(prim):
        for args in product(["x", *constants], repeat=arity):
            if "x" in args and (reduced := reduce_op(op, args, [prim] * arity, result)):
                rewritten += 1
                for x in constants:
                    expected = fold(op, result, [x if arg == "x" else arg for arg in args])
                    assert (x if reduced == "x" else reduced) == expected, (op, args, x)
    assert rewritten


def program_of(prim, cases):
    """Applies each operation to the elements of up to three arrays."""
    w, array = Writer(SPAN), core.Type(prim, (False,))

    def main(*arrays):
        def element(i):
            xs = tuple(w.index(arrays, i))
            return [w.bind(core.Apply(op, xs[:n]), [core.Type(to)])[0] for op, n, to in cases]

        return w.tabulate(w.size(arrays[0]), [()] * len(cases), element)

    results = RecordOf(tuple((str(n), ArrayOf(to)) for n, (_, _, to) in enumerate(cases)))
    params = tuple(Parameter(name, ArrayOf(prim), SPAN) for name in "abc")
    return core.Program(Signature("main", params, results, SPAN), w.code([array] * 3, main), {})


@pytest.mark.parametrize(
    "prim",
    [Prim.BOOL, Prim.I8, Prim.U16, Prim.I32, Prim.I64, Prim.U64, Prim.F32, Prim.F64],
    ids=str,
)
def test_compiled_operations_have_their_meaning(backend, prim):
    if backend in ("interp", "sim"):
        pytest.skip("it computes with the meanings themselves")
    cases, device = list(operations_on(prim)), get_backend(backend)
    a, b = (
        np.array(column, prim.dtype) for column in zip(*product(edges(prim), repeat=2), strict=True)
    )
    columns = a, b, np.roll(a, 3)
    run = pipeline.compile_entry(program_of(prim, cases), backend)
    with device.active():
        results = run([Packed((len(a),), device.upload(column)) for column in columns])
        found = [device.download(result.data) for result in results]
    for (op, arity, result), values in zip(cases, found, strict=True):
        exact = op not in LIBRARY_CALLS and op is not Op.POW
        expected = evaluate(op, result, *columns[:arity])
        if exact or not result.is_float:
            np.testing.assert_array_equal(values, expected, err_msg=f"{op} to {result}")
        else:
            np.testing.assert_allclose(values, expected, 2e-6, 1e-37, err_msg=str(op))
