"""The peaks of int16 waveforms, by a stencil of five samples. About one sample in twenty is one."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from fast import accumulate, cuts, dealt, i32, inline, parallel, prange, span
from kit import Args, Array, Ragged, Rng, Workload, direct, ragged

BLOCK = 4096
# Multiplying by this gathers the lowest bits of eight bytes in the highest byte.
GATHER_BITS = np.uint64(0x0102040810204080)


def generate(rng: Rng, dataset: str, n: int) -> Args:
    return ragged(rng, dataset, rng.integers(-2048, 2048, n, dtype=np.int16)), np.int32(4000)


def reference(waves: Ragged, threshold: int) -> Ragged:
    offsets, xs = waves.offsets, waves.values.astype(np.int32)
    smooth = xs[:-2] + 2 * xs[1:-1] + xs[2:]
    middle = smooth[1:-1]
    found = 2 + np.flatnonzero(
        (middle > threshold) & (middle > smooth[:-2]) & (middle >= smooth[2:])
    )
    rows = np.searchsorted(offsets, found, "right") - 1
    inside = (found >= offsets[rows] + 2) & (found < offsets[rows + 1] - 2)
    return Ragged(np.searchsorted(found[inside], offsets), (found - offsets[rows])[inside])


@inline
def candidates(window: Array, threshold: int, flags: Array, found: Array) -> int:
    """Lists the peaks of window[2:-2], whatever rows they are in."""
    size, one = len(window) - 4, np.uint64(1)
    flags[size:] = 0
    for i in span(0, size):
        j, k = i + one, i + one + one
        a, b, c, d, e = window[i], window[j], window[k], window[k + one], window[k + one + one]
        left, middle, right = i32(a + 2 * b + c), i32(b + 2 * c + d), i32(c + 2 * d + e)
        flags[i] = (middle > threshold) & (middle > left) & (middle >= right)
    words, count = flags.view(np.uint64), 0
    for first in range(0, size, 64):
        bits = np.uint64(0)
        for w in range(8):
            byte = (words[np.uint64(first // 8 + w)] * GATHER_BITS) >> np.uint64(56)
            bits |= byte << np.uint64(8 * w)
        while bits:
            found[np.uint64(count)] = first + np.int64(trailing_zeros(bits))
            bits &= bits - one
            count += 1
    return count


@parallel
def peaks(offsets: Array, xs: Array, threshold: int) -> tuple[Array, Array]:
    row, at = cuts(offsets)
    pieces = len(row) - 1
    starts, before = np.empty_like(offsets), np.zeros(pieces + 1, np.int64)
    staged = np.empty(len(xs), np.int32)
    starts[0] = 0
    for task in prange(pieces):
        p = dealt(task, pieces)
        flags, found = np.empty(BLOCK, np.uint8), np.empty(BLOCK, np.int32)
        r, own, kept, end = row[p], staged[at[p] :], 0, min(at[p + 1], len(xs) - 2)
        for lo in range(max(at[p], 2), end, BLOCK):
            window = xs[lo - 2 : min(lo + BLOCK, end) + 2]
            for k in span(0, candidates(window, threshold, flags, found)):
                place = lo + found[k]
                while offsets[np.uint64(r + 1)] <= place:
                    r += 1
                    starts[np.uint64(r)] = kept
                within = own[np.uint64(kept)] = place - offsets[np.uint64(r)]
                kept += (within >= 2) & (place + 2 < offsets[np.uint64(r + 1)])
        starts[r + 1 : row[p + 1] + 1] = kept
        before[p + 1] = kept
    accumulate(before)
    out = np.empty(before[pieces], np.int64)
    for task in prange(pieces):
        p = dealt(task, pieces)
        source, target, shift = staged[at[p] :], out[before[p] : before[p + 1]], before[p]
        for i in span(0, len(target)):
            target[i] = source[i]
        for i in span(row[p] + 1, row[p + 1] + 1):
            starts[i] += shift
    return starts, out


WORKLOAD = Workload(
    group="irregular",
    datasets=("powerlaw", "giant"),
    large=1 << 25,
    generate=generate,
    reference=reference,
    peers={"numba": direct(lambda waves, threshold: Ragged(*peaks(*waves, threshold)))},
    tiny=1000,
)
