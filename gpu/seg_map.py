"""Maps and scatters, whose tiles do not depend on each other.

Where several elements of a scatter have one index, one of them must win with all of its values.
A single value is a single store. For a tuple, a first launch elects an owner for each index, by
letting every element write its position there, and in a second launch only the owners write.
"""

from collections.abc import Callable
from functools import partial

from dpc.flatten.segmented import SegScatter
from dpc.gpu.builder import Val
from dpc.gpu.kernel import Kernel
from dpc.gpu.operation import Element
from dpc.gpu.plan import Argument, Device, Routine
from dpc.gpu.tiles import Tiles
from dpc.gpu.tiling import MAX_BLOCKS, Cut, Schedule, Tiling
from dpc.lang.prims import Prim, i64


class Map(Schedule):
    def __init__(self, tiling: Tiling) -> None:
        super().__init__(tiling)
        self.routines = [Routine(partial(_map_kernel, tiling))]

    def launch(self, device: Device, cut: Cut) -> None:
        _launch_all(self.routines, device, cut)


class Scatter(Schedule):
    def __init__(self, tiling: Tiling, action: SegScatter) -> None:
        super().__init__(tiling)
        self._dest = action.outputs[0]
        self._elects = len(action.values) > 1 and tiling.op.space.total != i64(1)
        kernels = [_election_kernel, _owner_kernel] if self._elects else [_scatter_kernel]
        self.routines = [Routine(partial(kernel, tiling)) for kernel in kernels]

    def launch(self, device: Device, cut: Cut) -> None:
        # Only the owners that were written are read, so a small update costs little.
        slots = self.tiling.argument(cut.args, self._dest).count
        owners = [device.allocate(Prim.I64, slots)] if self._elects else []
        _launch_all(self.routines, device, cut, *owners)


def _launch_all(routines: list[Routine], device: Device, cut: Cut, *scratch: Argument) -> None:
    """A block has one tile if it can, so that the device balances uneven work."""
    blocks, length = cut.runs(MAX_BLOCKS)
    for routine in routines:
        routine.launch(device, blocks, *cut.args, *scratch, length)


def for_kept(tiles: Tiles, act: Callable[[Val, Element], None], save: bool = True) -> None:
    """Walks the block's run, and acts on the position and the results of each kept element."""
    k = tiles.k
    with k.count(*tiles.run()) as number:
        tile = tiles.tile(number)
        for item, element in enumerate(tiles.evaluate(tile, save=save).elements):
            with k.when(element.keep):
                act(tile.position + item, element)


def _map_kernel(tiling: Tiling) -> Kernel:
    tiles = tiling.start_kernel("seg_map")
    with tiles.k.count(*tiles.run()) as number:
        tiles.evaluate(tiles.tile(number))
    return tiles.k.finish()


def _scatter_kernel(tiling: Tiling) -> Kernel:
    tiles = tiling.start_kernel("seg_scatter")

    def write(_: Val, element: Element) -> None:
        for output, value in zip(tiles.operation.outputs, element.values, strict=True):
            tiles.k.poke(output, element.index, value)

    for_kept(tiles, write)
    return tiles.k.finish()


def _election_kernel(tiling: Tiling) -> Kernel:
    tiles = tiling.start_kernel("seg_scatter_elect")
    owners = tiles.k.memory_param("owners", Prim.I64, writable=True)
    for_kept(tiles, lambda position, element: tiles.k.poke(owners, element.index, position), False)
    return tiles.k.finish()


def _owner_kernel(tiling: Tiling) -> Kernel:
    tiles = tiling.start_kernel("seg_scatter")
    k = tiles.k
    owners = k.memory_param("owners", Prim.I64, writable=False)

    def write(position: Val, element: Element) -> None:
        with k.when(k.load(owners, element.index).equals(position)):
            k.store_all(tiles.operation.outputs, element.index, element.values)

    for_kept(tiles, write)
    return k.finish()
