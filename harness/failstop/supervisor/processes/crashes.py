"""Finds the crash that starts the deadline when no fault is declared, even if a shell or wrapper hides its status."""

import signal
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from failstop.model.record import Process
from failstop.model.text import is_death_by_signal
from failstop.supervisor.processes.ranks import ProcessIdentity

# Signals with which a wrapper stops its helper processes, or a pipeline its filters.
_STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGPIPE, signal.SIGTERM)
_CRASH_SIGNALS = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)


@dataclass(frozen=True)
class WrappedProgram:
    """A program that is not a rank, and its nearest ancestor that is a launched process, rank or Python program."""

    program: ProcessIdentity
    wrapper: ProcessIdentity


def find_wrapper(
    program: ProcessIdentity, command: Sequence[str], ancestors: Iterable[ProcessIdentity]
) -> ProcessIdentity | None:
    for wrapper in ancestors:
        if wrapper.is_python or wrapper.process.parent is None or wrapper.process.rank is not None:
            # Forks, and the interpreters that multiprocessing starts, are a part of their parent's program.
            is_worker = wrapper.is_python and program.is_python and any("multiprocessing" in word for word in command)
            return None if is_worker or wrapper.image == program.image else wrapper
    return None


def find_first_crash(
    processes: Iterable[Process], wrapped: Sequence[WrappedProgram], exception_times: Mapping[int, float], now: float
) -> Process | None:
    """Return the process that crashed first, or None. A rank that its launcher has restarted does not count.

    `exception_times` has the time of each uncaught exception, by the id() of its process, which may still be alive.
    """
    ranks = {(p.parent, p.rank): p for p in processes if p.rank is not None or p.parent is None}.values()
    crashed = [process for process in ranks if process.status or id(process) in exception_times]
    for entry in wrapped:
        process = entry.program.process
        if process.ended_s is None:
            if id(process) in exception_times and is_status_relevant(entry):
                crashed.append(process)
        elif process.status and _is_crash(entry, wrapped, now):
            crashed.append(process)
    return min(crashed, key=lambda p: (exception_times.get(id(p), p.ended_s), p.parent is None), default=None)


def is_status_relevant(entry: WrappedProgram) -> bool:
    return entry.program.is_python and not entry.wrapper.is_python


def _is_crash(entry: WrappedProgram, wrapped: Sequence[WrappedProgram], now: float) -> bool:
    """Return whether the nonzero status of `entry.program` is a crash of the job.

    Scripts also run programs that may fail, such as `grep -q`, and kill their helper processes when they finish.
    """
    process, wrapper = entry.program.process, entry.wrapper.process
    if process.rank is not None or process.worker is not None or _was_killed_by(process, _STOP_SIGNALS):
        return False
    was_killed = _was_killed_by(process, [signal.SIGKILL])
    is_main_program = is_status_relevant(entry) or (
        _was_killed_by(process, _CRASH_SIGNALS) and not entry.wrapper.is_python
    )
    # Any other program counts as the job's workload only if it ran for most of the wrapper's lifetime.
    is_dominant = wrapper.status == 0 and 2 * _get_lifetime(process, now) > _get_lifetime(wrapper, now)
    if not (is_main_program or (is_dominant and not was_killed)):
        return False
    siblings = [other.program for other in wrapped if other.wrapper.process is wrapper and other is not entry]
    if entry.wrapper.is_python and any(not _is_parent_or_child(other.process, process) for other in siblings):
        return False  # the program is one of several helper processes, and the wrapper is the job itself
    successor = entry.wrapper.successor
    while successor:  # a shell execs its last command
        siblings.append(successor)
        successor = successor.successor
    return not any(_supersedes(other, entry.program, was_killed, now) for other in siblings)


def _supersedes(other: ProcessIdentity, failed: ProcessIdentity, was_killed: bool, now: float) -> bool:
    assert failed.process.ended_s is not None
    if other.seen_s >= failed.process.ended_s:
        # Either `failed` was restarted, or it was only a preliminary check before the job's workload.
        run_s = (now if other.process.ended_s is None else other.process.ended_s) - other.seen_s
        ran_longer = other.is_python and run_s > _get_lifetime(failed.process, now)
        return other.program == failed.program or ran_longer
    ended_s = other.process.ended_s
    finished_meanwhile = ended_s is not None and failed.process.started_s < ended_s <= failed.process.ended_s
    return was_killed and other.is_python and other.process.status == 0 and finished_meanwhile


def _is_parent_or_child(process: Process, other: Process) -> bool:
    """Return whether either process is the parent of the other, such as a shell and its command."""
    return process.parent == other.pid or other.parent == process.pid


def _was_killed_by(process: Process, signals: Iterable[int]) -> bool:
    return any(is_death_by_signal(process.status, number) for number in signals)


def _get_lifetime(process: Process, now: float) -> float:
    return (now if process.ended_s is None else process.ended_s) - process.started_s
