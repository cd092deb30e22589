"""The errors about applications, subscripts and fields, with what the programmer may have meant."""

import re
from collections.abc import Sequence

from dpc.lang.errors import CompileError, Note, Span
from dpc.lang.prims import Prim
from dpc.lang.syntax import tree
from dpc.lang.syntax.expressions import PREFIX
from dpc.lang.syntax.tree import text_of
from dpc.lang.types import terms, typed
from dpc.lang.types.scope import suggestion
from dpc.lang.types.show import count, describe
from dpc.lang.types.terms import Arrow, Type, resolve

_WORD_OPERATORS = {"and": "&&", "or": "||"}
_ARRAY_MEMBERS = {"length": "length", "len": "length", "size": "length", "T": "transpose"}


def _is_infix(exp: tree.Apply) -> bool:
    return len(exp.args) == 2 and exp.args[0].span.start < exp.function.span.start


def _name(exp: tree.Apply) -> str:
    return text_of(exp.function.span).strip("`")


def argument(exp: tree.Apply, position: int) -> str:
    """What a message calls an argument."""
    if _is_infix(exp):
        return f"the {('left', 'right')[position]} operand of `{_name(exp)}`"
    if isinstance(exp.function, tree.Name) and exp.function.text in PREFIX.values():
        return f"the operand of `{_name(exp)}`"
    return f"argument {position + 1} of `{_name(exp)}`"


def bad_argument(
    error: CompileError, exp: tree.Apply, function: typed.Exp, found: Sequence[Type]
) -> CompileError:
    """Says where the expectation came from. `found` has the types of the arguments up to it."""
    position = len(found) - 1
    hint, note = error.hint, None
    if isinstance(function, typed.Intrinsic):
        hint = _misused_operator(exp, found) or hint
        deciding = 0 if position else None
    elif isinstance(function, typed.Variable) and isinstance(function.target, typed.Definition):
        definition = function.target
        hint = hint or f"`{definition.name}` has the type {describe(definition.scheme.type)}"
        deciding = _deciding_argument(definition.scheme.type, position)
        note = _parameter(definition, position)
    else:
        return error
    if deciding is not None:
        note = Note(f"because this is {describe(found[deciding])}", exp.args[deciding].span)
    return CompileError(error.problem, error.span, hint, note)


def _misused_operator(exp: tree.Apply, found: Sequence[Type]) -> str:
    name, left = _name(exp), exp.args[0]
    if isinstance(resolve(found[-1]), terms.Array) and name not in ("==", "!="):
        return "operators do not broadcast: `map` applies a function to each element"
    if name == "-" and isinstance(resolve(found[0]), Arrow) and _is_infix(exp):
        return "a negative argument needs parentheses, as in `f (-1)`"
    if name == "^":
        return "`^` is exclusive or, and `**` is a power"
    is_chained = isinstance(left, tree.Apply) and _is_infix(left) and _name(left)[0] in "<>"
    if is_chained and name[0] in "<>" and resolve(found[0]) is Prim.BOOL:
        return "comparisons do not chain: write `a < b && b < c`"
    return ""


def _deciding_argument(type: Type, position: int) -> int | None:
    """The last earlier argument that shares a type parameter with the one at `position`."""
    params: list[set[terms.TypeVar]] = []
    while len(params) <= position and isinstance(arrow := resolve(type), Arrow):
        params.append(
            {v for v in terms.free_variables(arrow.domain) if isinstance(v, terms.TypeVar)}
        )
        type = arrow.result
    earlier = reversed(range(position)) if len(params) > position else ()
    return next((n for n in earlier if params[n] & params[position]), None)


def _parameter(definition: typed.Definition, position: int) -> Note | None:
    code = definition.code
    if code is None or code.span is None:  # It is in a library, or known only by its module type.
        return None
    for pattern in code.params[position : position + 1]:
        if isinstance(pattern, typed.Annotated) and pattern.span:
            return Note("the parameter is declared here", pattern.span)
    return Note(f"`{definition.name}` is defined here", definition.span)


def not_a_function(exp: tree.Apply, position: int, type: Type) -> CompileError:
    name, arg = _name(exp), exp.args[position]
    hint = ""
    if isinstance(arg, tree.Array):
        hint = "to index an array, write no space before `[`"
    elif isinstance(arg, tree.Name) and arg.text in _WORD_OPERATORS:
        hint = f"between two bools, write `{_WORD_OPERATORS[arg.text]}`"
    elif name == "map" and len(exp.args) <= 6:
        hint = f"`map{len(exp.args) - 1}` maps over {len(exp.args) - 1} arrays"
    if position:
        problem = f"`{name}` takes {count(position, 'argument')}, but it has {len(exp.args)} here"
        return CompileError(problem, arg.span, hint)
    problem = f"`{name}` is {describe(type)}, not a function, so it takes no argument"
    return CompileError(problem, exp.function.span, hint)


def not_an_array(type: Type, subscript: tree.Subscript, position: int) -> CompileError:
    if position:
        problem = f"{describe(type)} has {count(position, 'dimension')}"
        return CompileError(
            f"{problem}, but there are {len(subscript.indices)} indices", subscript.span
        )
    hints = {
        Arrow: "to pass an array to a function, write a space before `[`",
        terms.Record: "the parts of a tuple are fields, as in `pair.0`",
    }
    hint = next((text for kind, text in hints.items() if isinstance(resolve(type), kind)), "")
    return CompileError(f"only an array can be indexed, not {describe(type)}", subscript.span, hint)


def no_such_field(type: Type, label: tree.Name, owner: Span) -> CompileError:
    hint = ""
    match resolve(type):
        case terms.Record(fields):
            hint = suggestion(label.text, fields)
            if not hint and isinstance(terms.follow(type), terms.Named):
                hint = f"{describe(type)} is {describe(resolve(type))}"
        case terms.Array(_, element) if label.text in getattr(resolve(element), "fields", ()):
            hint = f"its elements have one: write `map (.{label.text}) {_operand(owner)}`"
        case terms.Array() if label.text in _ARRAY_MEMBERS:
            hint = f"write `{_ARRAY_MEMBERS[label.text]} {_operand(owner)}`"
    return CompileError(f"{describe(type)} has no field `{label.text}`", label.span, hint)


def _operand(span: Span) -> str:
    text = text_of(span)
    return f"({text})" if re.search(r"\s", text) else text
