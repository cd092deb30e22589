"""How far apart the addresses of each load lie, from one thread to the next."""

from collections.abc import Mapping, Sequence

from dpc.lang import core
from dpc.lang.core import Atom, Stmt, Var
from dpc.lang.prims import Const, Op
from dpc.lang.traverse import used_by

_DIVISIONS = (Op.QUOT, Op.DIV)


def strides(
    stmts: Sequence[Stmt], steps: Mapping[Var, int], sizes: Mapping[Var, int]
) -> list[int | None]:
    """The bytes by which each load moves as some variables take `steps`, if that is fixed.

    `sizes` has the scalars of the host. This only guides the choice of a schedule, so it takes a
    quotient to stand still, as it does for most steps.
    """
    moves: dict[Atom, int | None] = {var: steps[var] for var in steps}
    found: list[int | None] = []

    def scaled(moving: Atom, factor: Atom) -> int | None:
        size = int(factor.value) if isinstance(factor, Const) else sizes.get(factor)
        move = moves.get(moving, 0)
        return None if size is None or move is None else size * move

    def visit(stmt: Stmt) -> int | None:
        match stmt.exp:
            case core.Index(array, index):
                move = moves.get(index, 0)
                found.append(move and abs(move) * array.prim.size)
            case core.If(_, then, otherwise):
                run(then.stmts + otherwise.stmts)
            case core.Apply(Op.ADD | Op.SUB as op, (left, right)):
                a, b = moves.get(left, 0), moves.get(right, 0)
                return None if a is None or b is None else a + b if op is Op.ADD else a - b
            case core.Apply(Op.MUL, (left, right)) if moves.get(left) or moves.get(right):
                return scaled(left, right) if moves.get(left) else scaled(right, left)
            case core.Apply(op, (left, _)) if op in _DIVISIONS and moves.get(left):
                return 0
        return 0 if all(moves.get(var, 0) == 0 for var in used_by(stmt.exp)) else None

    def run(code: Sequence[Stmt]) -> None:
        for stmt in code:
            moves.update(dict.fromkeys(stmt.targets, visit(stmt)))

    run(stmts)
    return found


def large_sizes(variables: Sequence[Var]) -> dict[Var, int]:
    """Stand-ins for the sizes, for a choice that is made before a launch."""
    return {var: 1 << 10 for var in variables if not var.type.rank and var.prim.is_integer}
