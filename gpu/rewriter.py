"""A builder that simplifies each value as it is asked for, and never makes one twice."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dpc.flatten.algebra import reduce_op
from dpc.gpu import kernel as ir
from dpc.gpu.builder import Builder, Val
from dpc.gpu.facts import Facts
from dpc.gpu.ranges import WHOLE, Range, of_operation
from dpc.gpu.rules import RULES, Pattern, Rule, Term
from dpc.gpu.uniformity import Spread, Uniformity
from dpc.lang.prims import COMMUTATIVE, Const, Op, Prim, result_prim

# What a rule makes is simplified in turn. This bounds the work that one statement can cause.
_DEEPEST = 6
_MOST_BLOCKS = 1 << 48  # More than any launch could get through.

_Letters = dict[str, ir.Operand]


def _by_operation(rules: Iterable[Rule]) -> dict[tuple[Op, Prim], list[tuple[Op | None, Rule]]]:
    """With each rule goes an operation that must have made an operand, to reject it quickly."""
    table = defaultdict(list)
    for rule in rules:
        needed = next((part[0] for part in rule.pattern[1:] if isinstance(part, tuple)), None)
        for prim in rule.sources:
            table[rule.pattern[0], prim].append((needed, rule))
    return dict(table)


_TABLE = _by_operation(RULES)


class Rewriter(Builder):
    """It takes over from a kernel's own analysis which variables are uniform."""

    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__(kernel.name, kernel.threads, kernel.lanes)
        self.facts = Facts()
        self.uniformity = Uniformity(kernel)
        self.coordinates: dict[ir.Operand, ir.Coordinate] = {}
        self._depth = 0

    def emit(self, stmt: ir.Stmt) -> None:
        self.uniformity.note(stmt)
        super().emit(stmt)

    def term(self, operand: ir.Operand) -> Term:
        op, args = self.facts.definitions.get(operand, (None, ()))
        widened = op is Op.CAST and args[0].prim.size <= 4 and not args[0].prim.is_float
        return Term(self, operand, self.facts.range(operand), self.uniformity.of(operand), widened)

    def settled(self, operand: ir.Operand) -> ir.Operand:
        """A constant in place of a value that can only be that here.

        An index that varies is left alone, as a masked vector access is better than a scatter.
        """
        known = self.facts.ranges.get(operand) if isinstance(operand, ir.Value) else None
        if known and not known.modulus and (operand.prim is Prim.BOOL or self._is_uniform(operand)):
            return Const(known.low, operand.prim)
        return operand

    def locate(self, coordinate: ir.Coordinate, prim: Prim = Prim.I32) -> Val:
        facts, key = self.facts, (coordinate, prim)
        if key not in facts.available:
            self.emit(ir.Locate(target := ir.Value(prim), coordinate))
            self.coordinates[target] = coordinate
            facts.ranges[target] = WHOLE[prim].clipped(0, self._extent(coordinate) - 1)
            facts.learn(facts.available, key, target)
        return Val(self, self.settled(facts.available[key]))

    def _extent(self, coordinate: ir.Coordinate) -> int:
        return {
            ir.Coordinate.LANE: self.lanes,
            ir.Coordinate.THREAD: self.threads,
            ir.Coordinate.WARP: self.threads // self.lanes,
        }.get(coordinate, _MOST_BLOCKS)

    def compute(self, op: Op, *args: Val, result: Prim | None = None) -> Val:
        prim = result or result_prim(op, tuple(arg.prim for arg in args))
        return Val(self, self.apply(op, tuple(arg.operand for arg in args), prim))

    def apply(self, op: Op, args: tuple[ir.Operand, ...], prim: Prim) -> ir.Operand:
        facts, source = self.facts, args[-1].prim
        commutes = op in COMMUTATIVE and not source.is_float
        if commutes and isinstance(args[0], Const):
            args = args[::-1]
        if found := facts.available.get((op, args, prim)):
            return self.settled(found)
        if reduced := reduce_op(op, args, [arg.prim for arg in args], prim):
            return reduced
        known = of_operation(op, [facts.range(arg) for arg in args], source, prim)
        if not known.modulus:
            return Const(known.low, prim)
        stmt = ir.Compute(ir.Value(prim), op, args)
        if not (value := self._rewritten(stmt, known)):
            self.emit(stmt)
            value = stmt.target
            facts.definitions[value], facts.ranges[value] = (op, args), known
        elif isinstance(value, ir.Value):
            facts.learn(facts.ranges, value, facts.range(value).clipped(known.low, known.high))
            if prim is Prim.BOOL:
                facts.learn(facts.originals, value, (op, args))
        facts.learn(facts.available, (op, args, prim), value)
        if commutes and isinstance(args[1], ir.Value):
            facts.learn(facts.available, (op, args[::-1], prim), value)
        return value

    def _rewritten(self, stmt: ir.Compute, known: Range) -> ir.Operand | None:
        op, args, prim = stmt.op, stmt.args, stmt.target.prim
        coordinate = self.coordinates.get(args[0]) if op is Op.CAST and prim.is_integer else None
        if coordinate and self._extent(coordinate) <= WHOLE[prim].high:
            return self.locate(coordinate, prim).operand
        if self._depth == _DEEPEST:
            return None
        spread = self.uniformity.of_result(stmt)
        inner = [self.facts.definitions.get(arg, (None,))[0] for arg in args]
        for needed, rule in _TABLE.get((op, args[-1].prim), ()):
            if (needed and needed not in inner) or (rule.if_varying and spread is Spread.UNIFORM):
                continue
            for letters in self._match_operands(rule.pattern[1:], op, args, {}):
                match = _Match(self, letters, prim, args[-1].prim, known, spread)
                if rule.condition(match):
                    self._depth += 1
                    result = rule.result(match).operand
                    self._depth -= 1
                    return result
        return None

    def _match_operands(
        self, patterns: Sequence[Pattern], op: Op, args: Sequence[ir.Operand], letters: _Letters
    ) -> list[_Letters]:
        """Each way to extend the letters so that the operands of an operation match."""
        found = []
        for order in (args, args[::-1]) if op in COMMUTATIVE else (args,):
            ways = [letters]
            for pattern, arg in zip(patterns, order, strict=True):
                if not (ways := [more for way in ways for more in self._match(pattern, arg, way)]):
                    break
            found += ways
        return found

    def _match(self, pattern: Pattern, operand: ir.Operand, letters: _Letters) -> list[_Letters]:
        if isinstance(pattern, tuple):
            op, args = self.facts.definitions.get(operand, (None, ()))
            return self._match_operands(pattern[1:], op, args, letters) if op is pattern[0] else []
        if isinstance(pattern, int):
            return [letters] if isinstance(operand, Const) and operand.value == pattern else []
        if pattern in letters:
            return [letters] if letters[pattern] == operand else []
        if pattern in "cd" and not isinstance(operand, Const):
            return []
        if pattern in "uv" and self._is_uniform(operand) != (pattern == "u"):
            return []
        return [{**letters, pattern: operand}]

    def _is_uniform(self, operand: ir.Operand) -> bool:
        return self.uniformity.of(operand) is Spread.UNIFORM


@dataclass(slots=True)
class _Match:
    k: Rewriter
    letters: _Letters
    prim: Prim
    source: Prim
    range: Range
    spread: Spread

    def __getattr__(self, letter: str) -> Term:
        return self.k.term(self.letters[letter])
