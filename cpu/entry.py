"""The functions around a kernel's code: the one that the pool calls, and one for recursion."""

from collections.abc import Mapping, Sequence

from dpc.cpu.target import LONE_STACK_BYTES
from dpc.gpu.llvm_text import Function, Typed

ENTRY = "run_block"
# For all the frames of a recursion: in one of several blocks, and in a lone one.
_STACK_BYTES, _LONE_BYTES = 1 << 20, LONE_STACK_BYTES * 7 // 8
_CONTEXT = "ptr %args, i64 %block, i64 %blocks, ptr %floor"


def module(
    block: Function, params: Sequence[Typed], attributes: Mapping[Typed, str], own: Sequence[int]
) -> str:
    """A Reenter passes the parameters at the places `own`. The rest are loaded where needed."""
    declared = "".join(f", {p.type} {attributes.get(p, '')}{p.name}" for p in params)
    wide = 'nounwind "min-legal-vector-width"="512"'
    text = block.text(f"define internal void @block({_CONTEXT}{declared}) alwaysinline {wide}")
    passed = "".join(f", {params[place]}" for place in own)
    return f"""{text}
define internal void @enter({_CONTEXT}{passed}) nounwind {{
{_loads(params, [place for place in range(len(params)) if place not in own])}
  call void @block({_CONTEXT}{"".join(f", {param}" for param in params)})
  ret void
}}

define void @{ENTRY}(ptr %args, i64 %block, i64 %blocks) nounwind {{
{_loads(params, own)}
  {"%top = call ptr @llvm.stacksave.p0()" if own else "%top = bitcast ptr null to ptr"}
  %is_lone = icmp eq i64 %blocks, 1
  %reach = select i1 %is_lone, i64 -{_LONE_BYTES}, i64 -{_STACK_BYTES}
  %floor = getelementptr i8, ptr %top, i64 %reach
  call void @enter({_CONTEXT}{passed})
  ret void
}}
"""


def _loads(params: Sequence[Typed], places: Sequence[int]) -> str:
    return "\n".join(
        f"  %at{place} = getelementptr i64, ptr %args, i64 {place}\n"
        f"  {params[place].name} = load {params[place].type}, ptr %at{place}, !invariant.load !{{}}"
        for place in places
    )


def has_stack(f: Function) -> Typed:
    return f.let("i1", f"icmp ugt {f.call('ptr', 'llvm.stacksave.p0')}, %floor")


def reenter(f: Function, args: Sequence[Typed]) -> None:
    f.do(f"call void @enter({_CONTEXT}{''.join(f', {arg}' for arg in args)})")
