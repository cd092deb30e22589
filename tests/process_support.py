"""Runs Python in a process of its own, for what could hang, crash or change the tests' process."""

import os
import subprocess
import sys
from textwrap import dedent

import pytest

# Past this, a process is taken to hang.
PATIENCE = 300

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc or sets a limit")

_PRELUDE = """\
import os, resource, signal, sys, threading, time
import numpy as np
import dpc

def resident():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize()

def cap(size):
    resource.setrlimit(resource.RLIMIT_AS, (size, size))

def problem(call, *args):
    try:
        return f"no error, but {call(*args)}"
    except dpc.Error as error:
        return error.problem
"""


def environment(**settings):
    """As a user has it: with the cache, and without the checkers."""
    return {**os.environ, "DPC_CHECK": "0", "OPENBLAS_NUM_THREADS": "1", **settings}


def printed_by(script, *args, launcher=(), **settings):
    """The lines that a script prints. It has to end well, with nothing on standard error."""
    done = subprocess.run(
        [*launcher, sys.executable, "-c", _PRELUDE + dedent(script), *args],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        env=environment(**settings),
    )
    assert (done.returncode, done.stderr) == (0, ""), f"status {done.returncode}\n{done.stderr}"
    return done.stdout.splitlines()
