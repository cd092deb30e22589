"""Hands a scan's values from the threads of a tile's elements to the threads of its rows."""

from collections.abc import Sequence

from dpc.gpu.block import Values
from dpc.gpu.builder import Val
from dpc.gpu.tiles import Tile, Tiles
from dpc.lang.prims import Prim


class Stage:
    """A barrier, such as a scan's, must come between a `pick` and the next tile's `put`."""

    def __init__(self, tiles: Tiles, prims: Sequence[Prim]) -> None:
        self._tiles = tiles
        # The first item's slot is aligned, and the slot before it holds what the tile starts with.
        self._lead = tiles.shape.items
        size = self._lead + tiles.shape.size
        self._memories = [tiles.k.shared("stage", prim, size) for prim in prims]

    def put(self, scanned: Sequence[Values]) -> None:
        """Takes the result of a `tile_scan`. All threads must take part."""
        tiles, k = self._tiles, self._tiles.k
        with k.when(tiles.thread.equals(0)):
            k.store_all(self._memories, self._lead - 1, scanned[0])
        for memory, column in zip(self._memories, zip(*scanned[1:], strict=True), strict=True):
            k.store_block(memory, tiles.first_item + self._lead, column)
        k.barrier()

    def pick(self, tile: Tile, stop: Val) -> list[Val]:
        """The value of the scan just before a position."""
        slot = (stop - tile.start).cast(Prim.I32) + (self._lead - 1)
        return self._tiles.k.load_all(self._memories, slot)
