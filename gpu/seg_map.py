"""Maps and scatters, whose tiles do not depend on each other."""

from collections.abc import Callable
from functools import partial

from dpc.gpu.kernel import Kernel
from dpc.gpu.operation import Element
from dpc.gpu.plan import Device, Routine
from dpc.gpu.tiles import Tiles
from dpc.gpu.tiling import MAX_BLOCKS, Cut, Schedule, Tiling


class Map(Schedule):
    """A block has one tile if it can, so that the device balances uneven work."""

    def __init__(self, tiling: Tiling) -> None:
        super().__init__(tiling)
        self.routines = [
            Routine(partial(_scatter_kernel if tiling.op.action else _map_kernel, tiling))
        ]

    def launch(self, device: Device, cut: Cut) -> None:
        blocks, length = cut.runs(MAX_BLOCKS)
        self.routines[0].launch(device, blocks, *cut.args, length)


def for_kept(tiles: Tiles, act: Callable[[Element], None]) -> None:
    """Walks the block's run, and acts on the results of each kept element."""
    k = tiles.k
    with k.count(*tiles.run()) as number:
        for element in tiles.evaluate(tiles.tile(number)).elements:
            with k.when(element.keep):
                act(element)


def _map_kernel(tiling: Tiling) -> Kernel:
    tiles = tiling.start_kernel("seg_map")
    with tiles.k.count(*tiles.run()) as number:
        tiles.evaluate(tiles.tile(number))
    return tiles.k.finish()


def _scatter_kernel(tiling: Tiling) -> Kernel:
    tiles = tiling.start_kernel("seg_scatter")
    (output,) = tiles.operation.outputs
    for_kept(tiles, lambda element: tiles.k.poke(output, element.index, *element.values))
    return tiles.k.finish()
