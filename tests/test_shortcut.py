"""From its second call on, an entry point takes a shortcut, which must not show."""

from functools import cache

import numpy as np
import pytest

import dpc
from dpc import Ragged, api

SOURCE = """
entry scalars (a: i8) (b: u64) (c: f32) (d: f64) (e: bool) = (a, b, c, d, e)
entry flat (xs: []i32) = (xs, xs, filter (> 1) xs)
entry matrix (m: [][]i32) = transpose m
entry rows (r: [][?](i32, f32)) = (r, map (filter (\\(x, _) -> x > 1)) r)
entry nested (r: []{id: i32, hits: [?][?]i32}) = r
entry record (p: {x: i32, y: (f16, ())}) = p
entry grid (xs: []i32) = map (\\x -> [(x, 1i8), (2, 3)]) xs
entry half (xs: []f32) = map f16.f32 xs
entry both (a: [][?]i32) (b: [][?]i32) = map2 (map2 (+)) a b
"""

XS, FS = np.arange(4, dtype=np.int32), np.arange(4, dtype=np.float32)
ROWS = Ragged([0, 1, 1, 4], XS)
NESTED = Ragged([0, 0, 3], ROWS)
SHRUNK = Ragged([0, 4], {"0": XS, "1": FS})
SHRUNK.values.update({"0": XS[:2], "1": FS[:2]})

# Calls that take the shortcut, then calls that are left to the general way.
CASES = {
    "scalars": (
        [
            (-128, 2**64 - 1, 0.1, 0.1, True),
            (np.int8(1), np.uint64(2), np.float32(0.1), np.float64(3), np.False_),
            (0, 0, 1e39, float("nan"), False),
        ],
        [
            (128, 0, 0.0, 0.0, True),
            (0, -1, 0.0, 0.0, True),
            (True, 0, 0.0, 0.0, True),
            (0, 0, 1, 0.0, True),
            (0, 0, 0.0, 0.0, 1),
            (0.0, 0, 0.0, 0.0, True),
        ],
    ),
    "flat": (
        [(XS,), (XS[:0],)],
        [
            (XS[::2],),
            (FS,),
            (XS.astype(">i4"),),
            (XS.reshape(2, 2),),
            (np.ma.masked_less(XS, 1),),
            (np.zeros(9, np.uint8)[1:].view(np.int32),),
            ([1, 2],),
        ],
    ),
    "matrix": ([(XS.reshape(1, 4),), (XS[:0].reshape(0, 3),)], [(XS.reshape(2, 2).T,), (ROWS,)]),
    "rows": (
        [(Ragged([1, 1, 4], (XS, FS)),)],
        [(ROWS,), (Ragged([0, 4], (XS, FS, FS)),), (Ragged([0, 4], (XS, XS)),), (SHRUNK,)],
    ),
    "nested": (
        [({"id": XS[:2], "hits": NESTED, "extra": 0},)],
        [({"id": XS, "hits": NESTED},), ({"id": XS[:2]},), ({"id": XS[:3], "hits": ROWS},)],
    ),
    "record": ([], [({"x": 1, "y": (0.5, ())},)]),
    "grid": ([(XS,)], []),
    "half": ([(FS,)], []),
    "both": (
        [
            (ROWS, ROWS),
            (ROWS, Ragged._trusting(ROWS.offsets.copy(), 4, XS)),
            (ROWS, Ragged([0, 2, 2, 4], XS)),
        ],
        [],
    ),
}


def outcome(call, *args):
    try:
        result = call(*args)
        return type(result), repr(result)
    except (TypeError, ValueError, dpc.RunError) as error:
        return type(error), str(error)


@cache
def program():
    return dpc.compile(SOURCE, "cpu")


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_the_general_way(name, monkeypatch):
    entry, (usual, unusual) = getattr(program(), name), CASES[name]
    entry._code  # noqa: B018
    with monkeypatch.context() as patch:
        patch.setattr(entry, "_shortcut", None)
        expected = [outcome(entry, *args) for args in usual + unusual]
    assert [outcome(entry, *args) for args in unusual] == expected[len(usual) :]
    monkeypatch.delattr(api, "to_leaves")
    assert [outcome(entry, *args) for args in usual] == expected[: len(usual)]


@pytest.mark.parametrize("name", ["flat", "matrix", "rows", "both"])
def test_it_takes_arrays_on_the_device(name, monkeypatch):
    def on_host(*args):
        return dpc.to_host(entry(*args))

    entry, (usual, _) = getattr(program(), name), CASES[name]
    expected = [outcome(entry, *args) for args in usual]
    resident = [[dpc.to_device(arg, "cpu") for arg in args] for args in usual]
    monkeypatch.delattr(api, "to_leaves")
    assert [outcome(on_host, *args) for args in resident] == expected


def test_it_leaves_other_device_arrays_to_the_general_way():
    flat = program().flat
    flat(XS)
    assert dpc.to_host(flat(dpc.to_device(XS.astype(np.int64), "cpu"))[2]).tolist() == [2, 3]
    with pytest.raises(ValueError, match="it is on sim"):
        flat(dpc.to_device(XS, "sim"))
    with pytest.raises(TypeError, match=r"expected \[\]i32"):
        flat(dpc.to_device(XS.reshape(2, 2), "cpu"))


def test_its_results_are_the_callers_own():
    for _ in range(2):
        first, second, _ = program().flat(XS)
        assert not np.shares_memory(first, second) and not np.shares_memory(first, XS)
