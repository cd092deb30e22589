"""The host's side of a schedule: how many tiles and blocks a space takes, given its sizes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dpc.flatten.segmented import Ragged, SegOp, has_checks
from dpc.gpu import merge_path
from dpc.gpu.plan import Argument, Device, Routine
from dpc.gpu.row_tiles import DividedTiles, RaggedTiles, StagedTiles
from dpc.gpu.row_use import RowUse, is_segmented, row_use
from dpc.gpu.shape import Shape
from dpc.gpu.size import Size, ceiling
from dpc.gpu.tiles import FlatTiles, Tiles

MAX_BLOCKS = 2**31 - 1
# Twice the 8 blocks of 256 threads that a multiprocessor can hold, so that the last wave is short.
BLOCKS_PER_MULTIPROCESSOR = 16

_TILES: dict[RowUse, Callable[[str, SegOp, Shape], Tiles]] = {
    RowUse.NONE: FlatTiles,
    RowUse.DIVIDED: DividedTiles,
    RowUse.REGULAR: StagedTiles,
    RowUse.RAGGED: RaggedTiles,
}


class Cut(NamedTuple):
    tiles: int
    args: tuple[Argument, ...]  # For the parameters that `Tiles` declares.

    def runs(self, most_blocks: int) -> tuple[int, int]:
        """A number of blocks, each with at least one tile, and the length of their runs."""
        length = ceiling(self.tiles, most_blocks)
        return ceiling(self.tiles, length), length


class Tiling:
    """An operation, with a shape for its tiles."""

    def __init__(self, op: SegOp, shape: Shape) -> None:
        self.op = op
        self.shape = shape
        self.segmented = is_segmented(op)
        self._use = row_use(op)
        self._visits_empty_rows = self.segmented or has_checks(op.per_row)
        self.total = Size.of(op.space.total, op.parameters)
        self._rows = Size.of(op.space.row_count, op.parameters)
        if isinstance(op.space.rows, Ragged):
            self._offsets = op.parameters.index(op.space.rows.offsets)

    def start_kernel(self, name: str) -> Tiles:
        return _TILES[self._use](name, self.op, self.shape)

    @property
    def routines(self) -> list[Routine]:
        return [merge_path.search(self.shape)] if self._use is RowUse.RAGGED else []

    def cut(self, device: Device, args: Sequence[Argument]) -> Cut:
        """There is always a tile, since even an empty space has results to write."""
        extent = self.total(args)
        if self._use is RowUse.RAGGED:
            rows = args[self._offsets], self._rows(args)
            tiles, boundaries = merge_path.find_boundaries(device, self.shape, *rows, extent)
            return Cut(tiles, (*args, tiles, boundaries))
        if self._visits_empty_rows:
            extent = max(extent, self._rows(args))
        tiles = max(1, ceiling(extent, self.shape.size))
        return Cut(tiles, (*args, tiles))


class Schedule(ABC):
    """The kernels that carry out an operation in tiles of one shape, and their launches."""

    routines: list[Routine]

    def __init__(self, tiling: Tiling) -> None:
        self.tiling = tiling

    @abstractmethod
    def launch(self, device: Device, cut: Cut) -> None: ...
