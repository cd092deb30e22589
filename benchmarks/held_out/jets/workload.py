"""The leading jet of each event, over three levels. The datasets are the shapes of the jets."""

import numpy as np

from fast import cuts, dealt, f32, parallel, prange, span, total
from kit import (
    Args,
    Array,
    Ragged,
    Rng,
    Tolerance,
    Workload,
    direct,
    dyadic,
    offsets_of,
    positions,
    reduce_rows,
    row_ids,
    row_lengths,
)

LARGEST = 256


def generate(rng: Rng, dataset: str, n: int) -> Args:
    """Transverse momenta are exact in float32, so the leading jet does not depend on rounding."""
    particles = offsets_of(np.minimum(row_lengths(rng, dataset, n), LARGEST))
    jets = offsets_of(row_lengths(rng, "short", len(particles) - 1))
    x, y, z = dyadic(rng, (3, particles[-1]))
    return (Ragged(jets, Ragged(particles, (x, y, z, np.abs(x) + np.abs(y) + np.abs(z)))),)


def reference(events: Ragged) -> tuple[Array, Array]:
    offsets, (particles, columns) = events
    x, y, z, e = (reduce_rows(np.add, particles, c.astype(np.float64), 0) for c in columns)
    transverse = x * x + y * y
    leads = transverse == reduce_rows(np.maximum, offsets, transverse, 0)[row_ids(offsets)]
    best = reduce_rows(
        np.minimum, offsets, np.where(leads, positions(np.diff(offsets)), len(x)), -1
    )
    masses = (e * e - transverse - z * z).take(offsets[:-1] + best, mode="clip")
    return best, np.where(best < 0, 0, masses)


@parallel
def jets(
    offsets: Array, particles: Array, px: Array, py: Array, pz: Array, energy: Array
) -> tuple[Array, Array]:
    """Only the leading jet has its last two columns summed."""
    row, _ = cuts(offsets)
    pieces = len(row) - 1
    leaders, masses = np.empty(len(offsets) - 1, np.int64), np.empty(len(offsets) - 1, f32)
    for task in prange(pieces):
        p = dealt(task, pieces)
        for event in range(row[p], row[p + 1]):
            first, best, most = offsets[event], -1, f32(-1)
            for jet in span(first, offsets[event + 1]):
                lo, hi = particles[jet], particles[jet + np.uint64(1)]
                x, y = total(px, lo, hi), total(py, lo, hi)
                transverse = x * x + y * y
                best += (np.int64(jet) - first - best) * (transverse > most)
                most = max(most, transverse)
            leaders[event], masses[event] = best, 0
            if best >= 0:
                lo, hi = particles[first + best], particles[first + best + 1]
                z, e = total(pz, lo, hi), total(energy, lo, hi)
                masses[event] = e * e - most - z * z
    return leaders, masses


WORKLOAD = Workload(
    group="irregular",
    datasets=("short", "powerlaw"),
    large=1 << 24,
    generate=generate,
    reference=reference,
    tolerance=Tolerance(rtol=1e-6),
    peers={
        "numba": direct(
            lambda events: jets(events.offsets, events.values.offsets, *events.values.values)
        )
    },
)
