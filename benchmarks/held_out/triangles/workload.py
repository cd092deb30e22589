"""Triangles at each vertex of a graph with local edges. n is about its paths of two edges."""

import numpy as np

from fast import cuts, dealt, i32, parallel, prange, span
from kit import (
    Args,
    Array,
    Ragged,
    Rng,
    Workload,
    direct,
    offsets_of,
    positions,
    reduce_rows,
    row_ids,
    row_lengths,
)

HIGHEST_DEGREE = 1024
MEAN_DEGREE = {"short": 4, "powerlaw": 16}
BLOCK = 4096


def generate(rng: Rng, dataset: str, n: int) -> Args:
    degrees = np.minimum(row_lengths(rng, dataset, n // MEAN_DEGREE[dataset]), HIGHEST_DEGREE)
    offsets = offsets_of(degrees)
    sources, walked = row_ids(offsets), offsets_of(rng.integers(1, 4, offsets[-1]))
    targets = sources + walked[1:] - walked[offsets[sources]]
    inside = targets < len(degrees)
    return (Ragged(offsets_of(inside)[offsets], targets[inside].astype(np.int32)),)


def reference(higher: Ragged) -> Array:
    offsets, targets = higher
    onward, scaled = np.diff(offsets)[targets], row_ids(offsets) * higher.rows
    ends = targets[np.repeat(offsets[targets], onward) + positions(onward)]
    edges, wanted = scaled + targets, np.repeat(scaled, onward) + ends
    closed = edges.take(np.searchsorted(edges, wanted), mode="clip") == wanted
    return reduce_rows(np.add, offsets_of(onward)[offsets], closed.astype(np.int64), 0)


@parallel
def triangles(offsets: Array, targets: Array) -> Array:
    """Stamps each vertex's neighbours in a table, so that a test is one load and not a search."""
    n = len(offsets) - 1
    row, _ = cuts(offsets)
    pieces = len(row) - 1
    out = np.empty(n, np.int64)
    for task in prange(pieces):
        p = dealt(task, pieces)
        stamps = np.empty(n, np.int32)
        cleared = row[p]
        for v in span(row[p], row[p + 1]):
            lo, hi, count = offsets[v], offsets[v + np.uint64(1)], i32(0)
            if hi - lo > 1:
                highest = targets[hi - 1]
                if highest >= cleared:
                    stamps[cleared : highest + BLOCK] = -1
                    cleared = highest + BLOCK
                for i in span(lo, hi):
                    stamps[np.uint32(targets[i])] = i32(v)
                for i in span(lo, hi - 1):
                    u = targets[i]
                    for j in span(offsets[np.uint32(u)], offsets[np.uint32(u + 1)]):
                        w = targets[j]
                        if w > highest:
                            break
                        count += stamps[np.uint32(w)] == i32(v)
            out[v] = count
    return out


WORKLOAD = Workload(
    group="irregular",
    datasets=tuple(MEAN_DEGREE),
    large=1 << 25,
    generate=generate,
    reference=reference,
    peers={"numba": direct(lambda higher: triangles(*higher))},
    tiny=800,
)
