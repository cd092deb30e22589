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
    parser = argparse.ArgumentParser(
        prog="dpc", description="Compile and run nested, ragged data-parallel programs."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, action: Callable[[argparse.Namespace], int], purpose: str
    ) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=purpose, description=purpose)
        subparser.set_defaults(action=action, parser=subparser)
        return subparser

    run = command("run", _run, "run an entry point and print its result")
    run.add_argument("file", metavar="FILE")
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
        "-o", "--output", type=Path, metavar="FILE", help="write a .npy, .npz or .json file"
    )
    run.add_argument(
        "--profile", action="store_true", help="report each kernel's time and bytes, by source line"
    )
    run.add_argument(
        "--check-operators",
        action="store_true",
        help="first test the operators of reduce, scan and hist on the values that they meet",
    )
    check = command("check", _check, "report the errors in programs without running them")
    check.add_argument("files", metavar="FILE", nargs="+")
    test = command("test", _test, "run the `-- ==` blocks of programs, or of folders of them")
    test.add_argument(
        "-j", "--jobs", type=_positive, metavar="N", help="programs at once; default: one per core"
    )
    test.add_argument(
        "--random",
        type=_positive,
        default=0,
        metavar="N",
        help="also compare each entry point with the interpreter on N random inputs",
    )
    test.add_argument(
        "--seed", type=_positive, default=1, metavar="N", help="for --random and properties"
    )
    bench = command("bench", _bench, "time the cases in the `-- ==` blocks of programs")
    bench.add_argument(
        "-r", "--runs", type=_positive, metavar="N", help="default: at least 10, and half a second"
    )
    bench.add_argument("--json", metavar="FILE", help="write every time; - is standard output")
    explain = command("explain", _explain, "say what each line of a program is compiled to")
    explain.add_argument("file", metavar="FILE")
    dump = command("dump", _dump, "print an entry point at one stage of the compiler")
    dump.add_argument("file", metavar="FILE")
    dump.add_argument("--stage", required=True, help="an unknown one lists the stages")
    repl = command("repl", _repl, "evaluate expressions and definitions as they are typed")
    repl.add_argument("file", metavar="FILE", nargs="?", help="a program to load first")
    command("doctor", _doctor, "try each back end, and list the optional extras")
    for subparser in (test, bench):
        subparser.add_argument("paths", metavar="PATH", nargs="+", type=Path)
        subparser.add_argument(
            "--exclude", action="append", default=[], metavar="TAG", help="skip what has this tag"
        )
    for subparser in (test, bench, explain):
        subparser.add_argument("-e", "--entry", help="default: every entry point")
    for subparser in (run, dump):
        subparser.add_argument("-e", "--entry", default="main", help="default: main")
    for subparser in (run, test, bench, repl):
        subparser.add_argument(
            "--backend", choices=BACKENDS, help="default: cuda if there is a device, else cpu"
        )

    if not argv or argv[0] not in commands.choices:
        return parser.parse_args(argv)
    # A leading blank keeps argparse from taking `-1i32` for an option.
    words = [f" {word}" if _NEGATIVE_LITERAL.match(word) else word for word in argv[1:]]
    return commands.choices[argv[0]].parse_intermixed_args(words)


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
        for line in writer.lines(result, entry.result):
            print(line)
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
