"""The segmented IR as text."""

from dpc.flatten import segmented as seg
from dpc.lang.printer import Printer


def show(program: seg.HostProgram) -> str:
    printer = _Printer()
    parts = [f"def {name}{printer.show(code)}" for name, code in program.procedures.items()]
    return "\n\n".join([*parts, f"entry {program.signature.name}{printer.show(program.main)}"])


class _Printer(Printer):
    def show(self, node: object) -> str:
        match node:
            case seg.Procedure(params, body):
                return f"({self.declared(params)}) {self.show(body)}"
            case seg.Block(stmts, results):
                return self.block(stmts, results)
            case seg.Allocate(target, count):
                return f"{self.binding((target,))}allocate {self.show(count)}"
            case seg.Branch(targets, condition, then, otherwise):
                arms = f"{self.show(then)} else {self.show(otherwise)}"
                return f"{self.binding(targets)}if {self.show(condition)} {arms}"
            case seg.Repeat(targets, initial, params, step):
                state = f"({self.declared(params)}) = {self.show(initial)}"
                return f"{self.binding(targets)}repeat {state} {self.show(step)}"
            case seg.Invoke(targets, procedure, args):
                return f"{self.binding(targets)}{procedure}{self.show(args)}"
            case seg.PerLane(done, outputs, _, count, lane, body, teams):
                lanes = f"{self.show(lane)} < {self.show(count)}"
                names = " or ".join(team.name.lower() for team in teams)
                return (
                    f"{self.binding((done, *outputs))}PerLane {lanes} by {names} {self.show(body)}"
                )
            case seg.SegOp():
                return self._operation(node)
            case seg.Sort(output, keys, values, space):
                rows = f" in {self.show(space.rows)}" if space.rows else ""
                return (
                    f"{self.binding((output,))}Sort {self.show(values)} by {self.show(keys)}{rows}"
                )
            case seg.RowChain(ops):
                return f"RowChain {self.block(ops)}"
            case seg.Product(indices, counts):
                return f"Product {self.show(indices)} < {self.show(counts)} {self.show(node.code)}"
        return super().show(node)

    def _operation(self, op: seg.SegOp) -> str:
        space, kind = op.space, type(op.action).__name__ if op.action else "SegMap"
        positions = f"{self.show(space.position)} < {self.show(space.total)}"
        head = f"{self.binding(op.outputs)}{kind} {positions}"
        if space.rows:
            head += f", {self.show(space.row)} in {self.show(space.rows)}"
        if op.per_row:
            head += f" {self.block(op.per_row)} then"
        parts = [*op.per_element, *op.saves, *filter(None, [op.action, op.product])]
        return f"{head} {self.block(parts)}"
