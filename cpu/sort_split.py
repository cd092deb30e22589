"""A parallel radix pass over *spans*: rows, or buckets of rows, that are too long for the cache.

A block takes a *chunk* of a span. Each kernel starts with the buffers to be moved, keys first.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dpc.cpu.partition_runs import Runs
from dpc.cpu.partition_steps import Read, accumulate, tally
from dpc.cpu.sort_words import survey, word_of, word_prim
from dpc.cpu.tiles import block_number, start_kernel
from dpc.gpu.block import Values
from dpc.gpu.builder import Builder, Val
from dpc.gpu.kernel import Kernel
from dpc.gpu.scalar_code import Place
from dpc.gpu.sweep import each
from dpc.gpu.team import Team
from dpc.lang.prims import Prim

_STAGED = 512  # Digits are worked out in vectors, so many at a time.


def _own_row(k: Builder, name: str, prim: Prim, width: int) -> list[Val]:
    """The block's row of a table that is the next parameter."""
    table = k.memory_param(name, prim, False)
    return [k.load(table, block_number(k) * width + column) for column in range(width)]


def survey_kernel(key: Prim, lanes: int) -> Kernel:
    """Notes each chunk's least and greatest word, and whether it is in order."""
    team = start_kernel("SurveySort", lanes)
    k = team.k
    keys, (start, stop) = k.memory_param("keys", key, False), _own_row(k, "chunks", Prim.I64, 2)
    findings = k.memory_param("findings", Prim.U64, True)
    for column, found in enumerate(survey(team, start, stop, lambda at: word_of(k.load(keys, at)))):
        k.store(findings, block_number(k) * 3 + column, found.cast(Prim.U64))
    return k.finish()


class _Chunk:
    def __init__(self, team: Team, prims: Sequence[Prim]) -> None:
        k, self._team = team.k, team
        self._sources = [k.memory_param("source", prim, False) for prim in prims]
        self._start, self._stop = _own_row(k, "chunks", Prim.I64, 2)
        digit = _own_row(k, "digits", Prim.U64, 2)
        self._low, self._shift = (part.cast(word_prim(prims[0])) for part in digit)
        self.bins, counters = k.scalar_param(Prim.I64), k.memory_param("counters", Prim.I64, True)
        self.counters = Place(counters, block_number(k) * self.bins)

    @contextmanager
    def staged(self) -> Iterator[tuple[Val, Val, Read]]:
        k = self._team.k
        digits = k.shared("digits", Prim.U32, _STAGED)
        with k.count(self._start, self._stop, _STAGED) as first:
            count = (self._stop - first).min(_STAGED)

            def stage(at: Val) -> None:
                word = word_of(k.load(self._sources[0], first + at))
                k.store(digits, at, (word - self._low >> self._shift).cast(Prim.U32))

            def read(at: Val) -> tuple[Val, Values]:
                return k.load(digits, at), k.load_all(self._sources, first + at)

            each(self._team, k.const(0), count, stage)
            yield k.const(0), count, read


def count_kernel(key: Prim, lanes: int) -> Kernel:
    team = start_kernel("CountSort", lanes)
    chunk = _Chunk(team, [key])
    with chunk.staged() as elements:
        tally(chunk.counters, *elements)
    return team.k.finish()


def starts_kernel() -> Kernel:
    """A block for each span, which has a range of chunks and a start."""
    k = Builder("StartSort", 1, 1)
    first, end, start = _own_row(k, "spans", Prim.I64, 3)
    offsets = k.memory_param("offsets", Prim.I64, True)
    bins, counters = k.scalar_param(Prim.I64), k.memory_param("counters", Prim.I64, True)
    own = Place(offsets, block_number(k) * (bins + 1))
    accumulate(counters, (first, end), bins, bins, start, own)
    return k.finish()


def place_kernel(prims: Sequence[Prim], lanes: int, most_bins: int) -> Kernel:
    team = start_kernel("PlaceSort", lanes)
    chunk = _Chunk(team, prims)
    targets = [team.k.memory_param("target", prim, True) for prim in prims]
    runs = Runs(team, targets, chunk.counters, chunk.bins, most_bins)
    with chunk.staged() as elements:
        runs.add(*elements)
    runs.finish()
    return team.k.finish()
