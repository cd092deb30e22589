"""Plans as the cache holds them: any classes of plain data, with a number for each routine."""

import io
import pickle
from collections.abc import Callable

from dpc.cpu.plan import Plan, Routine


def take_apart(plan: Plan) -> tuple[bytes, list[Routine]]:
    numbers: dict[Routine, int] = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: object) -> int | None:
            return numbers.setdefault(part, len(numbers)) if isinstance(part, Routine) else None

    pickler = Pickler(file := io.BytesIO())
    pickler.fast = True  # With no memo, equal plans give equal bytes.
    pickler.dump(plan)
    return file.getvalue(), list(numbers)


def put_together(outline: bytes, routine: Callable[[int], Routine]) -> Plan:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Routine:
            return routine(number)

    plan: Plan = Unpickler(io.BytesIO(outline)).load()
    return plan
