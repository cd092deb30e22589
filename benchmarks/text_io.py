#!/usr/bin/env python3
"""Times how long `dpc run` and a `futhark c` executable take to read and to print numbers.

Times are CPU seconds of the whole process, start-up included. Futhark has no ragged arrays, so
those stand beside its regular rows of the same numbers. Binary data stands beside `cat`.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

from dpc import Ragged
from dpc.runtime import binary
from kit import Array, Rng, ragged

TYPES = ("i32", "i64", "f32", "f64")
SHAPES = {"flat": "[]", "regular": "[][]", "ragged": "[][?]"}
WIDTH = 4
DPC = [sys.executable, "-m", "dpc", "run", "--backend", "cpu", "io.dp"]


def numbers(rng: Rng, type: str, n: int) -> Array:
    """i32 has numbers of every size, and i64 small ones."""
    if type[0] == "f":
        return rng.random(n, f"float{type[1:]}")
    return rng.integers(*((-(2**31), 2**31) if type == "i32" else (0, 1000)), n, f"int{type[1:]}")


def seconds(command: list[str], source: str, target: str) -> float:
    Path(target).unlink(missing_ok=True)
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with open(source, "rb") as stdin, open(target, "wb") as stdout:
        subprocess.run(command, stdin=stdin, stdout=stdout, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def round_trip(command: list[str], value: Array | Ragged) -> tuple[float, float]:
    """The times from binary to text, and from that text back to binary."""
    with open("given", "wb") as file:
        file.writelines(binary.encode(value))
    return seconds(command, "given", "text"), seconds([*command, "-b"], "text", "returned")


def require_same(given: str, returned: str) -> None:
    if Path(given).read_bytes() != Path(returned).read_bytes():
        sys.exit("dpc did not give back the numbers that it was given")


def show(label: str, ours: float, theirs: float, peer: str) -> None:
    print(f"{label:<20}{ours:>8.2f}{theirs:>8.2f}{ours / theirs:>8.2f}  {peer}", flush=True)


def compare(rng: Rng, type: str, n: int) -> None:
    xs = numbers(rng, type, n)
    values = (xs, xs.reshape(-1, WIDTH), Ragged(*ragged(rng, "short", xs)))
    entries = [f"entry {shape} (xs: {dims}{type}) = xs\n" for shape, dims in SHAPES.items()]
    Path("io.dp").write_text("".join(entries))
    Path("io.fut").write_text("".join(entries[:2]))
    subprocess.run(["futhark", "c", "io.fut"], check=True)
    for shape, value in zip(SHAPES, values, strict=True):
        if shape != "ragged":
            theirs = round_trip(["./io", "-e", shape], value)
        ours = round_trip([*DPC, "-e", shape], value)
        require_same("given", "returned")
        for step, *times in zip(("print", "read"), ours, theirs, strict=True):
            show(f"{type} {shape} {step}", *times, "futhark")

    copying = seconds(["cat"], "given", "returned")
    show(
        f"{type} binary", seconds([*DPC, "-e", "ragged", "-b"], "given", "returned"), copying, "cat"
    )
    require_same("given", "returned")
    np.save("given.npy", xs)
    copying = seconds(["cat"], "given.npy", "returned")
    through_npy = [*DPC, "given.npy", "-e", "flat", "-o", "returned.npy"]
    show(f"{type} .npy", seconds(through_npy, os.devnull, "text"), copying, "cat")
    require_same("given.npy", "returned.npy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--type", action="append", choices=TYPES, help="may be repeated")
    parser.add_argument("-n", type=int, default=10**7, help="how many numbers")
    options = parser.parse_args()
    print(f"{'CPU seconds':<20}{'dpc':>8}{'peer':>8}{'ratio':>8}")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for type in options.type or TYPES:
            compare(np.random.default_rng(0), type, options.n // WIDTH * WIDTH)
        print(f"{'start-up':<20}{seconds([*DPC, '[]', '-e', 'flat'], os.devnull, 'text'):>8.2f}")


if __name__ == "__main__":
    main()
