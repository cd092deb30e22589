"""The simplifier and unsafe select on whole kernels, and the switch that leaves passes out."""

from random import Random

import numpy as np
import pytest
from gpu_support import SPAN, Probe

import dpc
from dpc.gpu import kernel as ir
from dpc.gpu.builder import Cell
from dpc.gpu.passes import run_passes
from dpc.gpu.simplify import simplify
from dpc.gpu.uniformity import Spread, Uniformity
from dpc.gpu.unsafe_select import use_selects
from dpc.gpu.warp import Combiner, warp_reduce
from dpc.lang.errors import CompileError
from dpc.lang.prims import Op, Prim


def checked_load(k, index, size):
    with k.attempt():
        k.require((index >= 0) & (index < size), SPAN, ["index ", index.cast(Prim.I32)])
        k.show(k.load(k.input, index))


def varying_ops(k):
    """The operations on whole vectors, but for casts, with the type of their operands."""
    k.after(simplify, ir.Compute)
    uniformity = Uniformity(after := simplify(k.finish()))
    computed = [s for s in ir.walk(after.body) if isinstance(s, ir.Compute) and s.op is not Op.CAST]
    varying = [stmt for stmt in computed if uniformity.of(stmt.target) is Spread.VARYING]
    return [f"{stmt.op} {stmt.args[0].prim}" for stmt in varying]


def test_a_bounds_check_and_its_gather_take_32_bits():
    k = Probe()
    checked_load(k, (k.varying + 39).cast(Prim.I64), k.uniform.cast(Prim.I64) * 2**31 + 1)
    assert varying_ops(k) == ["add i32", "lt u32"]
    assert {load.index.prim for load in k.after(simplify, ir.Load)} == {Prim.I32}


def test_arithmetic_stays_in_32_bits():
    k = Probe()
    wide = k.varying.cast(Prim.I64)
    position = k.uniform.cast(Prim.I64) + k.lane.cast(Prim.I64)
    k.show((wide & 7).equals(3) | ((position - wide).cast(Prim.I32) < 9))
    assert {op.split()[1] for op in varying_ops(k)} == {"i32", "bool"}


def test_a_division_by_a_power_of_two_is_a_shift_where_a_branch_shows_the_sign():
    k = Probe()
    with k.when(k.varying >= 0):
        k.show(k.varying // 8)
    with k.otherwise():
        k.store(k.output, k.thread, (k.varying // 8).cast(Prim.F64))
    assert varying_ops(k) == ["le i32", "shr i32", "quot i32"]


def in_a_loop(k, start=0):
    with k.count(start, k.uniform.min(20)) as index:
        checked_load(k, index, k.uniform)


def twice(k):
    with k.attempt():
        for _ in range(2):
            k.require(k.varying < k.uniform + 70, SPAN, ["too large"])


@pytest.mark.parametrize(
    ("write", "checks"),
    [
        (lambda k: checked_load(k, k.varying & 127, 128), 0),
        (lambda k: checked_load(k, k.varying & 127, 127), 1),
        (lambda k: checked_load(k, k.thread * 2 + 1, 128), 0),
        (in_a_loop, 0),
        (lambda k: in_a_loop(k, start=-1), 1),
        (twice, 1),
    ],
)
def test_a_check_goes_only_if_it_is_proved(write, checks):
    write(k := Probe())
    assert len(k.after(simplify, ir.Require)) == checks


def test_only_memory_that_cannot_change_is_loaded_once():
    k = Probe()
    for _ in range(2):
        k.store(k.output, k.thread, k.load(k.output, k.thread) + 1)
    k.show(k.load(k.output, k.thread).cast(Prim.I32) + k.load(k.input, k.thread) + k.varying)
    assert [load.memory.name for load in k.after(simplify, ir.Load)] == ["input", *["output"] * 3]


@pytest.mark.parametrize(
    "collective",
    [
        lambda k: k.shuffle(ir.Route.UP, k.uniform, 3),
        lambda k: k.shuffle(ir.Route.XOR, k.varying, 0),
        lambda k: k.shuffle(ir.Route.INDEX, k.uniform + k.lane, 31),
        lambda k: k.ballot(k.uniform > 0),
        lambda k: k.ballot(k.lane < k.uniform),
        lambda k: k.ballot(k.lane < k.uniform + 40),
    ],
)
def test_a_collective_goes_if_each_lane_can_tell_its_result(collective):
    (k := Probe()).show(collective(k))
    assert not k.after(simplify, ir.Collective)


def test_the_sum_of_a_uniform_value_is_a_product():
    k = Probe()
    adding = Combiner(lambda a, b: [a[0] + b[0]], [k.const(0, Prim.I32)], commutative=True)
    k.show(*warp_reduce(k, [k.uniform], adding))
    left = k.after(run_passes, ir.Compute | ir.Shuffle)
    assert [stmt.op for stmt in left] == [Op.ADD, Op.MUL, Op.CAST]


def test_dead_code_goes_but_an_ordered_load_stays():
    k = Probe()
    unread = Cell(k.varying)
    with k.when(k.varying > 0):
        unread.set(unread.get() + k.load(k.input, 3))
    k.load(k.input, 0, ordered=True)
    assert [stmt.ordered for stmt in k.after(simplify, ir.Stmt)] == [True]


@pytest.mark.parametrize(
    ("arm", "branches"),
    [
        (lambda k, x: x * 3 + 1, 0),
        (lambda k, x: k.load(k.input, k.varying), 1),
        (lambda k, x: k.require(k.varying >= 0, SPAN, ["negative"]) or x, 1),
        (lambda k, x: x // k.varying, 1),
        (lambda k, x: sum([x] * 20, x), 1),
    ],
)
def test_only_a_safe_and_cheap_arm_loses_its_branch(arm, branches):
    k = Probe()
    first, second = Cell(k.uniform), Cell(k.varying)
    with k.attempt():
        with k.when(k.varying > 0):
            first.set(arm(k, second.get()))
            second.set(first.get() + 1)
        with k.otherwise():
            second.set(first.get() - second.get())
    k.show(first.get() * 1000 + second.get())
    assert len(k.after(use_selects, ir.If)) == branches


def random_code(k, random, values, cells, depth):
    values = list(values)

    def pick():
        wide = k.const(random.choice([0, 1, 2, 4, 7, -1, 31, 2**31]))
        return random.choice([wide, random.choice(values), values[-1], random.choice(cells).get()])

    def condition():
        tests = [k.compute(random.choice([Op.LT, Op.LE, Op.EQ]), pick(), pick()) for _ in range(2)]
        return random.choice([tests[0], ~tests[0], tests[0] & tests[1], tests[0] | tests[1]])

    for _ in range(5):
        match random.randrange(8 if depth else 5):
            case 0 | 1:
                ops = [Op.ADD, Op.SUB, Op.MUL, Op.AND, Op.MIN, Op.MAX, Op.QUOT, Op.MOD, Op.SHR]
                values.append(k.compute(random.choice(ops), pick(), pick()))
            case 2:
                values.append(condition().choose(pick(), pick()))
            case 3:
                random.choice(cells).set(pick())
            case 4:
                cells[0].set(cells[0].get() * 3 + pick())
            case 5 | 6:
                with k.when(condition()):
                    random_code(k, random, values, cells, depth - 1)
                with k.otherwise():
                    random_code(k, random, values, cells, 0)
            case 7:
                with k.count(pick() & 3, pick() & 7, random.choice([1, 2, 8])) as index:
                    random_code(k, random, [*values, index], cells, depth - 1)


@pytest.mark.parametrize("seed", range(25))
def test_random_control_flow(seed):
    k = Probe()
    values = [value.cast(Prim.I64) for value in (k.uniform, k.lane, k.varying)]
    cells = [Cell(value) for value in values]
    random_code(k, Random(seed), values, cells, depth=3)
    for cell in cells:
        k.show(cell.get().cast(Prim.I32))
    assert len(k.after(run_passes, ir.Store)) == len(cells)


@pytest.mark.parametrize("skipped", ["shuffles", "blocks,select,simplify"])
def test_programs_are_right_without_a_pass(backend, skipped, monkeypatch):
    if backend == "interp":
        pytest.skip("it has no kernels")
    monkeypatch.setenv("DPC_SKIP_PASSES", skipped)
    source = f"def main (xs: []i64) = (scan (+) 0 xs, i64.maximum xs) -- without {skipped}"
    xs = np.arange(3000) % 101
    sums, largest = dpc.compile(source, backend).main(xs)
    assert (sums.tolist(), largest) == (xs.cumsum().tolist(), 100)


def test_the_switch_leaves_out_the_passes_that_it_names(monkeypatch):
    kernel = Probe().finish()
    assert run_passes(kernel).body == ()
    monkeypatch.setenv("DPC_SKIP_PASSES", "select,simplify")
    assert run_passes(kernel).body == kernel.body
    monkeypatch.setenv("DPC_SKIP_PASSES", "select,simplfy")
    with pytest.raises(CompileError, match="'simplfy', which is not one of blocks, shuffles"):
        run_passes(kernel)
