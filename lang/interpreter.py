"""The reference interpreter: a sequential reading of the core IR that owes nothing to flattening.

Each node becomes a closure once. The closures work on a *frame*, a list with a slot for each atom
of a function. The slot of an array is cleared at its last use, so that an update can tell from
Python's reference count that nothing else sees its destination, and write in place.
"""

import mmap
import resource
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, assert_never

import numpy as np
from numpy.typing import NDArray

from dpc.lang import core, nested
from dpc.lang.core import Atom, Var
from dpc.lang.errors import RunError, Span
from dpc.lang.evaluate import meaning
from dpc.lang.nested import Array
from dpc.lang.packed import Leaf, Packed
from dpc.lang.recursion import TOO_DEEP, recursion_limit
from dpc.lang.traverse import free_in, used_by, variables
from dpc.lang.traverse import nested as code_in

Values = list[Any]  # NumPy scalars and arrays.
Frame = list[Any]
Code = Callable[[Frame], Values]
# Takes over its arguments: it leaves their list empty.
Closure = Callable[[Frame, Values], Values]
Functions = dict[str, Callable[[Values], Values]]

_RECURSION_LIMIT = 300_000  # Python frames, of which a call under a branch takes eight.


def interpret(program: core.Program, args: list[Leaf[NDArray[Any]]]) -> list[Leaf[NDArray[Any]]]:
    results = execute(program, args, Translator)
    types = map(core.type_of, program.main.body.results)
    return [
        nested.pack(value, type.prim) if type.rank else value.item()
        for type, value in zip(types, results, strict=True)
    ]


def execute(
    program: core.Program,
    args: Sequence[Leaf[Any]],
    translator: Callable[[Functions], "Translator"],
) -> Values:
    functions: Functions = {}
    with recursion_limit(_RECURSION_LIMIT), np.errstate(all="ignore"):
        for name, function in program.functions.items():
            functions[name] = translator(functions).function(function.code)
        values = [
            nested.unpack(arg) if isinstance(arg, Packed) else param.prim.dtype.type(arg)
            for param, arg in zip(program.main.params, args, strict=True)
        ]
        return translator(functions).function(program.main)(values)


def _require_room_for_frames() -> None:
    """CPython can crash if its own stack finds no memory."""
    try:
        mmap.mmap(-1, 2 << 20).close()
    except OSError:
        raise MemoryError from None


class Translator:
    """Turns one function into closures. `dying` always means: arrays that are not used later."""

    def __init__(self, functions: Functions) -> None:
        self.functions = functions
        self.slots: dict[Atom, int] = {}
        self.blank: Frame = []  # Holds the constants.

    def function(self, code: core.Lambda) -> Callable[[Values], Values]:
        closure = self.closure(code)
        return lambda args: closure(self.blank.copy(), args)

    def slot(self, atom: Atom) -> int:
        if not isinstance(atom, Var) and atom not in self.slots:
            self.slots[atom] = len(self.blank)
            self.blank.append(atom.prim.dtype.type(atom.value))
        return self.slots[atom]

    def bind(self, targets: Sequence[Var]) -> slice:
        start = len(self.blank)
        self.slots.update({var: start + n for n, var in enumerate(targets)})
        self.blank += [None] * len(targets)
        return slice(start, len(self.blank))

    def read(self, atoms: Iterable[Atom], dying: Iterable[Var] = ()) -> Code:
        slots = [self.slot(atom) for atom in atoms]
        cleared = [self.slots[var] for var in dying]

        def run(frame: Frame) -> Values:
            values = [*map(frame.__getitem__, slots)]
            for slot in cleared:
                frame[slot] = None
            return values

        return run

    def closure(self, code: core.Lambda) -> Closure:
        params = self.bind(code.params)
        body = self.body(code.body, {var for var in code.params if var.type.rank})

        def run(frame: Frame, args: Values) -> Values:
            frame[params] = args
            args.clear()
            return body(frame)

        return run

    def body(self, body: core.Body, dying: set[Var]) -> Code:
        end = len(body.stmts)
        last_use = dict.fromkeys(dying, end)
        for position, stmt in enumerate(body.stmts):
            last_use.update({var: position for var in used_by(stmt.exp) if var in last_use})
            last_use.update({var: position for var in stmt.targets if var.type.rank})
        last_use.update({var: end for var in variables(body.results) if var in last_use})
        deaths: list[set[Var]] = [set() for _ in range(end + 1)]
        for var, position in last_use.items():
            deaths[position].add(var)
        steps = [self.statement(stmt, deaths[n]) for n, stmt in enumerate(body.stmts)]
        results = self.read(body.results, deaths[end])

        def run(frame: Frame) -> Values:
            for step in steps:
                step(frame)
            return results(frame)

        return run

    def statement(self, stmt: core.Stmt, dying: set[Var]) -> Callable[[Frame], None]:
        targets = self.bind(stmt.targets)
        code = self.expression(stmt, dying - set(stmt.targets))
        cleared = [self.slots[var] for var in dying]

        def run(frame: Frame) -> None:
            try:
                frame[targets] = code(frame)
            except MemoryError:
                raise RunError("out of memory", stmt.span) from None
            for slot in cleared:
                frame[slot] = None

        return run

    def expression(self, stmt: core.Stmt, dying: set[Var]) -> Code:
        exp = stmt.exp
        # Nested code that reads an array keeps it alive while the expression runs.
        spent = dying.difference(*(free_in(code.body) for code in code_in(exp))) if dying else dying
        match exp:
            case core.Apply():
                return self.apply(exp, stmt.targets[0])
            case core.Check():
                return self.check(exp, stmt.span)
            case core.If():
                condition = self.slot(exp.condition)
                then, otherwise = self.body(exp.then, dying), self.body(exp.otherwise, dying)
                return lambda frame: then(frame) if frame[condition] else otherwise(frame)
            case core.For():
                return self.for_loop(exp, spent)
            case core.While():
                return self.while_loop(exp, spent)
            case core.Call():
                return self.call(exp, spent, stmt.span)
            case core.Tabulate() | core.Filter() | core.Scan():
                return self.build(exp, stmt.targets)
            case core.Reduce():
                return self.reduce(exp)
            case core.Scatter() | core.Hist():
                return self.write(exp, spent)
            case _:
                return self.view(exp, stmt.targets[0], stmt.span)

    def apply(self, exp: core.Apply, target: Var) -> Code:
        operation = meaning(exp.op, target.prim)
        if len(exp.args) == 2:  # Most of the time goes here.
            left, right = map(self.slot, exp.args)
            return lambda frame: [operation(frame[left], frame[right])]
        args = self.read(exp.args)
        return lambda frame: [operation(*args(frame))]

    def check(self, exp: core.Check, span: Span) -> Code:
        condition, values = self.slot(exp.condition), self.read(exp.values)
        parts = [part if isinstance(part, str) else self.slot(part) for part in exp.message]

        def run(frame: Frame) -> Values:
            if not frame[condition]:
                words = (part if isinstance(part, str) else str(frame[part]) for part in parts)
                raise RunError("".join(words), span)
            return values(frame)

        return run

    def for_loop(self, exp: core.For, dying: set[Var]) -> Code:
        count, initial = self.slot(exp.count), self.read(exp.initial, dying)
        step = self.closure(exp.step)

        def run(frame: Frame) -> Values:
            state = initial(frame)
            for index in _indices(frame[count]):
                state.insert(0, index)
                state = step(frame, state)
            return state

        return run

    def while_loop(self, exp: core.While, dying: set[Var]) -> Code:
        initial, step = self.read(exp.initial, dying), self.closure(exp.step)

        def run(frame: Frame) -> Values:
            state = initial(frame)
            while state[0]:
                state = step(frame, state)
            return state

        return run

    def call(self, exp: core.Call, dying: set[Var], span: Span) -> Code:
        args = self.read(exp.args, dying)
        is_capped = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY

        def run(frame: Frame) -> Values:
            try:
                if is_capped:
                    _require_room_for_frames()
                return self.functions[exp.function](args(frame))
            except RecursionError:
                raise RunError(TOO_DEEP, span) from None
            except (RunError, MemoryError) as error:
                raise error.with_traceback(None) from None  # It would hold every frame.

        return run

    def view(self, exp: core.View, target: Var, span: Span) -> Code:
        dtype = target.prim.dtype
        match exp:
            case core.Size(array, axis):
                return self.pure(lambda xs: np.int64(xs.shape[axis]), array)
            case core.Index(array, index):
                return self.pure(lambda xs, i: _index(xs, i, span), array, index)
            case core.Slice(array, start, count, stride):
                return self.pure(lambda xs, i, n, s: xs[i::s][:n], array, start, count, stride)
            case core.Transpose(array):
                return self.pure(nested.transpose, array)
            case core.Flatten(array):
                return self.pure(nested.flatten, array)
            case core.Segments(lengths, array):
                return self.pure(_segments, lengths, array)
            case core.Concat(first, second):
                return self.pure(_concat, first, second)
            case core.Sort(keys, values):
                return self.pure(lambda ks, xs: xs[np.argsort(ks, kind="stable")], keys, values)
            case core.Constant(values):
                constant = np.array(values, dtype)
                return lambda frame: [constant]
            case core.Stack(rows, shape):
                read_rows, row_shape = self.read(rows), self.shape(shape)
                return lambda frame: [nested.stack(read_rows(frame), row_shape(frame), dtype)]
            case _:
                assert_never(exp)

    def pure(self, function: Callable[..., Any], *atoms: Atom) -> Code:
        args = self.read(atoms)
        return lambda frame: [function(*args(frame))]

    def shape(self, shape: core.RowShape) -> Callable[[Frame], nested.Shape]:
        slots = [None if size is None else self.slot(size) for size in shape]
        return lambda frame: tuple(None if slot is None else int(frame[slot]) for slot in slots)

    def build(self, exp: core.Tabulate | core.Filter | core.Scan, targets: Sequence[Var]) -> Code:
        count, element = self.slot(exp.count), self.closure(exp.element)
        outputs = [
            (self.shape(shape), target.prim.dtype)
            for shape, target in zip(exp.shapes, targets, strict=True)
        ]
        filters, scans = isinstance(exp, core.Filter), isinstance(exp, core.Scan)
        if isinstance(exp, core.Scan):
            neutral, operator = self.read(exp.monoid.neutral), self.closure(exp.monoid.operator)

        def run(frame: Frame) -> Values:
            arrays = [nested.allocate(frame[count], rows(frame), dtype) for rows, dtype in outputs]
            total = neutral(frame) if scans else []
            kept = 0
            for index in _indices(frame[count]):
                values = element(frame, [index])
                if filters and not values.pop(0):
                    continue
                if scans:
                    values = total = operator(frame, total + values)
                for array, value in zip(arrays, values, strict=True):
                    nested.store(array, kept, value)
                kept += 1
            return [array[:kept] for array in arrays] if filters else arrays

        return run

    def reduce(self, exp: core.Reduce) -> Code:
        count, element = self.slot(exp.count), self.closure(exp.element)
        neutral, operator = self.read(exp.monoid.neutral), self.closure(exp.monoid.operator)

        def run(frame: Frame) -> Values:
            total = neutral(frame)
            for index in _indices(frame[count]):
                total = operator(frame, total + element(frame, [index]))
            return total

        return run

    def write(self, exp: core.Scatter | core.Hist, dying: set[Var]) -> Code:
        count, element = self.slot(exp.count), self.closure(exp.element)
        read_dests = self.read(exp.dests, dying)
        operator = self.closure(exp.monoid.operator) if isinstance(exp, core.Hist) else None

        def run(frame: Frame) -> Values:
            dests = read_dests(frame)
            for n in range(len(dests)):
                # The two references are those of the list and of the argument.
                if sys.getrefcount(dests[n]) > 2 or not _owns_its_elements(dests[n]):
                    dests[n] = dests[n].copy()
            for index in _indices(frame[count]):
                values = element(frame, [index])
                place, values = values[: exp.depth], values[exp.depth :]
                old = [value_at(dest, place) for dest in dests]
                if old[0] is None:
                    continue
                if operator:
                    # The results may be views of rows that are about to be overwritten.
                    values = [value.copy() for value in operator(frame, old + values)]
                for dest, value in zip(dests, values, strict=True):
                    _overwrite(dest, place, value)
            return dests

        return run


def _indices(count: np.integer[Any]) -> Iterator[np.integer[Any]]:
    return map(type(count), range(count))


def _index(array: Array, index: int, span: Span) -> Any:
    # Only a program whose checks were dropped by #[unsafe] gets here with a bad index.
    if not 0 <= index < len(array):
        raise RunError(f"the unchecked index {index} is outside {len(array)} elements", span)
    return array[index]


def _segments(lengths: NDArray[Any], array: Array) -> Array:
    return nested.cut(array, nested.offsets_of(lengths).tolist())


def _concat(first: Array, second: Array) -> Array:
    return nested.concatenate([first, second], first.shape[1:], first.dtype)


def _owns_its_elements(array: Array) -> bool:
    return isinstance(array, np.ndarray) and array.base is None


def value_at(array: Array, place: Sequence[int]) -> Any:
    """The value at some indices, or None if one of them is out of range."""
    for index in place:
        if not 0 <= index < len(array):
            return None
        array = array[index]
    return array


def _overwrite(array: Array, place: Sequence[int], value: Any) -> None:
    index, *rest = place
    if not rest:
        nested.store(array, index, value)
        return
    if isinstance(array, nested.Nested):  # Other arrays may share its rows.
        array[index] = array[index].copy()
    _overwrite(array[index], rest, value)
