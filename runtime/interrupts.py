"""Lets Ctrl-C reach a running kernel, which Python's handler cannot: it only leaves a note.

For the length of a launch from the main thread, a handler of ours takes SIGINT and claims the
failure record, so that the blocks stop. The handler before it is then put back and sent the signal.
If that one raises nothing, the call starts again, which is sound because it changes no argument.
"""

_SIGINT = 2  # On every POSIX system. Importing `signal` would take a millisecond.
INTERRUPTED = -1  # As the claim in a failure record.

# A `struct sigaction` starts with its handler. Zeros in the rest block nothing and set no flag.
SOURCE = f"""
%action = type {{ptr, [31 x i64]}}
@ours = internal constant %action {{ptr @interrupt, [31 x i64] zeroinitializer}}
@theirs = internal global %action zeroinitializer
@main_thread = internal global i64 0
@watched = internal global ptr null
@watching = internal global i8 0
@caught = internal global i8 0

declare i32 @sigaction(i32, ptr, ptr)
declare i32 @kill(i32, i32)
declare i32 @getpid()
declare i64 @pthread_self()

define internal void @interrupt(i32 %signal) {{
  %record = load volatile ptr, ptr @watched
  store volatile i8 1, ptr @caught
  cmpxchg ptr %record, i64 0, i64 {INTERRUPTED} monotonic monotonic
  ret void
}}

define internal void @watch(ptr %record) {{
entry:
  %self = call i64 @pthread_self()
  %main = load i64, ptr @main_thread
  %is_main = icmp eq i64 %self, %main
  br i1 %is_main, label %install, label %done
install:
  store volatile ptr %record, ptr @watched
  call i32 @sigaction(i32 {_SIGINT}, ptr @ours, ptr @theirs)
  store volatile i8 1, ptr @watching
  ; SIG_DFL and SIG_IGN, which are 0 and 1, need no help.
  %handler = load i64, ptr @theirs
  %is_function = icmp ugt i64 %handler, 1
  br i1 %is_function, label %done, label %withdraw
withdraw:
  call void @stop_watching()
  br label %done
done:
  ret void
}}

define internal void @stop_watching() {{
entry:
  %watching = load volatile i8, ptr @watching
  switch i8 %watching, label %restore [i8 0, label %done]
restore:
  call i32 @sigaction(i32 {_SIGINT}, ptr @theirs, ptr null)
  store volatile i8 0, ptr @watching
  %caught = load volatile i8, ptr @caught
  switch i8 %caught, label %pass_on [i8 0, label %done]
pass_on:
  store volatile i8 0, ptr @caught
  %process = call i32 @getpid()
  call i32 @kill(i32 %process, i32 {_SIGINT})
  br label %done
done:
  ret void
}}

; A forked child may have been made in the middle of a launch. The signal was not meant for it.
define internal void @adopt(i64 %main) {{
  store i64 %main, ptr @main_thread
  store volatile i8 0, ptr @caught
  call void @stop_watching()
  ret void
}}
"""
