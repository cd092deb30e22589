"""PTX: what it contains, which needs no GPU, and what each primitive operation gives on one."""

import ctypes
import json
import re
import shutil
import subprocess
from itertools import product

import numpy as np
import pytest
from gpu_support import Operation, monoid, outputs_for, simple

import dpc
from dpc.flatten.segmented import SegHist, SegRed, SegScan
from dpc.gpu.architecture import architecture
from dpc.gpu.ptx import to_ptx
from dpc.gpu.schedule import kernels
from dpc.lang.errors import RunError
from dpc.lang.evaluate import evaluate
from dpc.lang.prims import LIBRARY_CALLS, TRUE, Const, Op, Prim, i64, result_prim, well_typed
from dpc.runtime.select import get_backend

on_cuda = pytest.mark.parametrize("backend", ["cuda"], indirect=True)


def row_sums():
    o = Operation("ragged")
    xs, x = o.element_of(Prim.F32)
    return o.finish(SegRed(outputs_for(x), (x,), simple(Op.ADD, Prim.F32), segmented=True)), xs


@pytest.mark.parametrize("capability", [(7, 0), (8, 7), (9, 0), (12, 1)])
def test_row_sums_use_shuffles_and_16_byte_loads(capability):
    arch = architecture(*capability)
    wide = next(kernel for kernel in kernels(row_sums()[0].op) if kernel.name == "seg_red")
    ptx = to_ptx(wide, arch)
    assert f".target {arch}\n" in ptx
    assert "shfl.sync.up" in ptx
    assert len(re.findall(r"ld\.global\.nc\.(v4\.[bf]32|v2\.b64)", ptx)) >= 2
    assert ".local" not in ptx
    assert ".minnctapersm 1" in ptx


def test_the_architecture_is_the_newest_that_the_device_runs():
    assert [architecture(*c) for c in [(7, 2), (8, 7), (13, 0)]] == ["sm_70", "sm_86", "sm_120"]
    with pytest.raises(RunError, match=r"compute capability 6\.1"):
        architecture(6, 1)


@pytest.fixture
def count(backend):
    """Gives what a call gives, and the emulator's counters for it."""
    driver = ctypes.CDLL("libcuda.so.1")
    if not hasattr(driver, "ptxsim_stats_json"):
        pytest.skip("only an emulator counts accesses")
    driver.ptxsim_stats_json.restype = ctypes.c_char_p

    def counted(call, *args):
        driver.ptxsim_stats_reset()
        return call(*args), json.loads(driver.ptxsim_stats_json())["total"]

    return counted


@on_cuda
def test_row_sums_execute_their_16_byte_loads(backend, count):
    (o, xs), device, lengths = row_sums(), get_backend(backend), [101, 0, 3, 997] * 50
    with device.active():
        (sums,), counted = count(o.run, device, lengths, {xs: np.ones(sum(lengths))})
    assert sums.tolist() == lengths
    assert counted["global_bytes_16_wide"] >= 0.99 * 4 * sum(lengths)
    assert counted["shuffles"] > 0


@on_cuda
@pytest.mark.parametrize("body", ["transpose a", "map f32.sum (transpose a)"])
def test_reads_across_rows_coalesce(backend, count, body):
    main = dpc.compile(f"entry main [n][m] (a: [n][m]f32) = {body}", backend).main
    assert count(main, np.ones((320, 256), np.float32))[1]["coalescing"] > 0.75


@on_cuda
@pytest.mark.parametrize("bins", [1, 4000, 100_000])
def test_a_hot_key_is_combined_before_any_atomic(backend, count, bins):
    source = "entry main k (keys: []i64) = hist f32.max 0 k keys (map f32.i64 (indices keys))"
    keys = np.zeros(1 << 19, np.int64)
    found, counted = count(dpc.compile(source, backend).main, bins, keys)
    assert found[0] == len(keys) - 1
    assert counted["shared_atomics"] < len(keys) / 100
    assert counted["global_atomics"] < len(keys) / 4  # Blocks also merge the bins that stay empty.


@on_cuda
def test_a_size_and_a_failure_come_back_in_one_wait(backend, count):
    o, device = Operation("flat"), get_backend(backend)
    o.per_element.check(o.per_element.apply(Op.LT, o.position, 9), "too far")
    o.finish(saves=[o.position])
    with device.active():
        value, counted = count(device.read, *o.launch(device, [9], {}), 8)
    assert (value, counted["blocking_calls"]) == (8, 1)


def edge_values(prim):
    if prim is Prim.BOOL:
        return np.array([False, True])
    if prim.is_float:
        tiny = np.finfo(prim.dtype).smallest_subnormal
        return np.array([0, 1, -1, 0.5, -2.5, 300.25, -7e9, 2e19, tiny, np.inf, np.nan], prim.dtype)
    limits = np.iinfo(prim.dtype)
    small = np.array([0, 1, -1, 2, 7, -7, 31, 65]).astype(prim.dtype)
    return np.concatenate([small, np.array([limits.min, limits.max], prim.dtype)])


def every_operation(prim):
    o = Operation("flat")
    (xs, x), (ys, y), (ns, n) = o.element_of(prim), o.element_of(prim), o.element_of(Prim.I32)
    cases = [(Op.LDEXP, (x, n), prim), *((Op.CAST, (x,), to) for to in Prim)]
    cases += [(Op.BITCAST, (x,), to) for to in Prim if Prim.BOOL not in (prim, to)]
    for op, args in product(Op, [(x,), (x, y), (x, y, x)]):
        if op not in (Op.SELECT, Op.CAST, Op.BITCAST):
            cases.append((op, args, result_prim(op, (prim,))))
    cases = [c for c in cases if well_typed(c[0], tuple(arg.prim for arg in c[1]), c[2])]
    o.finish(saves=[o.per_element.apply(op, *args, to=to) for op, args, to in cases])
    return o, cases, (xs, ys, ns), (x, y, n)


@on_cuda
@pytest.mark.parametrize("prim", Prim)
def test_each_operation_gives_what_the_reference_does(backend, prim):
    (o, cases, (xs, ys, ns), (x, y, n)), device = every_operation(prim), get_backend(backend)
    left, right = (grid.ravel() for grid in np.meshgrid(edge_values(prim), edge_values(prim)))
    data = {x: left, y: right, n: np.arange(len(left), dtype=np.int32) - 60}
    with device.active():
        results = o.run(device, [len(left)], {xs: left, ys: right, ns: data[n]})
    for (op, args, to), found in zip(cases, results, strict=True):
        expected = evaluate(op, to, *(data[arg] for arg in args))
        if to.is_float and (op in LIBRARY_CALLS or op is Op.POW):
            limits = np.finfo(to.dtype)
            np.testing.assert_allclose(
                found, expected, 16 * limits.eps, limits.tiny, err_msg=str(op)
            )
        else:
            np.testing.assert_array_equal(found, expected, err_msg=f"{op} to {to}")


def histogram(prims):
    o = Operation("flat")
    values = tuple(o.element_of(prim)[1] for prim in prims)

    def add(code, *operands):
        return [code.apply(Op.ADD, *operands[at :: len(prims)]) for at in range(len(prims))]

    adding, outputs = monoid([Const(0, p) for p in prims], add, True), outputs_for(*values)
    return o.finish(SegHist(outputs, values, TRUE, i64(0), outputs_for(*values), i64(1), adding)).op


@pytest.mark.parametrize("arch", ["sm_70", "sm_90"])
def test_a_lock_is_fenced_on_both_sides(arch):
    """No emulator would miss these."""
    ptx = to_ptx(kernels(histogram([Prim.I16, Prim.F64]))[-1], arch)
    steps = re.findall(r"atom\S*global\S*cas|fence\.acq_rel\.gpu|(?:ld|st)\.relaxed\.gpu", ptx)
    order = " ".join(step.split(".")[0] for step in steps)
    assert order.count("atom fence ld ld st st fence st") == order.count("atom") > 0


@pytest.mark.slow
@pytest.mark.parametrize("capability", [70, 75, 80, 86, 89, 90, 100, 120])
def test_ptxas_accepts_each_architecture(capability, tmp_path):
    arch, ptxas = architecture(*divmod(capability, 10)), shutil.which("ptxas")
    if not ptxas or f"'{arch}'" not in subprocess.check_output([ptxas, "--help"], text=True):
        pytest.skip(f"no ptxas on PATH takes {arch}")
    o = Operation("ragged")
    _, x = o.element_of(Prim.I16)
    scan = o.finish(SegScan(outputs_for(x), (x,), simple(Op.ADD, Prim.I16), True, False)).op
    ops = [scan, *map(histogram, [[Prim.I16], [Prim.F32, Prim.F64], [Prim.I16, Prim.F64]])]
    ops += [every_operation(p)[0].op for p in (Prim.I8, Prim.U64, Prim.F32, Prim.F64)]
    for op in ops:
        (source := tmp_path / "kernel.ptx").write_text(to_ptx(kernels(op)[-1], arch))
        subprocess.run([ptxas, f"-arch={arch}", "-O0", source], cwd=tmp_path, check=True)
