"""Reads expressions, patterns and types out of the parse tree. Methods are named after rules."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from parsimonious.nodes import Node

from dpc.lang.errors import CompileError, Source, Span
from dpc.lang.syntax import literals, operators, tree
from dpc.lang.syntax.tree import Exp, Field, Name, Pattern, TypeExp, joined

T = TypeVar("T")

# The names of the prefix operators, and of the variables of sections. No program can spell them.
PREFIX = {"-": "prefix -", "!": "prefix !"}
_LEFT, _RIGHT = "left operand", "right operand"


def parts(node: Node) -> list[Node]:
    """The nearest nodes below this one that belong to rules whose names have no underscore."""
    found = []
    for child in node.children:
        name = child.expr.name
        if name and name[0] != "_":
            found.append(child)
        elif child.children:
            found += parts(child)
    return found


def take(nodes: list[Node], *rules: str) -> list[Node]:
    """Removes the nodes of some rules from a list, and gives them."""
    taken = [node for node in nodes if node.expr_name in rules]
    nodes[:] = [node for node in nodes if node.expr_name not in rules]
    return taken


def _numbered(span: Span, items: Sequence[T]) -> tuple[Field[T], ...]:
    return tuple([Field(Name(span, str(n)), item) for n, item in enumerate(items)])


class ExpressionReader:
    def __init__(self, source: Source) -> None:
        self.source = source

    def span(self, node: Node) -> Span:
        end = node.end
        while end > node.start and node.full_text[end - 1].isspace():
            end -= 1
        return Span(self.source, node.start, end)

    def name(self, node: Node) -> Name:
        text = node.text.rstrip()
        if text[0].isdigit():
            text = text.lstrip("0") or "0"
        return Name(self.span(node), text)

    def path(self, node: Node) -> tree.Path:
        return tuple([self.name(part) for part in parts(node)])

    def literal(self, node: Node) -> tree.Literal:
        read = literals.character if node.expr_name == "character" else literals.scalar
        return read(node.text.rstrip(), self.span(node))

    # Types

    def type_params(self, nodes: list[Node]) -> tuple[tree.TypeParam, ...]:
        params = []
        for node in take(nodes, "type_param"):
            mark = node.text[:2].replace("~", "^")
            kind = tree.ParamKind(mark if mark == "'^" else mark[0])
            params.append(tree.TypeParam(self.name(parts(node)[0]), kind))
        return tuple(params)

    def annotation(self, nodes: list[Node]) -> TypeExp | None:
        found = take(nodes, "annotation", "term_annotation")
        return self.type(parts(found[0])[0]) if found else None

    def dimension(self, node: Node) -> tree.Dimension:
        match parts(node):
            case []:
                return tree.Dimension(self.span(node), tree.Unsized.ANY)
            case [size] if size.expr_name == "ragged":
                return tree.Dimension(self.span(node), tree.Unsized.RAGGED)
            case sizes:
                return tree.Dimension(self.span(node), self.exp(sizes[0]))

    def type(self, node: Node) -> TypeExp:
        span, nodes = self.span(node), parts(node)
        match node.expr_name:
            case "type" | "tuple_type" if len(nodes) == 1:
                return self.type(nodes[0])
            case "type":
                return tree.ArrowType(span, None, self.type(nodes[0]), self.type(nodes[1]))
            case "dependent_arrow":
                name = self.name(nodes[0])
                return tree.ArrowType(span, name, self.type(nodes[1]), self.type(nodes[2]))
            case "existential":
                return tree.Existential(span, self.type_params(nodes), self.type(nodes[0]))
            case "array_type":
                return tree.ArrayType(span, self.dimension(nodes[0]), self.type(nodes[1]))
            case "path":
                return tree.TypeName(span, self.path(node), ())
            case "type_application":
                args = [
                    self.dimension(arg) if arg.expr_name == "dimension" else self.type(arg)
                    for arg in nodes[1:]
                ]
                return tree.TypeName(span, self.path(nodes[0]), tuple(args))
            case "sum_type":
                variants = [
                    Field(self.name(name), tuple([self.type(item) for item in payload]))
                    for name, *payload in map(parts, nodes)
                ]
                return tree.SumType(span, tuple(variants))
            case "tuple_type":
                return tree.RecordType(span, _numbered(span, [self.type(item) for item in nodes]))
            case _:
                fields = [Field(self.name(label), self.type(t)) for label, t in map(parts, nodes)]
                return tree.RecordType(span, tuple(fields))

    # Patterns

    def pattern(self, node: Node) -> Pattern:
        span, nodes = self.span(node), parts(node)
        match node.expr_name:
            case "name" | "operator" | "label":
                return self.binder(node)
            case "tuple_pattern" if len(nodes) != 1:
                items = [self.pattern(item) for item in nodes]
                return tree.RecordPattern(span, _numbered(span, items))
            case "record_pattern":
                fields = [Field(self.name(parts(field)[0]), self.pattern(field)) for field in nodes]
                return tree.RecordPattern(span, tuple(fields))
            case "constructor":
                return tree.ConstructorPattern(span, self.name(node).text, ())
            case "constructor_pattern":
                payload = tuple([self.pattern(item) for item in nodes[1:]])
                return tree.ConstructorPattern(span, self.name(nodes[0]).text, payload)
            case "literal_pattern":
                literal = self.literal(nodes[-1])
                pattern = self.prefixed(nodes[0], literal) if nodes[1:] else literal
                if not isinstance(pattern, tree.Literal):
                    raise CompileError("a pattern cannot apply an operator", span)
                return pattern
            case _:
                return self.annotated(nodes)

    def annotated(self, nodes: list[Node]) -> Pattern:
        type = self.annotation(nodes)
        pattern = self.pattern(nodes[-1])
        if type is None:
            return pattern
        return tree.AnnotatedPattern(joined(pattern.span, type.span), pattern, type)

    def binder(self, node: Node) -> Name:
        name = self.name(node)
        if name.text in ("&&", "||"):
            hint = "it skips its right operand when it can, which no function does"
            raise CompileError(f"`{name.text}` cannot be redefined", name.span, hint)
        if node.expr_name == "operator" and re.search(r"\w", name.text):
            raise CompileError(f"`{name.text}` is not a name that can be defined", name.span)
        return name

    # Expressions

    def exp(self, node: Node) -> Exp:
        nodes = parts(node)
        match node.expr_name:
            case "expression":
                value = self.exp(nodes[0])
                for ascription in nodes[1:]:
                    type, coerces = self.type(parts(ascription)[0]), ascription.text[1] == ">"
                    value = tree.Ascribe(joined(value.span, type.span), value, type, coerces)
                return value
            case "chain":
                rest = zip(nodes[1::2], nodes[2::2], strict=True)
                first = self.exp(nodes[0])
                return operators.resolve(first, [(self.infix(op), self.exp(e)) for op, e in rest])
            case "application" | "condition":
                return self.application(nodes)
            case "name":
                return self.name(node)
            case "number" | "boolean" | "character":
                return self.literal(node)
            case "prefixed":
                return self.prefixed(nodes[0], self.exp(nodes[1]))
            case _:
                return self.compound(node, self.span(node), nodes)

    def compound(self, node: Node, span: Span, nodes: list[Node]) -> Exp:
        match node.expr_name:
            case "parentheses":
                return self.parentheses(span, nodes)
            case "string":
                return tree.String(span, self.string(node).encode(errors="replace"))
            case "hole":
                return tree.Hole(span)
            case "constructor":
                return tree.Construct(span, self.name(node).text, ())
            case "array":
                first = [item for run in take(nodes, "constants") for item in self.constants(run)]
                return tree.Array(span, (*first, *[self.exp(item) for item in nodes]))
            case "record":
                fields = [
                    Field(self.name(label), self.exp(value[0]) if value else self.name(label))
                    for label, *value in map(parts, nodes)
                ]
                return tree.Record(span, tuple(fields))
            case "let":
                bindings = [self.binding(binding) for binding in nodes[:-1]]
                return tree.Let(span, tuple(bindings), self.exp(nodes[-1]))
            case "if":
                return tree.If(span, self.exp(nodes[0]), self.exp(nodes[1]), self.exp(nodes[2]))
            case "lambda":
                return self.function(span, nodes)
            case "loop":
                return self.loop(span, nodes)
            case "match":
                cases = [(self.annotated(p[:-1]), self.exp(p[-1])) for p in map(parts, nodes[1:])]
                return tree.Match(span, self.exp(nodes[0]), tuple(cases))
            case "assert":
                return tree.Assert(span, self.exp(nodes[0]), self.exp(nodes[1]))
            case _:
                attribute = "".join(nodes[0].text.split())[2:-1]
                return tree.Attributed(span, attribute, self.exp(nodes[1]))

    def string(self, node: Node) -> str:
        return literals.unquote(node.text.rstrip(), self.span(node))

    def constants(self, node: Node) -> list[Exp]:
        def scalars(start: int, end: int) -> list[Exp]:
            tokens = re.compile(r"[^\s,]+").finditer(node.full_text, start, end)
            return [literals.scalar(token[0], Span(self.source, *token.span())) for token in tokens]

        items: list[Exp] = []
        runs = re.compile(r"[\[(]([^\])]+).|[^\[(]+")
        for run in runs.finditer(node.full_text, node.start, node.end):
            span = Span(self.source, *run.span())
            if not run[1]:
                items += scalars(*run.span())
            elif run[0].startswith("["):
                items.append(tree.Array(span, tuple(scalars(*run.span(1)))))
            else:
                items.append(tree.Record(span, _numbered(span, scalars(*run.span(1)))))
        return items

    def prefixed(self, prefix: Node, operand: Exp) -> Exp:
        operator = self.name(prefix)
        span = joined(operator.span, operand.span)
        # The sign is part of a number, or `-128i8` would be out of range. But `-0` may be a float.
        if isinstance(operand, tree.Literal) and operator.text == "-":
            is_number = not isinstance(operand.value, bool)
            if is_number and (operand.value or isinstance(operand.value, float)):
                return tree.Literal(span, -operand.value, operand.suffix)
        return tree.Apply(span, Name(operator.span, PREFIX[operator.text]), (operand,))

    def infix(self, node: Node) -> operators.Infix:
        span, text = self.span(node), node.text.rstrip()
        if node.expr_name == "with":
            return operators.Infix(span, "with", path=self.steps(parts(node)))
        if node.expr_name == "range_operator":
            return operators.Infix(span, text)
        names = re.split(r"(?<=[\w'])\.", text.strip("`"))
        function: Exp = Name(span, names[0])
        for name in names[1:]:
            function = tree.Project(span, function, Name(span, name))
        return operators.Infix(span, "`" if text[0] == "`" else names[-1], function)

    def application(self, nodes: list[Node]) -> Exp:
        atoms: list[Exp] = []
        for node in nodes:
            if node.expr_name == "local_open":
                span = joined(atoms[-1].span, self.span(node))
                atoms[-1] = tree.LocalOpen(span, atoms[-1], self.exp(parts(node)[0]))
            elif node.expr_name in ("field", "subscript"):
                atoms[-1] = self.select(atoms[-1], self.steps([node]))
            else:
                atoms.append(self.exp(node))
        head, *args = atoms
        if not args:
            return head
        span = joined(head.span, self.span(nodes[-1]))
        if isinstance(head, tree.Construct) and nodes[0].expr_name == "constructor":
            return tree.Construct(span, head.name, tuple(args))
        return tree.Apply(span, head, tuple(args))

    def steps(self, nodes: list[Node]) -> tuple[Name | tree.Subscript, ...]:
        steps: list[Name | tree.Subscript] = []
        for node in nodes:
            if node.expr_name == "subscript":
                indices = [self.index(index) for index in parts(node)]
                steps.append(tree.Subscript(self.span(node), tuple(indices)))
            else:
                steps.append(self.name(parts(node)[0] if node.expr_name == "field" else node))
        return tuple(steps)

    def index(self, node: Node) -> Exp | tree.Slice:
        if node.expr_name != "slice":
            return self.exp(node)
        bounds: list[Exp | None] = [None, None, None]
        colons = 0
        for part in parts(node):
            if part.expr_name == "colon":
                colons += 1
            else:
                bounds[colons] = self.exp(part)
        return tree.Slice(*bounds)

    def select(self, value: Exp, steps: Sequence[Name | tree.Subscript]) -> Exp:
        for step in steps:
            span = joined(value.span, step.span)
            if isinstance(step, Name):
                value = tree.Project(span, value, step)
            else:
                value = tree.Index(span, value, step)
        return value

    def parentheses(self, span: Span, nodes: list[Node]) -> Exp:
        left, right = Name(span, _LEFT), Name(span, _RIGHT)
        match [node.expr_name for node in nodes]:
            case ["expression"]:
                # Else the span of `(a + b) * c` would hold only one of the parentheses.
                inner = self.exp(nodes[0])
                return (
                    inner if isinstance(inner, Name | tree.Literal) else replace(inner, span=span)
                )
            case ["field_section"]:
                body = self.select(left, self.steps(parts(nodes[0])))
                return tree.Lambda(span, (), (left,), None, body)
            case ["section"]:
                operator, *operand = parts(nodes[0])
                if operator.expr_name == "prefix":
                    return Name(span, PREFIX["!"])
                function = self.infix(operator).function
                assert function is not None
                if not operand:
                    return function
                # The operand is evaluated once, and not at each application.
                value = self.exp(operand[0])
                body = tree.Apply(span, function, (left, Name(value.span, _RIGHT)))
                section = tree.Lambda(span, (), (left,), None, body)
                return tree.Let(span, (tree.ValueBinding((), right, value),), section)
            case ["expression", "operator"]:
                function = self.infix(nodes[1]).function
                assert function is not None
                return tree.Apply(span, function, (self.exp(nodes[0]),))
            case _:
                return tree.Record(span, _numbered(span, [self.exp(item) for item in nodes]))

    def function(self, span: Span, nodes: list[Node]) -> tree.Lambda:
        type_params, returns = self.type_params(nodes), self.annotation(nodes)
        params = tuple([self.pattern(param) for param in nodes[:-1]])
        return tree.Lambda(span, type_params, params, returns, self.exp(nodes[-1]))

    def binding(self, node: Node) -> tree.ValueBinding | tree.Definition:
        span, nodes = self.span(node), parts(node)
        if node.expr_name == "function_binding":
            return tree.Definition(self.binder(nodes[0]), self.function(span, nodes[1:]))
        if node.expr_name == "update_binding":
            name = self.name(nodes[0])
            update = tree.Update(span, name, self.steps(nodes[1:-1]), self.exp(nodes[-1]))
            return tree.ValueBinding((), name, update)
        sizes = self.type_params(nodes)
        return tree.ValueBinding(sizes, self.pattern(nodes[0]), self.exp(nodes[1]))

    def loop(self, span: Span, nodes: list[Node]) -> tree.Loop:
        pattern = self.pattern(nodes[0])
        initial = self.exp(nodes[1]) if len(nodes) == 4 else _as_expression(pattern)
        head = parts(nodes[-2])
        form: tree.ForBelow | tree.ForIn | tree.While
        match nodes[-2].expr_name:
            case "for_below":
                form = tree.ForBelow(self.name(head[0]), self.exp(head[1]))
            case "for_in":
                form = tree.ForIn(self.pattern(head[0]), self.exp(head[1]))
            case _:
                form = tree.While(self.exp(head[0]))
        return tree.Loop(span, pattern, initial, form, self.exp(nodes[-1]))


def _as_expression(pattern: Pattern) -> Exp:
    """The initial value of a loop that has none: the variables that its pattern names."""
    match pattern:
        case Name(text=text) if text != "_":
            return pattern
        case tree.AnnotatedPattern():
            return _as_expression(pattern.pattern)
        case tree.RecordPattern(span, fields):
            return tree.Record(span, tuple(Field(f.label, _as_expression(f.value)) for f in fields))
        case _:
            raise CompileError("this loop needs an initial value, after `=`", pattern.span)
