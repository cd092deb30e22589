"""Which statements of a block have to come before which, as operations are joined."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from dpc.flatten import segmented as seg
from dpc.lang.core import Stmt, Var


class Dependences:
    """Statements are known by their numbers. Fusion asks about every pair, so paths are kept."""

    def __init__(self, stmts: Sequence[seg.HostStmt]) -> None:
        self._direct = dict(enumerate(_needs(stmts)))
        self._ancestors: dict[int, int] = {}  # Each is a set, with a bit for each statement.
        for number, direct in self._direct.items():
            self._ancestors[number] = 0
            for before in direct:
                self._ancestors[number] |= self._ancestors[before] | 1 << before

    def can_join(self, first: int, second: int) -> bool:
        """Whether `second` may follow `first` with nothing between them."""
        ancestors = self._ancestors
        return not ancestors[first] >> second & 1 and not any(
            ancestors[before] >> first & 1 for before in self._direct[second]
        )

    def join(self, first: int, second: int) -> None:
        """From now on `second` stands for both."""
        both = 1 << first | 1 << second
        ancestors = self._ancestors[second] | self._ancestors.pop(first)
        self._ancestors[second] = ancestors = ancestors & ~both
        self._direct[second] = (self._direct[second] | self._direct.pop(first)) - {first}
        for number, direct in self._direct.items():
            if self._ancestors[number] & both:
                self._ancestors[number] |= ancestors | 1 << second
                if first in direct:
                    direct.remove(first)
                    direct.add(second)

    def order(self) -> Iterable[int]:
        """The one nearest to the program's own."""
        if all(before < number for number, direct in self._direct.items() for before in direct):
            return self._direct.keys()
        import networkx  # Only here, as importing it takes as long as compiling most programs.

        graph: networkx.DiGraph[int] = networkx.DiGraph(self._direct)
        return networkx.lexicographical_topological_sort(graph.reverse())


def _needs(stmts: Sequence[seg.HostStmt]) -> Iterator[set[int]]:
    makers: dict[Var, int] = {}
    readers: dict[Var, list[int]] = defaultdict(list)
    last_check: list[int] = []
    for number, stmt in enumerate(stmts):
        needed = seg.needed_by(stmt)
        # Whatever follows a check of the host may rely on it.
        earlier = last_check + [makers[var] for var in needed if var in makers]
        # A buffer is updated in place only if its readers have gone before.
        consumed = stmt.dests if isinstance(stmt, seg.SegOp) else needed
        earlier += [reader for var in consumed if var.type.rank for reader in readers[var]]
        yield set(earlier)
        for var in needed:
            readers[var].append(number)
        makers.update(dict.fromkeys(seg.defined_by(stmt), number))
        if not isinstance(stmt, seg.SegOp | seg.Sort) and (
            not isinstance(stmt, Stmt) or seg.has_checks([stmt])
        ):
            last_check = [number]
