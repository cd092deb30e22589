"""Moving the lanes of LLVM vectors about, in the forms that become single instructions."""

from collections.abc import Iterable, Sequence
from functools import cache

from dpc.cpu.target import Target
from dpc.gpu.llvm_text import Function, Typed, overload, vector
from dpc.lang.prims import Prim

MOST_TABLE_LANES = 8  # A table has a row for each set of lanes.


def numbers(values: Iterable[int], type: str = "i32") -> Typed:
    items = [f"{type} {number}" for number in values]
    return Typed(f"<{len(items)} x {type}>", f"<{', '.join(items)}>")


def shape(value: Typed) -> tuple[int, str]:
    """The number of lanes of a vector, and the type of one."""
    lanes, _, element = value.type.strip("<>").split()
    return int(lanes), element


class Vectors:
    def __init__(self, function: Function, target: Target) -> None:
        self.f, self.target = function, target
        self._tables: dict[bytes, Typed] = {}

    def table(self, contents: bytes) -> Typed:
        pointer = self._tables.setdefault(contents, Typed("ptr", f"@table{len(self._tables)}"))
        text = f'[{len(contents)} x i8] c"\\' + contents.hex("\\") + '"'
        self.f.declare(f"{pointer.name} = internal constant {text}, align 64")
        return pointer

    def extract(self, value: Typed, lane: Typed | int) -> Typed:
        at = Typed("i32", str(lane)) if isinstance(lane, int) else lane
        return self.f.let(shape(value)[1], f"extractelement {value}, {at}")

    def assembled(self, scalars: Sequence[Typed]) -> Typed:
        whole = Typed(f"<{len(scalars)} x {scalars[0].type}>", "poison")
        for lane, scalar in enumerate(scalars):
            whole = self.f.let(whole.type, f"insertelement {whole}, {scalar}, i32 {lane}")
        return whole

    def splat(self, scalar: Typed, lanes: int) -> Typed:
        return self.permuted(self.assembled([scalar]), [0] * lanes)

    def permuted(self, value: Typed, sources: Sequence[int], second: Typed | None = None) -> Typed:
        """Sources beyond the value's own lanes are those of `second`."""
        type = f"<{len(sources)} x {shape(value)[1]}>"
        return self.f.let(type, f"shufflevector {value}, {second or value}, {numbers(sources)}")

    def joined(self, parts: Sequence[Typed]) -> Typed:
        """A power of two of vectors, end to end."""
        if len(parts) == 1:
            return parts[0]
        first, second = self.joined(parts[: len(parts) // 2]), self.joined(parts[len(parts) // 2 :])
        return self.permuted(first, range(2 * shape(first)[0]), second)

    def permuted_by(self, value: Typed, sources: Typed) -> Typed:
        """LLVM has no such instruction, but recognises this."""
        f, (count, element) = self.f, shape(value)
        if element == "i32" and count * 4 > self.target.register_bytes >= 32:
            # Across registers it would go through memory.
            halves = [range(count // 2), range(count // 2, count)]
            tables, parts = [self.permuted(value, half) for half in halves], []
            for own in (self.permuted(sources, half) for half in halves):
                within = f.binary("and", own, numbers([count // 2 - 1] * (count // 2)))
                is_first = f.let(vector("i1", count // 2), f"icmp eq {own}, {within.name}")
                parts.append(f.select(is_first, *(self.permuted_by(t, within) for t in tables)))
            return self.joined(parts)
        lanes = range(count)
        return self.assembled([self.extract(value, self.extract(sources, n)) for n in lanes])

    def kept_wide(self, words: Typed) -> Typed:
        """Hides that i32s were bytes. LLVM would compare the bytes, and then widen each mask."""
        f, lanes = self.f, shape(words)[0]
        floats = f.convert("bitcast", words, vector("float", lanes))
        fenced = f.call(floats.type, f"llvm.arithmetic.fence.v{lanes}f32", floats)
        return f.convert("bitcast", fenced, words.type)

    def opaque(self, mask: Typed) -> Typed:
        """LLVM cannot see which conditions it is made of."""
        words = self.kept_wide(self.f.convert("sext", mask, vector("i32", shape(mask)[0])))
        return self.f.let(mask.type, f"icmp slt {words}, zeroinitializer")

    def pack(self, at: Typed, value: Typed, prim: Prim, chosen: Typed) -> None:
        """Stores the lanes whose bits are set side by side, a register at a time."""
        f, (lanes, element) = self.f, shape(value)
        compresses = self.target.register_bytes == 64 and prim.size >= 4
        width = min(lanes, self.target.register_bytes // prim.size)
        width = width if compresses else min(width, MOST_TABLE_LANES)
        for first in range(0, lanes, width):
            part = self.permuted(value, range(first, first + width))
            bits = f.let("i32", f"and {f.let('i32', f'lshr {chosen}, {first}')}, {2**width - 1}")
            packed = (self._compressed if compresses else self._looked_up)(part, prim, bits)
            f.do(f"store {packed}, {at}, align {prim.size}")
            count = f.call("i32", "llvm.ctpop.i32", bits)
            at = f.let("ptr", f"getelementptr {element}, {at}, {count}")

    def _compressed(self, value: Typed, prim: Prim, bits: Typed) -> Typed:
        f, lanes = self.f, shape(value)[0]
        mask = f.convert("bitcast", f.convert("trunc", bits, f"i{lanes}"), vector("i1", lanes))
        name = f"llvm.experimental.vector.compress.{overload(prim, lanes)}"
        return f.call(value.type, name, value, mask, Typed(value.type, "poison"))

    def _looked_up(self, value: Typed, prim: Prim, bits: Typed) -> Typed:
        """One permutation, of 32-bit halves if the lanes are wider, by a row of a table."""
        f, lanes, halves = self.f, shape(value)[0], 1 + (prim.size == 8)
        if halves > 1:
            value = f.convert("bitcast", value, vector("i32", 2 * lanes))
        table, row = self.table(_packing_table(lanes, halves)), vector("i8", lanes * halves)
        at = f.let("ptr", f"getelementptr [{lanes * halves} x i8], {table}, {bits}")
        sources = f.convert("zext", f.let(row, f"load {row}, {at}"), vector("i32", lanes * halves))
        return self.permuted_by(value, sources)


@cache
def _packing_table(lanes: int, halves: int) -> bytes:
    """For each set of lanes, their parts in order, padded with part 0."""
    parts = range(lanes * halves)
    rows = [bytes(n for n in parts if chosen >> n // halves & 1) for chosen in range(1 << lanes)]
    return b"".join(row.ljust(len(parts), b"\0") for row in rows)
