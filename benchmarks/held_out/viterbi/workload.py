"""The best path through a model of eight states, for each row of bytes. n counts samples."""

import numpy as np

from fast import accumulate, dealt, i32, parallel, piece_count, prange, serial, span
from kit import Args, Array, Ragged, Rng, Workload, direct, offsets_of, row_lengths

STATES = 8
LONGEST = 4096
LANES = 128


def generate(rng: Rng, dataset: str, n: int) -> Args:
    if dataset == "even":
        lengths = rng.integers(50, 151, max(2, n // 100))
    else:
        lengths = np.minimum(row_lengths(rng, dataset, n), LONGEST)
    samples = rng.integers(0, 256, lengths.sum(), dtype=np.uint8)
    levels = rng.integers(0, 256, STATES, dtype=np.int32)
    moves = rng.integers(0, 100, (STATES, STATES), dtype=np.int32)
    return Ragged(offsets_of(lengths), samples), levels, moves


def reference(recordings: Ragged, levels: Array, moves: Array) -> Array:
    offsets, samples = recordings
    costs = np.zeros((len(levels), recordings.rows), np.int32)
    going, step = np.arange(recordings.rows), 0
    while len(going := going[offsets[going] + step < offsets[going + 1]]):
        arrivals = (costs[:, going] + moves[:, :, None]).min(axis=1)
        costs[:, going] = arrivals + np.abs(samples[offsets[going] + step] - levels[:, None])
        step += 1
    return costs.min(axis=0)


@serial
def longest_first(offsets: Array) -> Array:
    lengths = offsets[1:] - offsets[:-1]
    longest = lengths.max()
    places = np.zeros(longest + 2, np.int64)
    for length in lengths:
        places[longest - length + 1] += 1
    accumulate(places)
    order = np.empty(len(lengths), np.int64)
    for r, length in enumerate(lengths):
        order[places[longest - length]] = r
        places[longest - length] += 1
    return order


@serial
def advance(costs: Array, into: Array, samples: Array, levels: Array, moves: Array) -> None:
    for s in range(STATES):
        m, level, target = moves[s], levels[s], into[s * LANES :]
        held = (m[0], m[1], m[2], m[3], m[4], m[5], m[6], m[7])
        for lane in span(0, len(samples)):
            best = i32(costs[lane] + held[0])
            for t in range(1, STATES):
                best = min(best, i32(costs[np.uint64(t * LANES) + lane] + held[t]))
            distance = i32(samples[lane] - level)
            target[lane] = best + max(distance, i32(-distance))


@parallel
def viterbi(offsets: Array, samples: Array, levels: Array, moves: Array) -> Array:
    """Rows of like length advance together, one in each vector lane."""
    order = longest_first(offsets)
    out = np.empty(len(order), np.int32)
    pieces = piece_count(len(samples))
    for task in prange(pieces):
        costs, other = np.empty(STATES * LANES, np.int32), np.zeros(STATES * LANES, np.int32)
        column = np.zeros(LANES, np.int32)
        for first in range(dealt(task, pieces) * LANES, len(order), pieces * LANES):
            rows = order[first : first + LANES]
            starts, going, step = offsets[rows], len(rows), 0
            costs[:] = 0
            while going:
                r = rows[going - 1]
                while step < offsets[r + 1] - offsets[r]:
                    for lane in span(0, going):
                        column[lane] = samples[np.uint64(starts[lane] + step)]
                    advance(costs, other, column[: (going + 31) & -32], levels, moves)
                    costs, other, step = other, costs, step + 1
                going -= 1
                best = costs[going]
                for s in range(1, STATES):
                    best = min(best, costs[s * LANES + going])
                out[r] = best
    return out


WORKLOAD = Workload(
    group="irregular",
    datasets=("even", "powerlaw"),
    large=1 << 23,
    generate=generate,
    reference=reference,
    peers={"numba": direct(lambda recordings, *model: viterbi(*recordings, *model))},
)
