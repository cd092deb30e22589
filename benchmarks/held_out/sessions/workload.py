"""Each user's longest session, from int64 times. One gap in eight ends a session."""

import numpy as np

from fast import cuts, dealt, mark_starts, parallel, prange, span
from kit import SHAPES, Args, Array, Ragged, Rng, Workload, direct, nbytes, ragged, reduce_rows

BLOCK = 2048
LIMIT = 1_800_000


def generate(rng: Rng, dataset: str, n: int) -> Args:
    times = np.cumsum(rng.integers(0, LIMIT * 8 // 7, n))
    return ragged(rng, dataset, times), np.int64(LIMIT)


def reference(users: Ragged, limit: int) -> Array:
    offsets, times = users
    opens = np.append(np.diff(times, prepend=0) > limit, True)
    opens[offsets] = True
    opened = np.maximum.accumulate(np.where(opens[:-1], np.arange(len(times)), 0))
    return reduce_rows(np.maximum, offsets, times - times[opened], 0)


@parallel
def sessions(offsets: Array, times: Array, limit: int) -> Array:
    """A piece that starts inside a session looks back for its start."""
    row, at = cuts(offsets)
    pieces = len(row) - 1
    out, carry = np.empty(len(offsets) - 1, np.int64), np.empty(pieces, np.int64)
    for task in prange(pieces):
        p = dealt(task, pieces)
        r, back = row[p], at[p]
        while back > offsets[r] + 1 and times[back - 1] - times[back - 2] <= limit:
            back -= 1
        opened, previous = times[max(back - 1, 0)], times[max(at[p] - 1, 0)]
        unmarked, best = r + (offsets[r] < at[p]), 0
        keeps, bests = np.empty(BLOCK, np.int8), np.empty(BLOCK + 1, np.int64)
        for lo in range(at[p], at[p + 1] + 1, BLOCK):
            hi = min(lo + BLOCK, at[p + 1])
            part, bests[0] = times[lo:hi], best
            keeps[:] = -1
            unmarked = mark_starts(offsets, unmarked, lo, hi, keeps, 0)
            for i in span(0, hi - lo):
                time, keep = part[i], np.int64(keeps[i])
                goes_on = keep & ((time - previous - limit - 1) >> 63)
                opened, previous = time + ((opened - time) & goes_on), time
                best = bests[i + np.uint64(1)] = max(best & keep, time - opened)
            while r < row[p + 1] and offsets[r + 1] <= hi:
                end = offsets[r + 1]
                out[r] = bests[np.uint64(end - lo)] * (end > offsets[r])
                r += 1
        carry[p] = best * (offsets[r] < at[p + 1])
    for p in range(pieces - 1):
        out[row[p + 1]] = max(out[row[p + 1]], carry[p])
    return out


WORKLOAD = Workload(
    group="irregular",
    datasets=SHAPES,
    large=1 << 24,
    generate=generate,
    reference=reference,
    traffic=lambda users, limit: (nbytes(users), 8 * users.rows),
    peers={"numba": direct(lambda users, limit: sessions(*users, limit))},
)
