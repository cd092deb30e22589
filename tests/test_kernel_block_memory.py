"""The block memory pass: where it fires, and that kernels give the same before and after it."""

import numpy as np
import pytest
from gpu_support import SPAN, part

from dpc.gpu import kernel as ir
from dpc.gpu.block_memory import use_block_accesses
from dpc.gpu.builder import Builder
from dpc.gpu.checker import check
from dpc.lang.errors import RunError
from dpc.lang.prims import Prim
from dpc.runtime.sim import SimBackend
from dpc.runtime.sim_grid import _Wave

ITEMS = 16


def begin(prim):
    k = Builder("sample", threads=32, lanes=32)
    source, target = k.memory_param("source", prim, False), k.memory_param("target", prim, True)
    return k, source, target, k.scalar_param(Prim.I64), k.scalar_param(Prim.I64)


def loop(prim, step):
    """As `ladder`, but each thread loops over its positions, which start at any alignment."""
    k, source, target, total, shift = begin(prim)
    first = k.locate(ir.Coordinate.THREAD, Prim.I64) * 77
    with k.attempt(), k.count(first, (first + 77).min(total)) as position:
        step(k, source, target, position, shift)
    return k.finish()


def ladder(prim, rung):
    """A kernel that runs `rung(k, source, target, position, shift)` for positions below a total."""
    k, source, target, total, shift = begin(prim)
    first = k.locate(ir.Coordinate.THREAD, Prim.I64) * ITEMS
    count = total - first
    with k.attempt():
        for item in range(ITEMS):
            with k.when(count > item):
                rung(k, source, target, first + item, shift)
    return k.finish()


def outcome(kernel, total, shift, start, size):
    sim, prim = SimBackend(), kernel.params[0].prim
    data = np.random.default_rng(1).integers(0, 2 if prim is Prim.BOOL else 99, start + size)
    source = part(sim.upload(data.astype(prim.dtype)), start, size)
    target = sim.zeros(prim, 600)
    sim.load(kernel)(1, source, target, total, shift)
    try:
        return sim.download(target).tolist()
    except RunError as error:
        return error.problem


def block_bytes(before, size=1100):
    """Checks the pass on a kernel, and gives the bytes of each block load and block store."""
    check(after := use_block_accesses(before))
    for total in 0, 15, 16, 17, 500, 512:
        for shift, start in (0, 0), (1, 0), (0, 1), (3, 13), (16, 0):
            case = total, shift, start, size
            assert outcome(after, *case) == outcome(before, *case)
    stmts = list(ir.walk(after.body))
    blocks = [s for s in stmts if isinstance(s, ir.LoadBlock) and len(s.targets) > 1]
    loads = [len(s.targets) * s.memory.prim.size for s in blocks]
    stores = [len(s.values) * s.memory.prim.size for s in stmts if isinstance(s, ir.StoreBlock)]
    return loads, stores


def copy(k, source, target, position, shift):
    k.store(target, position, k.load(source, shift + position))


@pytest.mark.parametrize("prim", [Prim.BOOL, Prim.I8, Prim.U16, Prim.F32, Prim.I64])
def test_every_width_moves_16_bytes_at_a_time(prim):
    assert block_bytes(ladder(prim, copy)) == ([16] * prim.size, [16] * prim.size)


@pytest.mark.parametrize(
    ("index", "blocks"),
    [
        (lambda position, shift: shift - position + 527, 4),
        (lambda position, shift: position + shift - shift + 1, 3),
        (lambda position, shift: position * 2, 0),
        (lambda position, shift: position // 2, 0),
    ],
)
def test_only_contiguous_loads_merge(index, blocks):
    def gather(k, source, target, position, shift):
        k.store(target, position, k.load(source, index(position, shift)))

    assert block_bytes(ladder(Prim.I32, gather)) == ([16] * blocks, [16] * 4)


def test_a_store_does_not_pass_a_load_of_its_memory():
    def running_sum(k, source, target, position, shift):
        with k.when(position % ITEMS > 0):
            before = k.load(target, position - 1)
            k.store(target, position - 1, before + before)
        k.store(target, position, k.load(source, position))

    assert block_bytes(ladder(Prim.I32, running_sum)) == ([16] * 4, [])


def test_a_load_that_moves_above_its_check_stays_in_bounds():
    def checked(k, source, target, position, shift):
        k.require(position + shift < 502, SPAN, ["index ", position + shift])
        k.store(target, position, k.load(source, position + shift))

    assert block_bytes(ladder(Prim.I32, checked), size=502) == ([16] * 4, [])


@pytest.mark.parametrize("prim", [Prim.I8, Prim.U16, Prim.F32, Prim.I64])
def test_a_loop_splits_into_blocks_and_single_steps(prim):
    assert block_bytes(loop(prim, copy)) == ([16], [16])


def test_a_loop_stops_at_the_check_that_fails():
    def checked(k, source, target, position, shift):
        k.require(position + shift < 502, SPAN, ["index ", position + shift])
        copy(k, source, target, position, shift)

    assert block_bytes(loop(Prim.I32, checked), size=502) == ([16], [])


@pytest.mark.parametrize(("start", "loaded"), [(0, 4), (1, 0)])
def test_a_misaligned_array_leaves_the_others_wide(start, loaded, monkeypatch):
    reach, wide = _Wave._reach, []

    def counting(wave, memory, index, access, width=1):
        wide.extend([memory.name] * (width > 1))
        return reach(wave, memory, index, access, width)

    monkeypatch.setattr(_Wave, "_reach", counting)
    outcome(use_block_accesses(ladder(Prim.I32, copy)), 512, 0, start, 600)
    assert wide == ["source"] * loaded + ["target"] * 4
