"""The exponential moving average of each row, in float64."""

import numpy as np

from fast import cuts, dealt, mark_starts, parallel, prange, span
from kit import (
    SHAPES,
    Args,
    Array,
    Ragged,
    Rng,
    Tolerance,
    Workload,
    direct,
    nbytes,
    positions,
    ragged,
)

BLOCK = 1024
NEGLIGIBLE = 1e-18


def generate(rng: Rng, dataset: str, n: int) -> Args:
    return ragged(rng, dataset, 1 + rng.random(n)), np.float64(0.1)


def reference(series: Ragged, alpha: float) -> Ragged:
    """Each pass doubles the number of earlier elements that are taken in."""
    earlier, ys, reach = positions(np.diff(series.offsets)), alpha * series.values, 1
    while (weight := (1 - alpha) ** reach) > NEGLIGIBLE:
        ys[reach:] += weight * ys[:-reach] * (earlier[reach:] >= reach)
        reach *= 2
    return Ragged(series.offsets, ys)


@parallel
def smoothing(offsets: Array, xs: Array, alpha: float) -> Array:
    """Steps go in pairs, to halve the chain of dependent multiplications.

    Each piece starts from 0. What comes before it is added afterwards, for as long as it matters.
    """
    row, at = cuts(offsets)
    pieces = len(row) - 1
    out = np.empty_like(xs)
    for task in prange(pieces):
        p = dealt(task, pieces)
        keeps = np.empty(BLOCK)
        unmarked, y = row[p] + (offsets[row[p]] < at[p]), 0.0
        for lo in range(at[p], at[p + 1], BLOCK):
            hi = min(lo + BLOCK, at[p + 1])
            part, target = xs[lo:hi], out[lo:hi]
            keeps[:] = 1 - alpha
            unmarked = mark_starts(offsets, unmarked, lo, hi, keeps, 0.0)
            for pair in span(0, (hi - lo) // 2):
                i, j = pair + pair, pair + pair + np.uint64(1)
                a1, a2, b1, b2 = keeps[i], keeps[j], alpha * part[i], alpha * part[j]
                target[i] = a1 * y + b1
                y = target[j] = (a1 * a2) * y + (a2 * b1 + b2)
            if (hi - lo) % 2:
                y = target[-1] = keeps[hi - lo - 1] * y + alpha * part[-1]
    for p in range(1, pieces):
        if offsets[row[p]] < at[p]:
            weight = 1.0
            for k in range(at[p], min(offsets[row[p] + 1], at[p + 1])):
                weight *= 1 - alpha
                if weight < NEGLIGIBLE:
                    break
                out[k] += weight * out[at[p] - 1]
    return out


WORKLOAD = Workload(
    group="irregular",
    datasets=SHAPES,
    large=1 << 24,
    generate=generate,
    reference=reference,
    tolerance=Tolerance(rtol=1e-12),
    traffic=lambda series, alpha: (nbytes(series), series.values.nbytes),
    peers={"numba": direct(lambda rows, alpha: Ragged(rows.offsets, smoothing(*rows, alpha)))},
)
