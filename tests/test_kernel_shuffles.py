"""The warp shuffle pass: which shuffle a load becomes, and that it reads what memory would give."""

import pytest
from gpu_support import SPAN, Probe

from dpc.gpu import kernel as ir
from dpc.gpu.builder import Cell
from dpc.gpu.warp import from_lane
from dpc.gpu.warp_shuffles import use_shuffles
from dpc.lang.prims import Const, Prim


def routes(k):
    """Each shuffle, with its amount if that is constant."""
    return [
        (s.route.name, s.amount.value) if isinstance(s.amount, Const) else s.route.name
        for s in k.after(use_shuffles, ir.Shuffle)
    ]


def filled(k, *indices, size=32):
    memory = k.shared("row", Prim.I32, size, per_warp=True)
    for number, index in enumerate(indices):
        k.store(memory, index, k.varying + 100 * number)
    return memory


@pytest.mark.parametrize(
    ("source", "route"),
    [
        (lambda k: k.lane - 3, ("UP", 3)),
        (lambda k: k.lane + 5, ("DOWN", 5)),
        (lambda k: k.lane ^ 6, ("XOR", 6)),
        (lambda k: k.const(31, Prim.I32) - k.lane, ("XOR", 31)),
        (lambda k: k.const(7, Prim.I32), ("INDEX", 7)),
        (lambda k: (k.lane + 5) % 32, "INDEX"),
        (lambda k: k.lane + k.uniform & 31, "INDEX"),
        (lambda k: k.varying, "INDEX"),
    ],
)
def test_a_guarded_load_becomes_one_shuffle(source, route):
    memory = filled(k := Probe(), k.lane)
    with k.when((source(k) >= 0) & (source(k) < 32) & k.varying.differs(1)):
        k.show(k.load(memory, source(k)))
    assert routes(k) == [route]


def test_a_tuple_of_every_type_moves():
    k = Probe()
    values = [(k.varying.cast(Prim.I64) * 0x1234_5678_9AB).cast(prim) for prim in Prim]
    for value in from_lane(k, values, k.lane ^ 1):
        k.show(value)
    assert routes(k) == [("XOR", 1)] * len(Prim)


@pytest.mark.parametrize(
    ("stored", "loaded", "expected"),
    [
        (lambda lane: [lane * 2, lane * 2 + 1], lambda k: k.lane * 2 + 3, [("DOWN", 1)]),
        (lambda lane: [lane * 2, lane * 2 + 1], lambda k: k.lane, ["INDEX"] * 2),
        (lambda lane: [lane, lane + 32], lambda k: k.lane + 1, [("DOWN", 1), ("INDEX", 0)]),
        (lambda lane: [lane * 2 + 1, lane * 2], lambda k: k.varying & 63, ["INDEX"] * 2),
    ],
)
def test_the_stores_decide_the_stripe(stored, loaded, expected):
    memory = filled(k := Probe(), *stored(k.lane), size=64)
    with k.when(loaded(k) < 64):
        k.show(k.load(memory, loaded(k)))
    assert routes(k) == expected


def test_loads_leave_divergent_loops_and_attempts_but_not_uniform_loops():
    memory, total = filled(k := Probe(), k.lane), Cell(k.uniform)
    with k.count(0, k.uniform & 3):
        with k.attempt(), k.count(0, k.varying):
            k.require(k.varying < 99, SPAN, ["no"])
            total.set(total.get() + k.load(memory, k.lane ^ 2))
        k.store(memory, k.lane, total.get())
    k.show(total.get())
    assert routes(k) == [("XOR", 2)]


def test_memory_stays_if_a_lane_stores_to_another():
    memory = filled(k := Probe(), k.lane ^ 1)
    k.show(k.load(memory, k.lane))
    assert routes(k) == []


def test_memory_stays_if_a_load_cannot_be_hoisted():
    memory, total = filled(k := Probe(), k.lane), Cell(k.uniform)
    with k.count(0, k.lane) as earlier:
        total.set(total.get() + k.load(memory, earlier))
    k.show(total.get())
    assert routes(k) == []
