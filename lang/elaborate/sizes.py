"""Proves sizes equal, by reading each as a polynomial over the operations it cannot see through."""

from collections import defaultdict
from collections.abc import Callable, Hashable

from dpc.lang import core
from dpc.lang.core import Atom, Var
from dpc.lang.overflow import Growth
from dpc.lang.prims import Const, Op, Prim, i64

# Sorted pairs of a product of factors, given by their numbers, and its coefficient.
Polynomial = tuple[tuple[tuple[int, ...], int], ...]

# A larger polynomial counts as one factor, so that chains of arithmetic take linear time.
_MAX_TERMS = 12


def wrap(value: int, prim: Prim) -> int:
    modulus = 1 << (8 * prim.size)
    least = -modulus // 2 if prim.is_signed else 0
    return (value - least) % modulus + least


class Sizes:
    def __init__(self) -> None:
        self.definitions: dict[Var, core.Apply | core.Index] = {}
        self.factors: list[list[Atom]] = []  # The atoms that are known to hold each factor.
        self.growths: dict[Var, Growth] = {}  # What each has been checked for.
        self._unchecked: dict[Var, Atom] = {}
        self._numbers: dict[Hashable, int] = {}
        self._polynomials: dict[Var, Polynomial] = {}
        self._counts: set[Var] = set()

    def define(self, var: Var, exp: core.Apply | core.Index) -> None:
        self.definitions[var] = exp
        self._polynomials[var] = self._expand(var, exp)

    def equate(self, new: Var, old: Atom) -> None:
        self._polynomials[new] = self.polynomial(old)
        self._unchecked[new] = old
        if self.is_count(old):
            self._counts.add(new)

    def growths_behind(self, size: Atom, is_settled: Callable[[Var], bool]) -> list[Growth]:
        """Those that were checked on the way to a size from the variables that are settled."""
        found: dict[Var, Growth | None] = {}
        pending = [size]
        while pending:
            if isinstance(var := pending.pop(), Var) and var not in found and not is_settled(var):
                found[var] = self.growths.get(var)
                if var in self._unchecked:
                    pending.append(self._unchecked[var])
                elif isinstance(exp := self.definitions.get(var), core.Apply):
                    pending += exp.args
        return [growth for growth in reversed(found.values()) if growth]

    def counted(self, atom: Atom) -> Atom:
        """Notes that an atom is not negative."""
        if isinstance(atom, Var):
            self._counts.add(atom)
        return atom

    def is_count(self, atom: Atom) -> bool:
        return atom.value >= 0 if isinstance(atom, Const) else atom in self._counts

    def same(self, first: Atom, second: Atom) -> bool:
        """Whether two sizes are equal. Neither is negative, so `max(0, n)` is as good as `n`."""
        return first == second or self._unclamped(first) == self._unclamped(second)

    def _unclamped(self, atom: Atom) -> Polynomial:
        match polynomial := self.polynomial(atom):
            case [[[factor], 1]]:
                holder = self.factors[factor][0]
                exp = self.definitions.get(holder) if isinstance(holder, Var) else None
                if isinstance(exp, core.Apply) and exp.op is Op.MAX and exp.args[0] == i64(0):
                    return self._unclamped(exp.args[1])
        return polynomial

    def polynomial(self, atom: Atom) -> Polynomial:
        if isinstance(atom, Const):
            if atom.prim is Prim.I64:
                return (((), int(atom.value)),) if atom.value else ()
            return self._factor(atom, atom)
        if atom not in self._polynomials:
            self._polynomials[atom] = self._factor(atom, atom)
        return self._polynomials[atom]

    def _expand(self, var: Var, exp: core.Apply | core.Index) -> Polynomial:
        match exp:
            case core.Apply(op, args):
                operands = [self.polynomial(arg) for arg in args]
                if var.prim is Prim.I64 and op in (Op.ADD, Op.SUB, Op.MUL):
                    result = _combine(op, *operands)
                    if sum(max(1, len(factors)) for factors, _ in result) <= _MAX_TERMS:
                        return result
                return self._factor((op, var.prim, *operands), var)
            case core.Index(array, index):
                return self._factor((array, self.polynomial(index)), var)

    def _factor(self, key: Hashable, holder: Atom) -> Polynomial:
        number = self._numbers.setdefault(key, len(self._numbers))
        if number == len(self.factors):
            self.factors.append([])
        self.factors[number].append(holder)
        return (((number,), 1),)


def _combine(op: Op, left: Polynomial, right: Polynomial) -> Polynomial:
    if op is Op.MUL:
        terms = [(tuple(sorted(a + b)), x * y) for a, x in left for b, y in right]
    else:
        terms = [*left, *((factors, y if op is Op.ADD else -y) for factors, y in right)]
    sums: defaultdict[tuple[int, ...], int] = defaultdict(int)
    for factors, coefficient in terms:
        sums[factors] = wrap(sums[factors] + coefficient, Prim.I64)
    return tuple(sorted(term for term in sums.items() if term[1]))
