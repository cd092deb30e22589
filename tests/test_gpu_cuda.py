"""How the cuda back end lives in a process: its pool, its threads, its children and its exit."""

import subprocess
import sys

import pytest
from process_support import printed_by

from dpc.lang.prims import Prim
from dpc.runtime.select import get_backend

pytestmark = pytest.mark.parametrize("backend", ["cuda"], indirect=True)

FROM_THREADS = """
import threading
import dpc

main = dpc.compile("entry main (xs: []i32) = scan (+) 0 xs", backend="cuda").main
kept = []
threads = [
    threading.Thread(target=lambda: kept.append(main([1, 2, 3]).tolist())) for _ in range(3)
]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
print(kept)
"""


def test_any_thread_may_call_and_the_process_ends_quietly(backend):
    done = subprocess.run([sys.executable, "-c", FROM_THREADS], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, f"{[[1, 3, 6]] * 3}\n", "")


def test_memory_is_reused_once_its_buffer_is_dead(backend):
    device = get_backend(backend)
    with device.active():
        first, second = (device.allocate(Prim.F32, 100_000) for _ in range(2))
        address = first.address
        assert second.address != address
        del first
        assert device.allocate(Prim.I32, 99_999).address == address


def test_a_forked_child_is_told_to_spawn_and_the_parent_goes_on(backend):
    script = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # Of a fork among threads.
        main = dpc.compile("entry main (xs: []i32) = map (+ 1) xs", backend="cuda").main
        resident = main(dpc.to_device(np.int32([1, 2])))
        if not os.fork():
            print(problem(main, [1, 2]), problem(dpc.to_host, resident), sep="\\n", flush=True)
            os._exit(0)
        os.wait()
        print(main(resident).tolist())
    """
    refusal = "CUDA does not survive a fork: start the process with spawn"
    assert printed_by(script) == [refusal, refusal, "[3, 4]"]
