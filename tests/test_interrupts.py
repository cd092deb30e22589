"""Ctrl-C on the CPU. Each signal is sent once the program has used enough time to be running."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from process_support import PATIENCE, environment, on_linux, printed_by

import dpc

# With a step of 1 these end. With one of 0 they never do, which LLVM cannot tell.
SOURCE = """
def wander (step: i64) (from: i64) = loop x = from while x < 9 do (x + step) % 10
entry scalar (step: i64) = wander step 0
entry mapped (step: i64) = i64.sum (map (\\i -> wander step (i % 9)) (iota 5000))
entry scanned (step: i64) = last (scan (+) 0 (map (\\i -> wander step (i % 9)) (iota 5000)))
entry arrays (step: i64) = i64.sum (loop xs = iota 2 while xs[0] < 9 do map (+ step) xs)
entry host (step: i64) =
  i64.sum (loop xs = iota 2 while xs[0] < 9 do filter (< 10) (map (+ step) xs))
entry large (step: i64) = i64.sum (map (\\i -> i * i % 7) (iota (4 << (35 - 35 * step))))
def fib (n: i64) : i64 = if n < 2 then n else fib (n - 1) + fib (n - 2)
entry recursive (step: i64) = i64.sum (map (\\i -> fib (90 - 87 * step + i % 2)) (iota 5000))
entry counted (n: i64) = loop x = 1u64 for i < n do (x * x + u64.i64 i) % 1000003
"""
RESULTS = {
    "scalar": 9,
    "mapped": 45000,
    "scanned": 45000,
    "arrays": 19,
    "host": 9,
    "large": 7,
    "recursive": 12500,
}

SET_UP = """
m = dpc.compile(sys.argv[1], "cpu")

def press_ctrl_c():
    def press(start):
        while time.process_time() < start + 0.05:
            time.sleep(0.005)
        os.kill(os.getpid(), signal.SIGINT)
    thread = threading.Thread(target=press, args=[time.process_time()])
    thread.start()
    return thread

signal.signal(signal.SIGINT, signal.default_int_handler)
"""


def test_an_endless_program_stops_and_the_module_stays_usable():
    script = """
for entry in [getattr(m, name) for name in sys.argv[2:]]:
    entry(1)
    try:
        press_ctrl_c()
        entry(0)
    except KeyboardInterrupt:
        print(entry(1))
"""
    printed = printed_by(SET_UP + script, SOURCE, *RESULTS, DPC_THREADS="3")
    assert printed == [str(result) for result in RESULTS.values()]


def test_the_users_own_handling_is_respected():
    script = """
steps = 1 << 20
m.counted(1)
while True:  # Long enough that the signal comes in the middle.
    start, expected = time.process_time(), m.counted(steps := 2 * steps)
    if time.process_time() > start + 0.12:
        break
heard = []
for handler in lambda *_: heard.append("heard"), signal.SIG_IGN:
    signal.signal(signal.SIGINT, handler)
    thread = press_ctrl_c()
    print(m.counted(steps) == expected, signal.getsignal(signal.SIGINT) is handler, heard)
    thread.join()

signal.signal(signal.SIGINT, lambda *_: sys.exit("own"))
m.scalar(1)
try:
    press_ctrl_c()
    m.scalar(0)
except SystemExit as exit:
    print(exit)

# The call of another thread is left alone.
signal.signal(signal.SIGINT, signal.default_int_handler)
from concurrent.futures import ThreadPoolExecutor
future = ThreadPoolExecutor(1).submit(m.counted, steps)
try:
    press_ctrl_c()
    time.sleep(1000)
except KeyboardInterrupt:
    print(future.result() == expected)
"""
    respected = "True True ['heard']"
    assert printed_by(SET_UP + script, SOURCE) == [respected, respected, "own", "True"]


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_freeing_arrays_runs_no_python_in_which_a_signal_would_be_lost(backend):
    rows = dpc.to_device(dpc.Ragged([0, 7, 1 << 20], np.ones(1 << 20)), backend)
    values = [rows, dpc.compile("def main (rows: [][?]f64) = map reverse rows", backend).main(rows)]
    del rows
    called = []
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code))
    try:
        values.clear()
    finally:
        sys.setprofile(None)
    assert called == []


@pytest.mark.slow
def test_a_cell_of_ipython_stops():
    pytest.importorskip("IPython")
    script = """
import contextlib, io
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell(user_ns={"m": m, "press_ctrl_c": press_ctrl_c})
for _ in range(2):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # As Jupyter does for each cell.
    with contextlib.redirect_stdout(io.StringIO()):
        outcome = shell.run_cell("m.scalar(1); press_ctrl_c(); m.scalar(0)")
    print(type(outcome.error_in_exec).__name__)
"""
    assert printed_by(SET_UP + script, SOURCE) == ["KeyboardInterrupt"] * 2


@on_linux
def test_the_command_ends_quietly(tmp_path):
    (path := tmp_path / "endless.dp").write_text(SOURCE)
    with subprocess.Popen(
        [sys.executable, "-m", "dpc", "run", path, "-e", "mapped", "0", "--backend", "cpu"],
        stderr=subprocess.PIPE,
        env=environment(DPC_THREADS="2"),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        try:
            # The worker starts with the kernel.
            while (
                command.poll() is None and len([*Path(f"/proc/{command.pid}/task").iterdir()]) < 2
            ):
                time.sleep(0.01)
            command.send_signal(signal.SIGINT)
            assert (command.wait(PATIENCE), command.stderr.read()) == (130, b"")
        finally:
            command.kill()
