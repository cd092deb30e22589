"""C's math functions on vectors: glibc's libmvec where it has them, or else lane by lane."""

import ctypes
from collections.abc import Sequence
from functools import cache

from dpc.cpu.vectors import Vectors, shape
from dpc.gpu.llvm_text import Typed

_INSTRUCTION_SETS = {16: "b", 32: "d", 64: "e"}  # As the x86 vector function ABI names them.


@cache
def libmvec() -> ctypes.CDLL | None:
    """Loads it so that compiled code can find its functions."""
    try:
        return ctypes.CDLL("libmvec.so.1", ctypes.RTLD_GLOBAL)
    except OSError:
        return None


def vector_call(vectors: Vectors, name: str, args: Sequence[Typed]) -> Typed:
    f, target, (lanes, element) = vectors.f, vectors.target, shape(args[0])
    width = target.register_bytes // (4 if element == "float" else 8)
    symbol = f"_ZGV{_INSTRUCTION_SETS[target.register_bytes]}N{width}{'v' * len(args)}_{name}"
    if not (target.is_x86 and hasattr(libmvec(), symbol)):
        each = [[vectors.extract(arg, lane) for arg in args] for lane in range(lanes)]
        return vectors.assembled([f.call(element, name, *scalars) for scalars in each])
    results = []
    for first in range(0, lanes, width):
        parts = [vectors.permuted(arg, [(first + n) % lanes for n in range(width)]) for arg in args]
        results.append(f.call(parts[0].type, symbol, *parts))
    return vectors.permuted(vectors.joined(results), range(lanes))
