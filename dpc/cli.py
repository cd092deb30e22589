"""The `dpc` command. Each tool is imported by its own command, so that `dpc run` starts quickly."""

import argparse
import gc
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dpc import api, inputs
from dpc.lang.errors import CompileError, Error
from dpc.runtime import binary, files, writer
from dpc.runtime.layout import UNIT
from dpc.runtime.reader import Reader
from dpc.runtime.select import BACKENDS

if TYPE_CHECKING:
    from dpc.lang.frontend import CheckedProgram

OK, FAULT, BUG, INTERRUPTED = 0, 1, 3, 130  # argparse exits with 2 for a usage error.
_NEGATIVE_LITERAL = re.compile(r"-(\.?\d|(f\d\d\.)?(inf|nan)$)")


def main(argv: Sequence[str] | None = None) -> int:
    try:
        options = _parse(sys.argv[1:] if argv is None else argv)
        status: int = options.action(options)
        sys.stdout.flush()
        return status
    except Error as error:
        print(error, file=sys.stderr)
    except MemoryError:
        print("out of memory", file=sys.stderr)
    except BrokenPipeError:
        _discard_output()
        return OK
    except OSError as error:  # Such as a full disk.
        _discard_output()
        print(error, file=sys.stderr)
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception:
        import traceback

        traceback.print_exc()
        print("This is a bug in dpc, not a fault in your program.", file=sys.stderr)
        return BUG
    finally:
        if argv is None:  # The process is about to end, and collecting its modules takes 15 ms.
            gc.freeze()
    return FAULT


def _discard_output() -> None:
    """Python flushes the output once more as it exits, which must not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    if not argv or argv[0] not in _COMMANDS:
        purpose = "Compile and run nested, ragged data-parallel programs."
        parser = argparse.ArgumentParser(prog="dpc", description=purpose)
        commands = parser.add_subparsers(required=True, metavar="COMMAND")
        for name, (_, purpose) in _COMMANDS.items():
            _set_up(commands.add_parser(name, help=purpose), name)
        return parser.parse_args(argv)
    _set_up(parser := argparse.ArgumentParser(prog=f"dpc {argv[0]}"), argv[0])
    # A leading blank keeps argparse from taking `-1i32` for an option.
    words = [f" {word}" if _NEGATIVE_LITERAL.match(word) else word for word in argv[1:]]
    return parser.parse_intermixed_args(words)


def _set_up(parser: argparse.ArgumentParser, command: str) -> None:
    action, parser.description = _COMMANDS[command]
    parser.set_defaults(action=action, parser=parser)
    add = parser.add_argument
    if command in ("run", "explain", "dump"):
        add("file", metavar="FILE")
    match command:
        case "run":
            _add_run_options(parser)
        case "check":
            add("files", metavar="FILE", nargs="+")
        case "test":
            jobs = "programs at once; default: one per core"
            random = "also compare each entry point with the interpreter on N random inputs"
            seed = "for --random and properties"
            add("-j", "--jobs", type=_positive, metavar="N", help=jobs)
            add("--random", type=_positive, default=0, metavar="N", help=random)
            add("--seed", type=_positive, default=1, metavar="N", help=seed)
        case "bench":
            runs = "default: at least 10, and half a second"
            add("-r", "--runs", type=_positive, metavar="N", help=runs)
            add("--json", metavar="FILE", help="write every time; - is standard output")
        case "dump":
            add("--stage", required=True, help="an unknown one lists the stages")
        case "repl":
            add("file", metavar="FILE", nargs="?", help="a program to load first")
    if command in ("test", "bench"):
        add("paths", metavar="PATH", nargs="+", type=Path)
        add("--exclude", action="append", default=[], metavar="TAG", help="skip what has this tag")
    if command in ("test", "bench", "explain"):
        add("-e", "--entry", help="default: every entry point")
    if command in ("run", "dump"):
        add("-e", "--entry", default="main", help="default: main")
    if command in ("run", "test", "bench", "repl"):
        add("--backend", choices=BACKENDS, help="default: cuda if there is a device, else cpu")


def _add_run_options(run: argparse.ArgumentParser) -> None:
    run.add_argument(
        "args",
        metavar="ARG",
        nargs="*",
        default=[],
        help=f"a literal, or a {files.READABLE} file; with none, values come from standard input",
    )
    output = run.add_mutually_exclusive_group()
    output.add_argument("-b", "--binary", action="store_true", help="print in the binary format")
    output.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help=f"write a {files.WRITABLE} file"
    )
    run.add_argument(
        "--profile", action="store_true", help="report each kernel's time and bytes, by source line"
    )
    run.add_argument(
        "--check-operators",
        action="store_true",
        help="first test the operators of reduce, scan and hist on the values that they meet",
    )


def _positive(word: str) -> int:
    if not word.isdecimal() or not int(word):
        raise argparse.ArgumentTypeError(f"{word.strip()!r} is not a positive whole number")
    return int(word)


def _program(options: argparse.Namespace) -> "CheckedProgram":
    program = api.check(api.read_source(options.file))
    if options.entry is not None and options.entry not in program.entries:
        raise Error(f"{options.file}: {api.no_such_entry(options.entry, list(program.entries))}")
    return program


def _run(options: argparse.Namespace) -> int:
    program = _program(options)
    entry = api.Entry(program, options.entry, api.choose_backend(options.backend))
    if options.profile and not entry.device:
        options.parser.error("argument --profile: the interp back end has no kernels to time")
    save = options.output and files.writer(options.output, entry.result)
    if options.args or not sys.stdin or all(layout.type == UNIT for layout in entry.params):
        leaves = inputs.from_command_line(entry, options.args)
    else:
        if sys.stdin.isatty():
            print(f"reading the arguments of {entry!r}; end with Ctrl-D", file=sys.stderr)
        reader = Reader("<stdin>", sys.stdin.buffer.read())
        leaves = inputs.from_stream(entry, reader)
        reader.expect_end()
    if options.check_operators:
        from dpc.tools.operators import check_operators

        check_operators(program.elaborate(options.entry), leaves)
    if options.profile:
        from dpc.tools.profile import profile

        result, report = profile(program, options.entry, entry.backend, leaves)
        print(report, file=sys.stderr)
    else:
        result = entry.run(leaves)
    if save:
        save(result)
    elif options.binary:
        sys.stdout.buffer.writelines(binary.encode(result))
    else:
        sys.stdout.writelines(writer.pieces(result, entry.result))
    return OK


def _check(options: argparse.Namespace) -> int:
    status = OK
    for file in options.files:
        try:
            api.check_fully(api.read_source(file))
        except CompileError as error:
            print(error, file=sys.stderr)
            status = FAULT
    return status


def _test(options: argparse.Namespace) -> int:
    from dpc.testing import Plan, run_paths

    backend = api.choose_backend(options.backend)
    if options.random and backend == "interp":
        options.parser.error("argument --random: it compares another back end with interp")
    plan = Plan(options.entry, frozenset(options.exclude), options.random, options.seed)
    return OK if run_paths(options.paths, backend, plan, options.jobs) else FAULT


def _bench(options: argparse.Namespace) -> int:
    from dpc.tools.bench import Bench

    if options.json and options.json.endswith((".dp", ".fut")):
        options.parser.error(f"argument --json: this would overwrite the program {options.json}")
    backend = api.choose_backend(options.backend)
    bench = Bench(backend, options.entry, frozenset(options.exclude), options.runs, options.json)
    return OK if bench.run(options.paths) else FAULT


def _explain(options: argparse.Namespace) -> int:
    from dpc.tools.explain import explain

    program = _program(options)
    if not program.entries:
        raise Error(f"{options.file}: the program has no entry point")
    names = [options.entry] if options.entry else program.entries
    print("\n\n".join(explain(program.elaborate(name)) for name in names))
    return OK


def _repl(options: argparse.Namespace) -> int:
    from dpc.tools.repl import repl

    repl(api.choose_backend(options.backend), options.file)
    return OK


def _doctor(options: argparse.Namespace) -> int:
    from dpc.tools.doctor import doctor

    return OK if doctor() else FAULT


def _dump(options: argparse.Namespace) -> int:
    from dpc.pipeline import STAGES, dump

    if options.stage not in STAGES:
        options.parser.error(f"argument --stage: choose from {', '.join(STAGES)}")
    program = _program(options)
    print(dump(program.elaborate(options.entry), options.stage))
    return OK


_COMMANDS: dict[str, tuple[Callable[[argparse.Namespace], int], str]] = {
    "run": (_run, "run an entry point and print its result"),
    "check": (_check, "report the errors in programs without running them"),
    "test": (_test, "run the `-- ==` blocks of programs, or of folders of them"),
    "bench": (_bench, "time the cases in the `-- ==` blocks of programs"),
    "explain": (_explain, "say what each line of a program is compiled to"),
    "dump": (_dump, "print an entry point at one stage of the compiler"),
    "repl": (_repl, "evaluate expressions and definitions as they are typed"),
    "doctor": (_doctor, "try each back end, and list the optional extras"),
}
