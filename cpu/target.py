"""The processor that code is generated for."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import llvmlite.binding as llvm

CACHE_LINE = 64  # Bytes.
# Threads take runs of lanes in turn. This many runs each even out lanes of unequal cost.
RUNS_PER_THREAD = 64
# The stack of a launch of one block. Memory is taken only for the part that a recursion reaches.
LONE_STACK_BYTES = 64 << 20


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    tile_bytes: int = 1 << 17  # A quarter of a small L2 cache.

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @cached_property
    def register_bytes(self) -> int:
        """Kernels may use wider vectors, which LLVM splits."""
        features = self.features.split(",")
        return 64 if "+avx512bw" in features else 32 if "+avx2" in features else 16

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and self.register_bytes < 64 else 32

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.cpu, self.features, opt=2, jit=True)


@cache
def host_target() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    target = Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, 0)
    return replace(target, vector_bytes=target.register_bytes)
