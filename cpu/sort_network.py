"""A bitonic sorting network over the lanes of a few vectors.

Comparing two vectors is half the work of comparing lanes within them, and the network mostly
compares near neighbours. So neighbours start out in different vectors, and are transposed last.
"""

from dpc.gpu.builder import Val
from dpc.gpu.kernel import Coordinate, Route


def sorted_vectors(vectors: list[Val]) -> list[Val]:
    """Sorts a power of two of vectors as one array."""
    lanes = vectors[0].builder.lanes
    swapped = [1 << bit for bit in range(min(len(vectors), lanes).bit_length() - 1)]

    def held_at(index: int) -> int:
        """Some bits of the lane have changed places with bits of the vector's number."""
        for bit in swapped:
            if bool(index & bit) != bool(index & bit * lanes):
                index ^= bit | bit * lanes
        return index

    for level in range((len(vectors) * lanes).bit_length() - 1):
        vectors = _exchange(vectors, held_at((2 << level) - 1), held_at(1 << level))
        for bit in reversed(range(level)):
            vectors = _exchange(vectors, held_at(1 << bit), held_at(1 << bit))
    for bit in swapped:
        vectors = [
            _has(own, bit).choose(own, _across(vectors[number ^ bit], bit))
            if number & bit
            else _has(own, bit).choose(_across(vectors[number ^ bit], bit), own)
            for number, own in enumerate(vectors)
        ]
    return vectors


def _exchange(vectors: list[Val], distance: int, upper: int) -> list[Val]:
    """Orders each place and `place ^ distance`. That with the bit `upper` gets the greater."""
    lanes, results = vectors[0].builder.lanes, []
    for number, own in enumerate(vectors):
        other = _across(vectors[number ^ distance // lanes], distance % lanes)
        if upper < lanes:
            results.append(_has(own, upper).choose(own.max(other), own.min(other)))
        else:
            results.append(own.max(other) if number * lanes & upper else own.min(other))
    return results


def _across(vector: Val, distance: int) -> Val:
    return vector.builder.shuffle(Route.XOR, vector, distance) if distance else vector


def _has(vector: Val, bit: int) -> Val:
    return (vector.builder.locate(Coordinate.LANE) & bit).differs(0)
