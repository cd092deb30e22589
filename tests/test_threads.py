"""Calls from threads and from child processes, and the threads of dpc's own."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from process_support import PATIENCE, on_linux, printed_by

import dpc
from dpc.runtime.resources import available_memory, thread_count

SOURCE = """
entry sums (xs: []i64) (i: i64) = scan (+) 0 (map (+ xs[i]) xs)
entry spin (step: i64) =
  i64.sum (map (\\i -> loop x = i % 9 while x < 9 do (x + step) % 10) (iota 5000))
"""


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_eight_threads_each_get_their_own_results_and_errors(backend):
    sums = dpc.compile(SOURCE, backend).sums
    sizes = [10, 1000, 200_000] * 10 if backend == "cpu" else [10, 1000]

    def work(thread):
        for size in sizes:
            xs = np.arange(size) + thread
            np.testing.assert_array_equal(sums(xs, 1), np.cumsum(xs + xs[1]))
            with pytest.raises(dpc.RunError, match=f"index {size + thread} is out"):
                sums(xs, size + thread)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


def test_python_runs_and_forks_while_other_threads_run_and_compile():
    script = """
    import warnings
    warnings.simplefilter("ignore", DeprecationWarning)  # Python warns of any fork with threads.
    m, xs = dpc.compile(sys.argv[1], "cpu"), np.ones(300_000, int)

    def fork():
        if (child := os.fork()) == 0:
            signal.alarm(200)
            fresh = dpc.compile(f"def main (x: i64) = i64.sum (iota x) + {os.getpid()}", "cpu")
            os._exit((m.sums(xs, 0)[-1], fresh.main(3)) != (600_000, 3 + os.getpid()))
        print(os.waitpid(child, 0)[1], flush=True)

    compiler = threading.Thread(target=m.spin, args=[1])
    compiler.start()
    while compiler.is_alive() and "dpc.pipeline" not in sys.modules:
        time.sleep(0.001)
    fork()
    compiler.join()

    start = time.process_time()
    threading.Thread(target=m.spin, args=[0], daemon=True).start()
    while time.process_time() < start + 0.05:  # It never ends, so it must have let go of the GIL.
        time.sleep(0.005)
    fork()
    os._exit(0)
    """
    assert printed_by(script, SOURCE, DPC_THREADS="2") == ["0", "0"]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_fresh_process_runs_an_entry_point_that_it_is_sent(method):
    sums, xs = dpc.compile(SOURCE, "cpu").sums, np.arange(300_000)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as child:
        np.testing.assert_array_equal(child.submit(sums, xs, 0).result(PATIENCE), np.cumsum(xs))


@on_linux
def test_small_stacks_are_enough_and_idle_workers_sleep():
    script = """
    source = "def main (rows: [][?]f32) = map (\\\\r -> f32.sum (map f32.exp r)) rows"
    rows = dpc.Ragged(np.arange(0, 900_001, 3), np.zeros(900_000, np.float32))
    arms = "".join(f"if t[x] == {i} then t[{i % 2}] + x else " for i in range(30))
    nested = f"def main (t: []i64) = i64.sum (map (\\\\x -> {arms} 0) t)"

    def run():
        main = dpc.compile(source, "cpu").main
        print(main(rows).sum(), dpc.compile(nested, "cpu").main([0, 1]))

    threading.stack_size(max(48 << 10, os.sysconf("SC_THREAD_STACK_MIN")))
    (thread := threading.Thread(target=run)).start()
    thread.join()
    run()

    def workers():
        tasks = [task for task in os.listdir("/proc/self/task") if int(task) != os.getpid()]
        return {open(f"/proc/self/task/{task}/stat").read().split()[2] for task in tasks}

    while workers() != {"S"}:
        time.sleep(0.01)
    time.sleep(0.05)
    print(workers())
    """
    small = "sh", "-c", 'ulimit -s 256 && exec "$@"', "sh"
    assert printed_by(script, launcher=small, DPC_THREADS="4") == ["900000.0 2"] * 2 + ["{'S'}"]


@on_linux
def test_the_thread_count_follows_the_affinity(monkeypatch):
    monkeypatch.delenv("DPC_THREADS", raising=False)
    usable = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(usable)])
    try:
        assert thread_count() == 1
    finally:
        os.sched_setaffinity(0, usable)


MEMINFO = "MemTotal:  900 kB\nMemAvailable:  500 kB\nSwapFree:  100 kB\nHugePages_Total:  0\n"
CONTAINERS = {
    "none": ("", {}, 16, 600 << 10),
    "version 2, free": (
        "0::/\n",
        {"cpu.max": "max 100000", "memory.max": "max"},
        16,
        600 << 10,
    ),
    "version 2, limited further out": (
        "0::/pod/task\n",
        {
            "pod/cpu.max": "250000 100000\n",
            "pod/task/cpu.max": "800000 100000\n",
            "pod/memory.max": "9000\n",
            "pod/memory.current": "5000\n",
            "pod/memory.stat": "anon 4700\nactive_file 100\ninactive_file 200\n",
        },
        3,
        4300,
    ),
    "version 1, seen from inside": (
        "4:memory:/docker/a1\n3:cpu,cpuacct:/docker/a1\n1:name=systemd:/\n",
        {
            "cpu,cpuacct/cpu.cfs_quota_us": "50000\n",
            "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            "memory/memory.limit_in_bytes": "9000\n",
            "memory/memory.usage_in_bytes": "5000\n",
            "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 200\n",
        },
        1,
        4200,
    ),
    "version 1, free": (
        "1:cpu:/\n",
        {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"},
        16,
        600 << 10,
    ),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_the_limits_of_a_container(container, tmp_path, monkeypatch):
    membership, limits, threads, memory = CONTAINERS[container]
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in {"proc/self/cgroup": membership, "proc/meminfo": MEMINFO, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.delenv("DPC_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    assert (thread_count(str(tmp_path)), available_memory(str(tmp_path))) == (threads, memory)
