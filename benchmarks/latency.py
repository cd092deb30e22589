#!/usr/bin/env python3
"""Times a warm call, a cached `dpc run` and a first compile, each beside its peer."""

import argparse
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from time import perf_counter
from typing import Any

import numba
import numpy as np

import dpc
from kit import Array, load_workload, map_arrays

WORKLOADS = Path(__file__).resolve().parent / "workloads"
PARTS = ("warm", "cached", "cold")
FIRST_RESULT = """
import pickle, sys, dpc
with open(sys.argv[2], "rb") as file:
    dpc.load(sys.argv[1], "cpu").main(*pickle.load(file))
"""
SMALL_PROGRAMS = """
entry dot (xs: []f32) (ys: []f32) = f32.sum (map2 (*) xs ys)
entry scale (a: f32) (xs: []f32) = map (* a) xs
entry shares (xs: []f32) = map (/ f32.sum xs) xs
entry row_sums (rows: [][?]f32) = map f32.sum rows
entry row_scans (rows: [][?]f32) = map (scan (+) 0) rows
"""


def dot(xs: Array, ys: Array) -> float:
    total = 0.0
    for i in range(len(xs)):
        total += xs[i] * ys[i]
    return total


def scale(a: float, xs: Array) -> Array:
    return np.float32(a) * xs


def shares(xs: Array) -> Any:
    return xs / xs.sum()


def row_sums(offsets: Array, xs: Array) -> Array:
    sums = np.zeros(len(offsets) - 1, np.float32)
    for row in range(len(sums)):
        for i in range(offsets[row], offsets[row + 1]):
            sums[row] += xs[i]
    return sums


def row_scans(offsets: Array, xs: Array) -> Array:
    scans = xs.copy()
    for row in range(len(offsets) - 1):
        for i in range(offsets[row] + 1, offsets[row + 1]):
            scans[i] += scans[i - 1]
    return scans


def microseconds(call: Callable[[], object]) -> float:
    return median(timeit.repeat(call, number=1000, repeat=15)) * 1e3


def warm_calls() -> None:
    xs, offsets = np.random.default_rng(0).random(100, np.float32), np.arange(0, 101, 5)
    rows, module = dpc.Ragged(offsets, xs), dpc.compile(SMALL_PROGRAMS, "cpu")
    cases: list[tuple[Callable[..., Any], Sequence[Any], Sequence[Any]]] = [
        (dot, (xs, xs), (xs, xs)),
        (scale, (2.0, xs), (2.0, xs)),
        (shares, (xs,), (xs,)),
        (row_sums, (rows,), (offsets, xs)),
        (row_scans, (rows,), (offsets, xs)),
    ]
    print(f"{'warm call, 100 elements':<28}{'dpc, us':>10}{'Numba, us':>14}")
    for function, args, peer_args in cases:
        ours = partial(getattr(module, function.__name__), *args)
        peer = partial(numba.njit(function), *peer_args)
        result = ours()
        np.testing.assert_allclose(getattr(result, "values", result), peer(), rtol=1e-5)
        print(f"  {function.__name__:<26}{microseconds(ours):>10.1f}{microseconds(peer):>14.1f}")


def seconds(command: Sequence[object], cache: Path) -> float:
    """Python may keep bytecode, as it does for an installed package."""
    environment = os.environ | {"DPC_CACHE_DIR": str(cache), "PYTHONDONTWRITEBYTECODE": ""}
    start = perf_counter()
    subprocess.run([*map(str, command)], check=True, env=environment, stdout=subprocess.DEVNULL)
    return perf_counter() - start


def cached_run(scratch: Path) -> None:
    program = WORKLOADS / "segsum" / "program.dp"
    ours = [sys.executable, "-m", "dpc", "run", program, "[[1, 2], [], [3]]", "--backend", "cpu"]
    peer = [sys.executable, "-c", "import numpy, llvmlite.binding"]
    pairs = [(seconds(ours, scratch), seconds(peer, scratch)) for _ in range(16)][1:]
    run, imports = (median(times) for times in zip(*pairs, strict=True))
    print(f"{'cached run':<28}{'dpc, s':>10}{'imports, s':>14}{'ratio':>8}")
    print(f"  {'segsum':<26}{run:>10.3f}{imports:>14.3f}{run / imports:>8.2f}")


def first_results(folders: Sequence[Path], size: str, runs: int, scratch: Path) -> None:
    print(f"{'first result, empty cache':<28}{'dpc, s':>10}{'Futhark, s':>14}{'ratio':>8}")
    ratios = []
    for folder in folders:
        workload = load_workload(folder)
        random, dataset = np.random.default_rng(0), workload.datasets[0]
        args = workload.generate(random, dataset, getattr(workload, size))
        (scratch / "args").write_bytes(pickle.dumps(map_arrays(args, np.array, dpc.Ragged)))
        ours = [sys.executable, "-c", FIRST_RESULT, folder / "program.dp", scratch / "args"]
        peer = ["futhark", "multicore", "-w", folder / "peer.fut", "-o", scratch / "peer"]
        first, compiling = (
            min(seconds(command, Path(tempfile.mkdtemp(dir=scratch))) for _ in range(runs))
            for command in (ours, peer)
        )
        ratios.append(first / compiling)
        print(f"  {folder.name:<26}{first:>10.2f}{compiling:>14.2f}{ratios[-1]:>8.2f}", flush=True)
    print(f"  {'geomean':<50}{geometric_mean(ratios):>8.2f}")


def main() -> None:
    known = sorted(path.parent.name for path in WORKLOADS.glob("*/program.dp"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="default: all")
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--size", choices=("small", "large"), default="small")
    parser.add_argument("--runs", type=int, default=2, help="first compiles; the best counts")
    options = parser.parse_args()
    parts = [options.only] if options.only else PARTS
    if unknown := set(options.names) - set(known):
        parser.error(f"no workload {min(unknown)}; there are {', '.join(known)}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    if "cold" in parts and not shutil.which("futhark"):
        parser.error("futhark is not on PATH; --only warm and --only cached do without it")
    with tempfile.TemporaryDirectory(prefix="dpc-latency-") as scratch:
        if "warm" in parts:
            warm_calls()
        if "cached" in parts:
            cached_run(Path(scratch))
        if "cold" in parts:
            folders = [WORKLOADS / name for name in options.names or known]
            first_results(folders, options.size, options.runs, Path(scratch))


if __name__ == "__main__":
    main()
