"""A native thread pool, written in LLVM so that nothing needs a C compiler or the GIL."""

import ctypes
import os
import threading

from dpc.cpu.native import NativeCode, object_file
from dpc.cpu.target import host_target
from dpc.lang.errors import RunError
from dpc.runtime.cache import memoised

# Threads take block numbers in order from @next. A worker joins a job only while it is @open, so
# the caller waits for just those that have joined. Both sides poll for some tens of microseconds
# before they sleep, which is enough to bridge the Python between two launches.
_SOURCE = """
@lock = internal global [128 x i8] zeroinitializer, align 64
@posted = internal global [128 x i8] zeroinitializer, align 64
@drained = internal global [128 x i8] zeroinitializer, align 64
@kernel = internal global ptr null
@args = internal global ptr null
@blocks = internal global i64 0
@open = internal global i1 false
@jobs = internal global i64 0, align 64
@next = internal global i64 0, align 64
@helpers = internal global i64 0, align 64

declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)

define void @prepare() {
  call i32 @pthread_mutex_init(ptr @lock, ptr null)
  call i32 @pthread_cond_init(ptr @posted, ptr null)
  call i32 @pthread_cond_init(ptr @drained, ptr null)
  ret void
}

; Returns holding the lock, once (*word == value) is `wanted`.
define internal void @await(ptr %word, i64 %value, i1 %wanted, ptr %signal) {
entry:
  br label %poll
poll:
  %tries = phi i32 [0, %entry], [%tried, %poll]
  %tried = add i32 %tries, 1
  %seen = load atomic i64, ptr %word monotonic, align 8
  %equal = icmp eq i64 %seen, %value
  %early = icmp eq i1 %equal, %wanted
  %tired = icmp eq i32 %tried, 100000
  %enough = or i1 %early, %tired
  br i1 %enough, label %take, label %poll
take:
  call i32 @pthread_mutex_lock(ptr @lock)
  br label %test
test:
  %now = load atomic i64, ptr %word monotonic, align 8
  %same = icmp eq i64 %now, %value
  %met = icmp eq i1 %same, %wanted
  br i1 %met, label %done, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr %signal, ptr @lock)
  br label %test
done:
  ret void
}

define internal void @work() {
entry:
  %kernel = load ptr, ptr @kernel
  %args = load ptr, ptr @args
  %blocks = load i64, ptr @blocks
  br label %take
take:
  %block = atomicrmw add ptr @next, i64 1 monotonic
  %real = icmp slt i64 %block, %blocks
  br i1 %real, label %run, label %done
run:
  call void %kernel(ptr %args, i64 %block, i64 %blocks)
  br label %take
done:
  ret void
}

define void @serve() {
entry:
  br label %idle
idle:
  %served = phi i64 [0, %entry], [%job, %leave]
  call void @await(ptr @jobs, i64 %served, i1 false, ptr @posted)
  %job = load atomic i64, ptr @jobs monotonic, align 8
  %open = load i1, ptr @open
  br i1 %open, label %help, label %leave
help:
  atomicrmw add ptr @helpers, i64 1 monotonic
  call i32 @pthread_mutex_unlock(ptr @lock)
  call void @work()
  call i32 @pthread_mutex_lock(ptr @lock)
  atomicrmw sub ptr @helpers, i64 1 monotonic
  call i32 @pthread_cond_broadcast(ptr @drained)
  br label %leave
leave:
  call i32 @pthread_mutex_unlock(ptr @lock)
  br label %idle
}

define void @run(ptr %kernel, ptr %args, i64 %blocks) {
  call i32 @pthread_mutex_lock(ptr @lock)
  store ptr %kernel, ptr @kernel
  store ptr %args, ptr @args
  store i64 %blocks, ptr @blocks
  store atomic i64 0, ptr @next monotonic, align 8
  store i1 true, ptr @open
  atomicrmw add ptr @jobs, i64 1 monotonic
  call i32 @pthread_mutex_unlock(ptr @lock)
  call i32 @pthread_cond_broadcast(ptr @posted)
  call void @work()
  call void @await(ptr @helpers, i64 0, i1 true, ptr @drained)
  store i1 false, ptr @open
  call i32 @pthread_mutex_unlock(ptr @lock)
  ret void
}
"""


def thread_count() -> int:
    setting = os.environ.get("DPC_THREADS")
    if not setting:
        usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
        return len(usable) or os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise RunError(f"DPC_THREADS is {setting!r}, which is not a positive whole number")
    return int(setting)


class ThreadPool:
    """Its workers live as long as the process. One thread at a time may call `run`."""

    def __init__(self, threads: int) -> None:
        target = host_target()
        code = NativeCode(memoised(("pool", target), lambda: object_file(_SOURCE, target)), target)
        # The workers never leave this code, so it must outlive even the interpreter's shutdown.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))
        prepare, serve = (
            ctypes.CFUNCTYPE(None)(code.address(name)) for name in ("prepare", "serve")
        )
        prepare()
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64)
        self.run = signature(code.address("run"))
        for _ in range(threads - 1):
            threading.Thread(target=serve, name="dpc worker", daemon=True).start()
