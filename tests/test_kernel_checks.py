"""Each rule of the kernel checker, and each check of the simulator, can fire."""

from dataclasses import replace

import numpy as np
import pytest
from gpu_support import SPAN

from dpc.gpu.builder import Builder, Cell
from dpc.gpu.checker import check
from dpc.gpu.kernel import Coordinate, Pause, Route
from dpc.gpu.printer import show
from dpc.lang.errors import InvalidIR
from dpc.lang.prims import Op, Prim
from dpc.runtime.sim import SimBackend


class Sample(Builder):
    """Two warps, with an input and an output of 128 elements, and 64 shared ones."""

    def __init__(self):
        super().__init__("sample", threads=64, lanes=32)
        self.input = self.memory_param("input", Prim.I32, writable=False)
        self.output = self.memory_param("output", Prim.I32, writable=True)
        self.tile = self.shared("tile", Prim.I32, 64)
        self.thread = self.locate(Coordinate.THREAD)

    def run(self, blocks=1):
        sim = SimBackend()
        output = sim.allocate(Prim.I32, 128)
        sim.load(self.finish())(blocks, sim.upload(np.arange(128, dtype=np.int32)), output)
        return sim.download(output)


def use_outside_its_branch(k):
    with k.when(k.thread < 3):
        value = k.thread + 1
    k.store(k.output, 0, value)


def shuffle_in_a_branch(k):
    with k.when(k.thread < 3):
        k.shuffle(Route.UP, k.thread, 1)


def warp_store_in_a_branch(k):
    with k.when(k.thread < 3):
        k.store(k.mailbox(Prim.I32), k.thread, 1)


def barrier_in_a_loop(k):
    with k.count(0, k.thread):
        k.barrier()


def ballot_under_a_variable_that_some_lanes_set(k):
    flag = Cell(k.const(False, Prim.BOOL))
    with k.when(k.thread < 3):
        flag.set(True)
    with k.when(flag.get()):
        k.ballot(flag.get())


def barrier_after_an_atomic(k):
    with k.when(k.atomic(Op.ADD, k.output, k.const(0), 1) < 3):
        k.barrier()


def barrier_after_a_check(k):
    with k.attempt():
        k.require(k.thread < 3, SPAN, ["no"])
        k.barrier()


@pytest.mark.parametrize(
    ("write", "problem"),
    [
        (use_outside_its_branch, "not in scope"),
        (lambda k: k.store(k.input, 0, 1), "read-only"),
        (lambda k: k.atomic(Op.ADD, k.input, k.thread, 1), "read-only"),
        (lambda k: k.store(k.output, 0, k.const(1.5, Prim.F32)), "wrong types"),
        (lambda k: k.thread + k.const(1), "wrong types"),
        (lambda k: k.atomic(Op.MUL, k.output, k.thread, 1), "wrong types"),
        (lambda k: k.load_block(k.input, k.thread, 3), "wrong types"),
        (lambda k: k.load(k.input, k.const(1, Prim.U8)), "index of type u8"),
        (shuffle_in_a_branch, "divergent"),
        (warp_store_in_a_branch, "divergent"),
        (lambda k: k.peek(k.mailbox(Prim.I32), k.thread), "a warp's own"),
        (barrier_in_a_loop, "divergent"),
        (ballot_under_a_variable_that_some_lanes_set, "divergent"),
        (barrier_after_an_atomic, "divergent"),
        (barrier_after_a_check, "divergent"),
    ],
)
def test_the_checker_rejects(write, problem):
    write(k := Sample())
    with pytest.raises(InvalidIR, match=problem):
        check(k.finish())


def test_the_checker_rejects_a_value_that_is_bound_twice():
    kernel = Sample().finish()
    with pytest.raises(InvalidIR, match="bound twice"):
        check(replace(kernel, body=kernel.body * 2))


def swap_through_shared_memory(k, barrier=False):
    k.store(k.tile, k.thread, k.thread)
    if barrier:
        k.barrier()
    k.store(k.output, k.thread, k.load(k.tile, (k.thread + 32) % 64))


def overwrite_what_another_has_read(k):
    k.store(k.tile, k.thread, 0)
    k.barrier()
    for reader in 5, 9:
        with k.when(k.thread.equals(reader)):
            k.load(k.tile, 0)
    with k.when(k.thread.equals(9)):
        k.store(k.tile, 0, 1)


def read_beside_an_atomic(k):
    k.poke(k.tile, k.const(0), 1)
    k.load(k.tile, 0)


def barrier_in_one_warp(k):
    with k.when(k.locate(Coordinate.WARP).equals(0)):
        k.barrier()


def wait_for_nothing(k):
    with k.repeat(lambda: k.load(k.input, 0).equals(0)):
        k.emit(Pause())


@pytest.mark.parametrize(
    ("write", "problem"),
    [
        (lambda k: k.load(k.input, k.thread + 65), r"input\[128\] is out of"),
        (lambda k: k.store(k.tile, k.thread - 1, 0), r"tile\[-1\] is out of"),
        (lambda k: k.load_block(k.input, k.thread, 4), "misaligned"),
        (lambda k: k.load(k.output, 3), r"output\[3\] is read before"),
        (lambda k: k.load(k.tile, 0), r"tile\[0\] is read before"),
        (lambda k: k.store(k.output, k.thread // 2, 1), "a write of output.* races with a write"),
        (swap_through_shared_memory, "a read of tile.* races with a write"),
        (overwrite_what_another_has_read, "a write of tile.* races with a read"),
        (read_beside_an_atomic, "races with an atomic"),
        (shuffle_in_a_branch, "go round a Shuffle"),
        (warp_store_in_a_branch, "go round a Store"),
        (barrier_in_one_warp, "go round a Barrier"),
        (wait_for_nothing, "for ever"),
    ],
)
def test_the_simulator_rejects(write, problem):
    write(k := Sample())
    with pytest.raises(InvalidIR, match=problem):
        k.run()


def test_a_barrier_orders_the_threads_of_one_block_only():
    swap_through_shared_memory(k := Sample(), barrier=True)
    check(k.finish())
    assert k.run()[:64].tolist() == [*range(32, 64), *range(32)]
    with pytest.raises(InvalidIR, match="races"):
        k.run(blocks=2)


def test_the_simulator_counts_launches_and_bytes():
    sim, kernel = SimBackend(), Sample().finish()
    for _ in range(3):
        sim.load(kernel)(1, sim.allocate(Prim.I32, 10), sim.allocate(Prim.I32, 15))
    assert (sim.launches, sim.peak_bytes) == (3, 100)


def test_printing():
    k = Sample()
    with k.attempt():
        k.require(k.thread < 3, SPAN, ["thread ", k.thread])
        k.store(k.output, 0, k.load(k.input, k.thread))
    k.barrier()
    assert show(k.finish()).splitlines() == [
        "kernel sample(input_0: []i32, output_1: *[]i32) threads=64 lanes=32 {",
        "  shared tile_2: [64]i32",
        "  failure 0 at test.dp:1:1: 'thread {i32}'",
        "  %3: i32 = Locate(thread)",
        "  attempt {",
        "    %4: bool = lt(%3, 3i32)",
        "    Require(%4, 0, (%3))",
        "    %5: i32 = input_0[%3]",
        "    output_1[0i64] = %5",
        "  }",
        "  Barrier()",
        "}",
    ]
