"""`dpc repl`: reads declarations and expressions, and prints the values of the expressions."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from dpc import api
from dpc.lang.elaborate.entry import Entry
from dpc.lang.errors import CompileError, Error, Source, Span
from dpc.lang.files import Files
from dpc.lang.frontend import CheckedProgram
from dpc.lang.recursion import RECURSION_LIMIT, recursion_limit
from dpc.lang.syntax import tree
from dpc.lang.syntax.parser import parse_file
from dpc.lang.types import terms
from dpc.lang.types.imports import Importer
from dpc.lang.types.scope import Module, Space
from dpc.lang.types.show import show
from dpc.lang.types.typed import Definition
from dpc.runtime import writer

_HELP = """\
An expression prints its value. A def, type, module, open or import lasts for the session.
  :type EXPRESSION   Its type
  :load FILE         Everything that the file defines or imports
  :{ and :}          The lines between them are one input
  :help, :quit"""
_COMMANDS = (":type", ":load", ":help", ":quit")
_AS_ENTRY = "entry it =\n"


def repl(backend: str, file: str | None) -> None:
    session = _Session(backend)
    if file:
        session.load(file)
    if sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401  (It gives `input` line editing and a history.)
        print(f"dpc on {backend}. Type :help for help, and Ctrl-D to leave.")
    while True:
        try:
            with recursion_limit(RECURSION_LIMIT):
                if not _respond(session, _read_input()):
                    return
        except EOFError:
            return
        except Error as error:
            print(error, file=sys.stderr)
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr)
        except (MemoryError, RecursionError):
            print("this is too large or too deep to evaluate", file=sys.stderr)
        except OSError:
            raise  # There is nowhere left to print.
        except Exception:
            traceback.print_exc()
            print("This is a bug in dpc, not a fault in your program.", file=sys.stderr)


def _read_line(prompt: str) -> str:
    return input(prompt if sys.stdin.isatty() else "")


def _read_input() -> str:
    """An unfinished input goes on until it is whole, or until an empty line."""
    text = _read_line("> ")
    if text.strip() == ":{":
        return "\n".join(iter(lambda: _read_line("| ").rstrip(), ":}"))
    with suppress(EOFError):
        while not text.lstrip().startswith(":") and _is_unfinished(text):
            if not (line := _read_line("| ")).strip():
                break
            text += f"\n{line}"
    return text


def _is_unfinished(text: str) -> bool:
    try:
        _parse(text)
    except CompileError as error:
        return error.problem.endswith("found the end of the file")
    return False


def _respond(session: "_Session", text: str) -> bool:
    """Tells whether to go on."""
    if not text.lstrip().startswith(":"):
        if declarations := _parse(text):
            session.declare(declarations)
        else:
            print(session.evaluate(text), flush=True)
        return True
    word, *rest = text.split(maxsplit=1)
    match [command for command in _COMMANDS if command.startswith(word)], rest:
        case [":type"], [expression]:
            print(session.type_of(expression), flush=True)
        case [":load"], [file]:
            session.load(file.strip().strip('"'))
        case [":help"], []:
            print(_HELP)
        case [":quit"], []:
            return False
        case _:
            raise Error(f"`{text.strip()}` is not a command\n{_HELP}")
    return True


def _parse(text: str) -> tree.Structure | None:
    """None for an expression. If the text is neither, the reading that got further explains why."""
    try:
        return parse_file(Source("<input>", text))
    except CompileError as error:
        as_declarations = error
    try:
        with _as_entry(text) as source:
            parse_file(source)
    except CompileError as error:
        raise max(error, as_declarations, key=lambda e: e.span.start if e.span else 0) from None
    return None


@contextmanager
def _as_entry(expression: str) -> Iterator[Source]:
    """An entry point that gives the expression. Errors in it point at what was typed."""
    source = Source("<input>", _AS_ENTRY + expression)
    try:
        yield source
    except Error as error:
        if error.span and error.span.source == source:
            start, end = (max(0, at - len(_AS_ENTRY)) for at in (error.span.start, error.span.end))
            error.span = Span(Source("<input>", expression), start, end)
        raise


class _Session(Importer):
    """Each declaration opens a scope inside the last, so a name can be defined again."""

    def __init__(self, backend: str) -> None:
        super().__init__()
        self._backend = backend
        self._scope = self._library.prelude

    def load(self, file: str) -> None:
        self._forget_files()  # What it imports may have been edited too.
        self.declare(parse_file(api.read_source(file)))

    def declare(self, structure: tree.Structure) -> None:
        """Adds all of the declarations, or none."""
        scope = self._scope
        for declaration in map(tree.without_local, structure.declarations):
            made = self._checked(replace(structure, declarations=(declaration,)), scope)
            made.parent, scope = scope, made
        self._scope = scope

    def type_of(self, expression: str) -> str:
        with _as_entry(expression) as source:
            # Only the definition itself has the names that were written for its sizes and types.
            named = self._scope.get(Space.TERM, tree.Name(Span(source, 0, 0), expression.strip()))
            definition = named if isinstance(named, Definition) else self._definition(source)
        return show(definition.scheme.type)

    def evaluate(self, expression: str) -> str:
        with _as_entry(expression) as source:
            definition = self._definition(source)
            if terms.holds_function(definition.scheme.type):
                return f"<function> : {self.type_of(expression)}"
            unknown = terms.free_variables(definition.scheme.type)
            if any(isinstance(var, terms.TypeVar) for var in unknown):
                problem = f"only a part of this type is known: {show(definition.scheme.type)}"
                raise Error(problem, hint="annotate it, as in `[] : []i32`")
            program = CheckedProgram(source, {}, {"it": Entry(definition)})
            entry = api.Entry(program, "it", self._backend)
            return writer.show(entry(), entry.result)

    def _definition(self, source: Source) -> Definition:
        definition = self._checked(parse_file(source), self._scope).members[Space.TERM, "it"]
        assert isinstance(definition, Definition)
        return definition

    def _checked(self, structure: tree.Structure, scope: Module) -> Module:
        self._checker.expansion = 0  # The limit is for one declaration, not for the session.
        try:
            return self._checker.structure(structure, scope, {})
        except BaseException:
            self._forget_files()  # An import that failed would seem to be still in progress.
            raise

    def _forget_files(self) -> None:
        self._files = Files()
        self._modules.clear()
