"""Explains what a live process waits for, apart from collectives. `WAIT_RULES` has one function for each kind."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from failstop.analysis.diagnosis.job import JobIndex, get_stack
from failstop.analysis.diagnosis.wording import describe_position, find_position, name_process
from failstop.model.frames import Frame, Stack, find_user_frame, split_stack
from failstop.model.record import Process
from failstop.model.root_cause import CauseKind
from failstop.model.text import describe_exit

_IPC_FILE = re.compile(r"/(?:multiprocess\w*|concurrent/futures|loky|joblib)[/.]|/dataloader\w*\.py$")
_RESULT_FILE = re.compile(rf"{_IPC_FILE.pattern}|/(?:queue|threading|selectors)\.py$|/asyncio/")
_RESULT_CALL = re.compile(r"\b(?:read\w*|recv\w*|get|wait|join|acquire)\(")
_SHUTDOWN_FUNCTION = re.compile(r"^(?:_?shutdown|_python_exit|_exit_function|_terminate_pool|_finalize_join)$")
_AWAITED_EXPRESSION = re.compile(r"\bawait +(?P<expression>[\w.]+(?:\((?:[^()]|\([^()]*\))*\))?)")


@dataclass(frozen=True)
class Wait:
    kind: CauseKind
    predicate: str  # such as "waits for a lock on /tmp/cache.lock, which rank 0 holds"
    cause: Process  # the waiting process, or the one that it waits for
    frame: Frame | None
    reason: str = ""  # continues the predicate if this wait is the root cause


def explain_wait(job: JobIndex, process: Process) -> Wait | None:
    return next(filter(None, (rule(job, process) for rule in WAIT_RULES)), None)


def is_waiting_for_result(process: Process) -> bool:
    """Return whether the main thread is in a queue, a future, a pipe or the like, and not sleeping or computing."""
    library_frames, user_frame = split_stack(get_stack(process))
    if process.reads_pipe or any(_RESULT_FILE.search(frame.file) for frame in library_frames):
        return True
    return not library_frames and bool(user_frame and _RESULT_CALL.search(user_frame.source))


def _explain_file_lock(job: JobIndex, process: Process) -> Wait | None:
    path = process.awaited_lock or (process.snapshot and process.snapshot.polled_lock)
    if not path:
        return None
    holder = next((other for other in job.record.alive if path in other.held_locks), None)
    if holder is process:
        holder_phrase = "it holds itself"
    else:
        holder_phrase = f"{name_process(job, holder)} holds" if holder else "a process outside the job holds"
    predicate = f"waits{_format_location(process)} for a file lock on {path}, which {holder_phrase}"
    return Wait(CauseKind.FILE_LOCK, predicate, holder or process, find_position(get_stack(holder or process)))


def _explain_blocked_exit(job: JobIndex, process: Process) -> Wait | None:
    library_frames, user_frame = split_stack(get_stack(process))
    shutdown_frames = [frame for frame in library_frames if _is_shutdown_frame(frame)]
    if not shutdown_frames or not job.has_waited(process):
        return None
    names = process.snapshot.non_daemon_threads if process.snapshot else ()
    children = [child for child in job.list_children(process) if child.ended_s is None]
    if names and any(frame.file.endswith("/threading.py") for frame in library_frames[:3]):
        awaited = " and ".join(_describe_thread(name, process.threads.get(name, ())) for name in names[:2])
    elif children:
        awaited = " and ".join(name_process(job, child) for child in children[:2])
    else:
        awaited = "a thread"
    if user_frame:
        predicate = f"cannot finish {shutdown_frames[-1].short_function} at {user_frame.location}"
        return Wait(CauseKind.BLOCKED_EXIT, f"{predicate}, which waits for {awaited}", process, user_frame)
    thread_frame = next(filter(None, (find_user_frame(process.threads.get(name, ())) for name in names)), None)
    return Wait(CauseKind.BLOCKED_EXIT, f"cannot exit, because it waits for {awaited}", process, thread_frame)


def _explain_dead_child(job: JobIndex, process: Process) -> Wait | None:
    children = job.list_children(process)
    if not children or any(child.ended_s is None for child in children):
        return None
    stacks = [get_stack(process), *process.threads.values()]
    uses_ipc = any(_IPC_FILE.search(frame.file) for stack in stacks for frame in split_stack(stack)[0][:4])
    workers = [child for child in children if child.title] if uses_ipc and is_waiting_for_result(process) else []
    if not (workers or (process.reads_pipe and job.has_waited(process))):
        return None
    child = max(workers or children, key=lambda child: (bool(child.status), child.ended_s))
    predicate = _describe_await(process) or f"is still{_format_location(process) or ' waiting'}"
    reason = f", although {name_process(job, child)} {describe_exit(child.status)}"
    if len(workers or children) > 1:
        reason += " and no other child is left"
    return Wait(CauseKind.DEAD_CHILD, predicate, child, find_position(get_stack(process)), reason)


def _explain_deadlock(job: JobIndex, process: Process) -> Wait | None:
    stack = get_stack(process)
    library_frames, _ = split_stack(stack)
    # A process may wait on an event or a condition for good, in order to idle until a signal comes.
    is_idling = bool(library_frames) and all(frame.short_function == "wait" for frame in library_frames)
    if not process.is_deadlocked or is_idling:
        return None
    parent, location = job.get_parent(process), _format_location(process)
    if process.is_fork and parent and not _is_child_of_fork_server(job, process):
        predicate = (
            f"waits{location} for a lock or a thread that no thread of its own can release; it is a fork of"
            f" {name_process(job, parent)}, and a fork inherits locks but not threads"
        )
        return Wait(CauseKind.FORK_LOCK, predicate, process, find_position(stack))
    predicate = f"is deadlocked{location}: each of its threads waits for another"
    return Wait(CauseKind.DEADLOCK, predicate, process, find_position(stack))


def _explain_awaited_task(_: JobIndex, process: Process) -> Wait | None:
    if not (process.snapshot and (predicate := _describe_await(process))):
        return None
    main_task = next(iter(process.snapshot.tasks.values()))
    if main_task[0].short_function == "sleep":  # it ends by itself
        return None
    return Wait(CauseKind.AWAITED_TASK, predicate, process, find_position(main_task))


WAIT_RULES: tuple[Callable[[JobIndex, Process], Wait | None], ...] = (
    _explain_file_lock,
    _explain_blocked_exit,
    _explain_dead_child,
    _explain_deadlock,
    _explain_awaited_task,
)


def _describe_await(process: Process) -> str | None:
    """Return what the main task awaits, if the event loop is running no code of the job."""
    main_task = next(iter(process.snapshot.tasks.values()), ()) if process.snapshot else ()
    is_loop_idle = any("/asyncio/" in frame.file for frame in split_stack(get_stack(process))[0])
    if not (is_loop_idle and (frame := find_position(main_task))):
        return None
    match = _AWAITED_EXPRESSION.search(frame.source)
    expression = f" `{match['expression']}`" if match else ""
    return f"awaits{expression} in {frame.short_function} at {frame.location}"


def _describe_thread(name: str, stack: Stack) -> str:
    if not (frame := find_position(stack)):
        return f"the thread {name}"
    if frame.short_function in name:  # since Python 3.10, a thread's default name has its function
        return f"the thread {name} at {frame.location}"
    return f"the thread {name} in {frame.short_function} at {frame.location}"


def _format_location(process: Process) -> str:
    stack = get_stack(process)
    return f" {describe_position(stack)}" if stack else ""


def _is_shutdown_frame(frame: Frame) -> bool:
    return bool(_SHUTDOWN_FUNCTION.match(frame.short_function) and _RESULT_FILE.search(frame.file))


def _is_child_of_fork_server(job: JobIndex, process: Process) -> bool:
    return any(ancestor.is_helper for ancestor in job.list_ancestors(process))
