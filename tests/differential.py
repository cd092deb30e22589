"""Runs generated programs on the back ends, and reports each that differs from the interpreter.

    python tests/differential.py FIRST_SEED COUNT [--backends cpu sim cuda] [--jobs N] [--log FILE]

A seed decides the program, its arguments and the settings, so `SEED 1` repeats a report.
"""

import argparse
import gc
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from multiprocessing.connection import wait
from random import Random
from unittest.mock import patch

import generator
import numpy as np

import dpc
from dpc import api, pipeline
from dpc.cpu import launches, native
from dpc.cpu.target import host_target
from dpc.lang import frontend, interpreter
from dpc.lang.errors import Source
from dpc.runtime import cpu_kernel, cpu_pool
from dpc.runtime.backend import Buffer
from dpc.runtime.cpu import CpuBackend

FUELS = {1: 76, 2: 18, 3: 4, 4: 1.2, 6: 0.6, 10: 0.2}  # The percentage of programs with each.
MOST_STEPS = 4000  # Of the interpreter. Arguments shrink until a program takes no more.
CPU_SECONDS, WALL_SECONDS = 60, 900  # A program that takes longer has hung.
FAILS = "a RunError"


@dataclass(frozen=True)
class Settings:
    version: str
    checks_ir: bool
    tile_bytes: int
    vector_bytes: int
    threads: int
    streamed_bytes: int


@dataclass(frozen=True)
class Case:
    seed: int
    program: generator.Program
    settings: Settings

    @staticmethod
    def of(seed):
        random = Random(seed)
        (fuel,) = random.choices(list(FUELS), FUELS.values())
        settings = Settings(
            version=random.choice(["", "", "", "", "flat", "flat", "thread", "warp", "block"]),
            checks_ir=random.random() < 0.1,
            tile_bytes=random.choice([32, 64, 128, 128, 256, 512, host_target().tile_bytes]),
            vector_bytes=random.choice([16, 32, 64]),
            threads=random.randint(1, 3),
            streamed_bytes=random.choice([0, launches.STREAMED_BYTES]),
        )
        return Case(seed, generator.program(random, fuel, random.random() < 0.08), settings)

    def __str__(self):
        return f"{self.settings}\n{self.program.source}"


class Disagreement(AssertionError):
    pass


class _TooLong(Exception):
    pass


class GuardedCpu(CpuBackend):
    """Fills new buffers with junk, and checks that no kernel writes past their slack."""

    JUNK, GUARD = 0xA5, 64

    def __init__(self, threads):
        self.guards = []
        super().__init__()
        self.threads = threads

    def allocate(self, prim, count):
        whole = super().allocate(prim, count + self.GUARD)
        raw = self.download(whole).view(np.uint8)
        raw[:] = self.JUNK
        self.guards.append(raw[(count + cpu_pool._SLACK) * prim.size :])
        return Buffer(self, prim, count, whole.address, whole.owner, True)

    def synchronize(self):
        guards, self.guards = self.guards, []
        if any((guard != self.JUNK).any() for guard in guards):
            raise Disagreement("a kernel wrote past the end of a buffer")


_guarded_cpu = cache(GuardedCpu)  # The threads of each live as long as the process.
# LLVM takes most of the time, and programs have many kernels in common.
_object_file = lru_cache(4096)(lambda source: native.object_file(source, host_target()))


def entries(source, backends, settings):
    """The program's entry on each back end. They share one host program, and no disk cache."""
    program = frontend.load(Source("generated.dp", source))
    program.elaborate = cache(program.elaborate)
    host_code = cache(partial(pipeline.compiled, program.elaborate("main")))
    found = {name: api.Entry(program, "main", name) for name in backends}
    for name, entry in found.items():
        entry._host_code = host_code
        if name == "cpu":
            entry.device = _guarded_cpu(settings.threads)
            entry.device.target = replace(
                host_target(), tile_bytes=settings.tile_bytes, vector_bytes=settings.vector_bytes
            )
    return found


def applied(settings):
    stack = ExitStack()
    checks = "1" if settings.checks_ir else os.environ.get("DPC_CHECK", "0")
    stack.enter_context(patch.dict(os.environ, DPC_VERSION=settings.version, DPC_CHECK=checks))
    stack.enter_context(patch.object(launches, "STREAMED_BYTES", settings.streamed_bytes))
    stack.enter_context(patch.object(cpu_kernel, "object_file", lambda text, _: _object_file(text)))
    return stack


def outcome(entry, args):
    """The result as plain values that `==` can compare, or FAILS."""
    try:
        result = entry(*args)
    except dpc.RunError:
        return FAILS
    return _plain(result)


def interpreted(entry, args):
    steps, indices = 0, interpreter._indices

    def counted(count):
        nonlocal steps
        if (steps := steps + 1 + max(0, int(count))) > MOST_STEPS:
            raise _TooLong
        return indices(count)

    with patch.object(interpreter, "_indices", counted):
        return outcome(entry, args)


def _plain(value):
    if isinstance(value, dpc.Ragged):
        return [value.offsets.tolist(), _plain(value.values)]
    if isinstance(value, dict):
        return {name: _plain(field) for name, field in value.items()}
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    if isinstance(value, np.ndarray | np.generic):
        is_float = value.dtype.kind == "f"
        listed = np.where(np.isnan(value), None, value) if is_float else value
        return value.dtype.name, value.shape, listed.tolist()
    return value


def allowed(program, reference, args, settings):
    """The outcomes that are right. A check may be dropped if its value makes no difference."""
    expected = interpreted(reference, args)
    if expected != FAILS:
        return [expected]
    if not program.may_fail:
        reference(*args)  # Raises the error, which no guarded program may have.
    first, *others = (
        interpreted(entries(program.forgiving(spare), ["interp"], settings)["interp"], args)
        for spare in (0, 7)
    )
    return [FAILS, first] if others == [first] else [FAILS]


def check(case, backends):
    """Raises if a back end is wrong. Otherwise says how they agreed."""
    random, program = Random(f"arguments {case.seed}"), case.program
    with applied(case.settings):
        compiled = entries(program.source, ["interp", *backends], case.settings)
        reference, size = compiled.pop("interp"), random.choice([0, 3, 20, *[150, 300, 500] * 4])
        while True:
            args = [generator.argument(random, type, size) for type in program.params]
            try:
                right = allowed(program, reference, args, case.settings)
                break
            except _TooLong:
                if not size:
                    return "too long"
                size //= 3
        for name, entry in compiled.items():
            try:
                if (found := outcome(entry, args)) not in right:
                    raise Disagreement(f"expected {right[0]}\nbut got  {found}")
            except Exception as error:
                error.add_note(f"on {name}, with the arguments {list(map(_plain, args))}")
                raise
    return "failed alike" if right[0] == FAILS else "agreed"


def _work(seeds, backends, pipe):
    for seed in seeds:
        # Neither signal has a handler, so it ends the process even in native code.
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        signal.alarm(WALL_SECONDS)
        start = time.process_time()
        try:
            verdict, report = check(Case.of(seed), backends), ""
        except Exception as error:
            verdict = "WRONG" if isinstance(error, Disagreement) else "RAISED"
            report = traceback.format_exc(-6)
        pipe.send((verdict, report, time.process_time() - start))


def verdicts(seeds, backends, jobs):
    """Each seed with its verdict, report and CPU time. A worker that dies is replaced."""
    context, workers = multiprocessing.get_context("fork"), {}

    def start(share):
        if share:
            ours, theirs = context.Pipe(duplex=False)
            worker = context.Process(target=_work, args=(share, backends, theirs), daemon=True)
            worker.start()
            theirs.close()
            workers[ours] = worker, share

    for job in range(jobs):
        start(seeds[job::jobs])
    while workers:
        for pipe in wait(list(workers)):
            worker, share = workers.pop(pipe)
            try:
                yield share[0], *pipe.recv()
                if share[1:]:
                    workers[pipe] = worker, share[1:]
            except EOFError:
                worker.join()
                hung = -worker.exitcode in (signal.SIGPROF, signal.SIGALRM)
                yield share[0], "HUNG" if hung else "CRASHED", f"exit code {worker.exitcode}\n", 0
                start(share[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--backends", nargs="*", default=["cpu", "sim"], choices=api.BACKENDS[:-1])
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--log", type=argparse.FileType("a"), default=sys.stdout)
    options = parser.parse_args()
    os.environ["DPC_CACHE_DIR"] = os.devnull  # Nothing can be stored under it.
    gc.set_threshold(50_000)
    seeds = range(options.first_seed, options.first_seed + options.count)
    counts, seconds = Counter(), 0
    for seed, verdict, report, spent in verdicts(seeds, options.backends, options.jobs):
        counts[verdict] += 1
        seconds += spent
        if verdict.isupper():
            print(f"=== seed {seed}: {verdict}\n{Case.of(seed)}{report}", file=options.log)
        if verdict.isupper() or counts.total() % 100 == 0 or counts.total() == len(seeds):
            tally = ", ".join(f"{number} {verdict}" for verdict, number in counts.most_common())
            mean = f"{seconds / counts.total():.3f} CPU-seconds each"
            print(f"{counts.total()} of {len(seeds)}: {tally}; {mean}", file=options.log)
            options.log.flush()
    return any(map(str.isupper, counts))


if __name__ == "__main__":
    sys.exit(main())
