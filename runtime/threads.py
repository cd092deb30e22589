"""A native thread pool, written in LLVM so that nothing needs a C compiler or the GIL."""

import ctypes
import mmap
import os
import threading

from dpc.cpu.native import NativeCode, object_file
from dpc.cpu.target import LONE_STACK_BYTES, host_target
from dpc.runtime import interrupts
from dpc.runtime.cache import memoised

# A kernel keeps up to 1.5 MB on its stack, which is more than the caller's thread may have.
_STACK_BYTES = 8 << 20

# A job is words: the kernel, the number of blocks, whether it may take long, and the arguments,
# which start with the failure record. No block starts once that has been claimed.
#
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
@unborn = internal global i64 0, align 64
@own_top = internal global ptr null
@stack_bytes = internal global i64 0
@launches = global i64 0

declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare void @llvm.stackrestore.p0(ptr)

define void @prepare(i64 %workers, ptr %own_top, i64 %stack_bytes, i64 %main_thread) {
  store i64 %workers, ptr @unborn
  store ptr %own_top, ptr @own_top
  store i64 %stack_bytes, ptr @stack_bytes
  store i1 false, ptr @open
  store i64 0, ptr @helpers
  call void @adopt(i64 %main_thread)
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
  %record = load ptr, ptr %args
  br label %take
take:
  %block = atomicrmw add ptr @next, i64 1 monotonic
  %real = icmp slt i64 %block, %blocks
  %claim = load atomic i64, ptr %record monotonic, align 8
  %is_well = icmp eq i64 %claim, 0
  %wanted = and i1 %real, %is_well
  br i1 %wanted, label %run, label %done
run:
  call void %kernel(ptr %args, i64 %block, i64 %blocks)
  br label %take
done:
  ret void
}

define internal ptr @serve(ptr %nothing) {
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

; If the system refuses a thread, the others take its blocks.
define internal void @start_workers() {
entry:
  %thread = alloca i64
  %options = alloca [128 x i8], align 16
  br label %test
test:
  %unborn = load i64, ptr @unborn
  switch i64 %unborn, label %start [i64 0, label %done]
start:
  %fewer = sub i64 %unborn, 1
  store i64 %fewer, ptr @unborn
  %stack_bytes = load i64, ptr @stack_bytes
  call i32 @pthread_attr_init(ptr %options)
  call i32 @pthread_attr_setstacksize(ptr %options, i64 %stack_bytes)
  call i32 @pthread_create(ptr %thread, ptr %options, ptr @serve, ptr null)
  call i32 @pthread_attr_destroy(ptr %options)
  br label %test
done:
  ret void
}

define internal void @spread(ptr %kernel, ptr %args, i64 %blocks) {
  call void @start_workers()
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

define internal void @run(ptr %kernel, ptr %args, i64 %blocks) noinline {
entry:
  switch i64 %blocks, label %several [i64 1, label %one]
one:
  call void %kernel(ptr %args, i64 0, i64 1)
  ret void
several:
  call void @spread(ptr %kernel, ptr %args, i64 %blocks)
  ret void
}

; A frame whose size is not constant is left by its frame pointer, which undoes the change of stack.
define internal void @run_on_own_stack(ptr %kernel, ptr %args, i64 %blocks) noinline {
  %odd = and i64 %blocks, 1
  %size = add i64 %odd, 1
  %unsized = alloca i8, i64 %size
  store volatile i8 0, ptr %unsized
  %top = load ptr, ptr @own_top
  call void @llvm.stackrestore.p0(ptr %top)
  notail call void @run(ptr %kernel, ptr %args, i64 %blocks)
  ret void
}

define i64 @launch(ptr %job) {
entry:
  %header = load {ptr, i64, i64, ptr}, ptr %job
  %kernel = extractvalue {ptr, i64, i64, ptr} %header, 0
  %blocks = extractvalue {ptr, i64, i64, ptr} %header, 1
  %is_long = extractvalue {ptr, i64, i64, ptr} %header, 2
  %record = extractvalue {ptr, i64, i64, ptr} %header, 3
  %args = getelementptr i64, ptr %job, i64 3
  %earlier = load i64, ptr @launches
  %launches = add i64 %earlier, 1
  store i64 %launches, ptr @launches
  store atomic i64 0, ptr %record monotonic, align 8
  switch i64 %is_long, label %watch [i64 0, label %run]
watch:
  call void @watch(ptr %record)
  br label %run
run:
  call void @run_on_own_stack(ptr %kernel, ptr %args, i64 %blocks)
  call void @stop_watching()
  %claim = load atomic i64, ptr %record monotonic, align 8
  ret i64 %claim
}
"""


class ThreadPool:
    """Its workers start with the first job of several blocks, and live as long as the process.

    One thread at a time may call `launch`. That takes the bytes of a job, and gives the claim in
    its failure record.
    """

    def __init__(self, threads: int) -> None:
        target, source = host_target(), _SOURCE + interrupts.SOURCE
        code = NativeCode(memoised(("pool", target), lambda: object_file(source, target)), target)
        self._stack = mmap.mmap(-1, LONE_STACK_BYTES, mmap.MAP_PRIVATE)
        # The workers never leave this code, so it must outlive even the interpreter's shutdown.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((code, self._stack)))
        # With no types to convert its arguments to, a call takes half as long.
        self.launch = ctypes.CFUNCTYPE(ctypes.c_int64)(code.address("launch"))
        self.launches = ctypes.c_int64.from_address(code.address("launches"))
        prepare = ctypes.CFUNCTYPE(None, *[ctypes.c_uint64] * 4)(code.address("prepare"))
        top = ctypes.addressof(ctypes.c_char.from_buffer(self._stack)) + LONE_STACK_BYTES

        def start() -> None:
            prepare(threads - 1, top, _STACK_BYTES, threading.main_thread().ident)

        start()
        os.register_at_fork(after_in_child=start)  # A child has none of the workers.
