"""Finds how each process failed, without regard to the others."""

import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from failstop.analysis.diagnosis.job import JobIndex
from failstop.analysis.diagnosis.wording import (
    describe_position,
    find_position,
    format_exception,
    name_process,
    quote_exception,
)
from failstop.model import peer_errors
from failstop.model.events import ExceptionInfo, ExceptionRaised, Handling
from failstop.model.frames import find_user_frame
from failstop.model.record import Process
from failstop.model.root_cause import CauseKind, RootCause
from failstop.model.text import describe_exit, get_signal_name

# An exception that was caught this soon before the end of the program is taken for the reason of its exit.
_MAX_EXIT_DELAY_S = 1.0


class Origin(Enum):
    """Where the evidence of a failure points."""

    OWN = auto()
    PEER_TIMEOUT = auto()  # a collective has timed out
    PEER_LOST = auto()  # a collective has lost its connection
    CONNECTION = auto()  # a connection or a pipe was closed, by a process of the job or by any other
    CHILD = auto()  # the message mentions a failed child, which the job may or may not have
    UNSEEN = auto()  # a Python rank without the probe has probably raised an exception


PEER_ORIGINS = (Origin.PEER_TIMEOUT, Origin.PEER_LOST)


@dataclass(frozen=True)
class Failure:
    process: Process
    at_s: float
    kind: CauseKind
    predicate: str  # what the process did, such as "died of SIGKILL"
    origin: Origin = Origin.OWN
    signal: int | None = None
    exception: ExceptionInfo | None = None
    is_reported_late: bool = False  # the exception stayed in a cleanup that blocked, so `at_s` is later than it
    is_exit: bool = False  # the only evidence is the exit status, so the supervisor saw it late

    def to_root_cause(self, job: JobIndex) -> RootCause:
        description = f"{name_process(job, self.process)} {self.predicate}"
        if self.kind is CauseKind.COLLECTIVE_MISMATCH:  # the rank that notices it need not be the one that differs
            description = f"the ranks passed tensors of different sizes to a collective: {description}"
            return RootCause(kind=self.kind, description=description, at_s=self.at_s)
        return RootCause(
            kind=self.kind,
            description=description,
            rank=job.get_owning_rank(self.process),
            pid=self.process.pid,
            at_s=self.at_s,
            exception=format_exception(self.exception) if self.exception else None,
            frame=find_position(self.exception.stack) if self.exception else None,
        )


def find_failure(job: JobIndex, process: Process) -> Failure | None:
    """Return the first failure of `process`. A signal from another process of the job is none."""
    observed = [*_list_signal_failures(job, process), *_list_exception_failures(job, process)]
    return min(observed, key=lambda failure: failure.at_s, default=None) or _find_exit_failure(job, process)


def build_exception_failure(process: Process, event: ExceptionRaised, verb: str = "raised") -> Failure:
    exception, origin, predicate = event.exception, event.origin, f"{verb} {quote_exception(event.exception)}"
    if origin and _classify_message(exception) in PEER_ORIGINS and _is_own_exception(origin):
        predicate = (
            f"{verb} {quote_exception(origin)}, and then failed in its cleanup {describe_position(exception.stack)}"
        )
        return Failure(process, event.at_s, CauseKind.EXCEPTION, predicate, exception=origin, is_reported_late=True)
    if event.thread:
        predicate += f" in {describe_thread(event.thread)}"
    if origin and _is_informative(origin, exception):
        predicate += f", while it handled {quote_exception(origin)}"
    return Failure(process, event.at_s, CauseKind.EXCEPTION, predicate, _classify_exception(event), exception=exception)


def find_handled_exception(process: Process) -> Failure | None:
    """Return the exception of the job's code for which the process is in an `except` or `finally` block."""
    snapshot = process.snapshot
    if not (snapshot and (exception := snapshot.handled_exception) and _is_own_exception(exception)):
        return None
    predicate = f"raised {quote_exception(exception)}"
    return Failure(process, snapshot.at_s, CauseKind.EXCEPTION, predicate, exception=exception, is_reported_late=True)


def find_exit_exception(job: JobIndex, process: Process) -> ExceptionRaised | None:
    """Return the exception that `process` caught just before its program ended."""
    end_s = process.finished_s or process.ended_s
    if end_s is None:
        return None
    recent = (event for event in job.get_exceptions(process) if 0 <= end_s - event.at_s <= _MAX_EXIT_DELAY_S)
    return max(recent, key=lambda event: event.at_s, default=None)


def describe_thread(name: str) -> str:
    return name if name.startswith(("a ", "an ")) else f"the thread {name}"


def _list_signal_failures(job: JobIndex, process: Process) -> Iterator[Failure]:
    if process.stopped_s is not None:
        yield Failure(process, process.stopped_s, CauseKind.STOPPED, "was stopped by a signal such as SIGSTOP")
    for event in job.get_signals(process):
        if not job.find_sender(process, event.signal, event.at_s):
            predicate = f"received {get_signal_name(event.signal)}"
            yield Failure(process, event.at_s, CauseKind.SIGNAL, predicate, signal=event.signal)
            return


def _list_exception_failures(job: JobIndex, process: Process) -> Iterator[Failure]:
    for event in job.get_exceptions(process):
        # A job that succeeds may have left its group in an `except` block, as for early stopping.
        is_fatal_cleanup = event.handling is Handling.CLEANUP and not job.record.has_succeeded
        # The job may catch the SystemExit too, and go on.
        is_fatal_exit = event.handling is Handling.EXIT and event is find_exit_exception(job, process)
        if not (event.handling is Handling.UNCAUGHT or is_fatal_cleanup or (is_fatal_exit and process.status != 0)):
            continue
        if event.exception.type != "KeyboardInterrupt":
            yield build_exception_failure(process, event)
        elif not job.find_sender(process, signal.SIGINT, event.at_s):
            predicate = f"received SIGINT, and raised {quote_exception(event.exception)}"
            yield Failure(
                process, event.at_s, CauseKind.SIGNAL, predicate, signal=signal.SIGINT, exception=event.exception
            )
    for report in job.timeout_reports:
        if report.rank is not None and job.ranks.get(report.rank) is process:
            yield Failure(process, report.at_s, CauseKind.UNKNOWN, "timed out in a collective", Origin.PEER_TIMEOUT)


def _find_exit_failure(job: JobIndex, process: Process) -> Failure | None:
    if not process.status or process.ended_s is None:
        return None
    predicate = describe_exit(process.status)
    if process.status < 0:
        if job.find_sender(process, -process.status, process.ended_s):
            return None
        if process.status == -signal.SIGKILL and job.record.oom_kills:
            predicate += " (an OOM kill)"
        failure = Failure(process, process.ended_s, CauseKind.SIGNAL, predicate, signal=-process.status, is_exit=True)
        message = _find_abort_message(job, process) if process.status == -signal.SIGABRT else None
        return _add_abort_message(failure, message) if message else failure
    if job.get_signals(process):  # it has obeyed a signal from its launcher
        return None
    if event := find_exit_exception(job, process):
        return build_exception_failure(process, event, f"{predicate} after it caught")
    # Status 1 is that of any exception, also of one that a peer has caused.
    is_unseen = process.lacks_probe and process.status == 1 and process.rank is not None
    origin = Origin.UNSEEN if is_unseen else Origin.OWN
    return Failure(process, process.finished_s or process.ended_s, CauseKind.EXIT, predicate, origin, is_exit=True)


def _add_abort_message(failure: Failure, message: str) -> Failure:
    exception = ExceptionInfo("C++ exception", message)
    predicate = f'{failure.predicate} on "{format_exception(exception)}"'
    kind = CauseKind.COLLECTIVE_MISMATCH if peer_errors.is_size_mismatch(exception) else failure.kind
    return replace(failure, kind=kind, predicate=predicate, origin=_classify_message(exception))


def _classify_exception(event: ExceptionRaised) -> Origin:
    """The oldest exception of a chain decides, unless a library has raised and caught it, as queue.Empty."""
    if event.origin:
        origin = _classify_message(event.origin)
        if origin is not Origin.OWN or find_user_frame(event.origin.stack[:1]):
            return origin
    return _classify_message(event.exception)


def _classify_message(exception: ExceptionInfo) -> Origin:
    if peer_errors.is_collective_timeout(exception):
        return Origin.PEER_TIMEOUT
    if peer_errors.is_lost_peer(exception):
        return Origin.PEER_LOST
    if peer_errors.is_lost_connection(exception):
        return Origin.CONNECTION
    return Origin.CHILD if peer_errors.mentions_child_failure(exception) else Origin.OWN


def _is_own_exception(exception: ExceptionInfo) -> bool:
    return bool(find_user_frame(exception.stack)) and _classify_message(exception) in (Origin.OWN, Origin.CHILD)


def _find_abort_message(job: JobIndex, process: Process) -> str | None:
    """Return the message of the C++ exception that has aborted `process`, unless it could be another's."""
    reports = [report for report in job.abort_reports if report.rank in (None, job.get_owning_rank(process))]
    is_unambiguous = len({re.sub(r"\d+", "", report.message) for report in reports}) == 1
    return reports[0].message if is_unambiguous else None


def _is_informative(origin: ExceptionInfo, exception: ExceptionInfo) -> bool:
    is_repeated = format_exception(origin) == format_exception(exception)
    return bool(origin.message or find_user_frame(origin.stack)) and not is_repeated
