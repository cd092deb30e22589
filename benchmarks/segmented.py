#!/usr/bin/env python3
"""Times each function of dpc.segmented beside NumPy, after checking that the two agree."""

import argparse
import math
import os
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

import dpc
import kit
from contestant import Case, contest
from dpc import segmented
from kit import Args, Array, Ragged, leaves, offsets_of
from report import number
from run import RETAINING_MALLOC

CLASSES = 256


def flags(counts: Array) -> Array:
    offsets = offsets_of(counts)
    starts = np.zeros(offsets[-1] + 1, bool)
    starts[offsets] = True
    return starts[:-1]


def partition_by(k: int, classes: Array) -> tuple[Array, Array, Array]:
    """NumPy sorts narrow integers by radix."""
    counts = np.bincount(classes, minlength=k)
    order = classes.astype(np.min_scalar_type(k - 1)).argsort(stable=True)
    return counts, offsets_of(counts)[:-1], order


def group_by(k: int, classes: Array, values: Array) -> Ragged:
    counts, _, order = partition_by(k, classes)
    return Ragged(offsets_of(counts), values.take(order))


def sparse_transpose(columns: int, matrix: Any) -> Ragged:
    transposed = matrix.tocsc()
    return Ragged(transposed.indptr, (transposed.indices, transposed.data))


def run_lengths(xs: Array) -> tuple[Array, Array]:
    starts = np.flatnonzero(np.append(True, xs[1:] != xs[:-1]))
    return xs.take(starts), np.diff(starts, append=len(xs))


def contests(shape: str, n: int) -> dict[str, tuple[Args, Callable[..., Any]]]:
    """The arguments of each function, and its peer."""
    rng = np.random.default_rng(0)
    counts, xs = kit.row_lengths(rng, shape, n), rng.random(n, np.float32)
    classes, labels = rng.integers(0, CLASSES, n), rng.permutation(len(counts)).astype(np.int32)
    graph = kit.graph(rng, shape, n)
    matrix = kit.to_csr(scipy.sparse, graph, xs.copy(), graph.rows)
    matrix.sum_duplicates()
    table = np.sort(xs[: n // 256 + 1])
    return {
        "prefix_sum": ((classes,), np.cumsum),
        "offsets": ((classes,), lambda counts: offsets_of(counts)[:-1]),
        "segiota": ((counts,), kit.positions),
        "repiota": ((counts,), lambda counts: np.arange(len(counts)).repeat(counts)),
        "flags": ((counts,), flags),
        "segments": ((counts, xs), lambda counts, xs: Ragged(offsets_of(counts), xs)),
        "lengths": ((dpc.Ragged(offsets_of(counts), xs),), lambda rows: np.diff(rows.offsets)),
        "segmented_replicate": ((counts, labels), lambda counts, xs: xs.repeat(counts)),
        "partition_by": ((CLASSES, classes), partition_by),
        "group_by": ((CLASSES, classes, xs), group_by),
        "sparse_transpose": ((matrix.shape[1], matrix), sparse_transpose),
        "sort": ((xs,), np.sort),
        "argsort": ((xs,), partial(np.argsort, stable=True)),
        "unique": ((xs,), np.unique),
        "run_lengths": ((labels.repeat(counts),), run_lengths),
        "argmin": ((xs,), np.argmin),
        "argmax": ((xs,), np.argmax),
        "search_sorted": ((table, xs), np.searchsorted),
        "pairs": (
            (xs[: math.isqrt(2 * n)],),
            lambda xs: tuple(map(xs.take, np.triu_indices(len(xs), 1))),
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FUNCTION", help="default: all")
    parser.add_argument("-n", type=int, default=1 << 23, help="how many elements")
    parser.add_argument("--shape", choices=kit.SHAPES, default="short", help="of the segments")
    parser.add_argument("--budget", type=float, default=0.3, help="seconds of timed runs each")
    options = parser.parse_args()
    os.environ.setdefault("DPC_BACKEND", "cpu")
    offered = contests(options.shape, options.n)
    if unknown := set(options.names) - set(offered):
        parser.error(f"no function {', '.join(unknown)}; choose from {', '.join(offered)}")
    print("| Function | dpc, ms | NumPy, ms | dpc / NumPy |\n|---|--:|--:|--:|")
    ratios = []
    for name in options.names or offered:
        args, peer = offered[name]
        case, times = Case(args, leaves(peer(*args)), kit.Tolerance()), []
        for function in (getattr(segmented, name), peer):
            outcome = contest(partial(function, *args), leaves, case, options.budget)
            times.append(outcome.ms or sys.exit(f"{name} is wrong: {outcome.detail}"))
        ratios.append(times[0] / times[1])
        print(f"| `{name}` | {' | '.join(map(number, [*times, ratios[-1]]))} |", flush=True)
    print(f"| Geometric mean | | | {number(statistics.geometric_mean(ratios))} |")


if __name__ == "__main__":
    # As in run.py, nobody is timed on page faults. glibc reads this only as a process starts.
    if "GLIBC_TUNABLES" not in os.environ:
        os.execve(sys.executable, sys.orig_argv, os.environ | {"GLIBC_TUNABLES": RETAINING_MALLOC})
    main()
