"""The typed events of a record."""

from enum import StrEnum

from msgspec import Struct

from failstop.model.frames import Stack


class _Event(Struct, frozen=True, kw_only=True, omit_defaults=True):
    at_s: float
    pid: int | None = None
    rank: int | None = None


class ProbeLoaded(_Event, frozen=True, kw_only=True, tag="probe-loaded"):
    """The first process of the job has loaded the probe's injection module."""


class PointCounted(_Event, frozen=True, kw_only=True, tag="point-counted"):
    """The last count that a process reported for an injection that was never delivered."""

    injection: int  # an index in Record.injections, here and in the other events
    count: int


class PointReached(_Event, frozen=True, kw_only=True, tag="point-reached"):
    injection: int


class FaultRequested(_Event, frozen=True, kw_only=True, tag="fault-requested"):
    """The supervisor has asked the probe to inject a fault in its own process."""

    injection: int


class FaultInjected(_Event, frozen=True, kw_only=True, tag="fault-injected"):
    injection: int


class SignalSent(_Event, frozen=True, kw_only=True, tag="signal-sent"):
    """The supervisor has signalled a process of the job before the verdict."""

    signal: int


class LineMatched(_Event, frozen=True, kw_only=True, tag="line-matched"):
    """The first line of `source` after the fault that matched a pattern. `at_s` is when the supervisor read it."""

    source: str  # the name of a stream, or the path of a log file
    line: str


class ProcessExited(_Event, frozen=True, kw_only=True, tag="process-exited"):
    """A launched process, a rank or a DataLoader worker has exited."""

    status: int | None


class Handling(StrEnum):
    """What a process did with an exception."""

    UNCAUGHT = "uncaught"  # it ended the program of the process
    LOST = "lost"  # it ended a thread, or made a multiprocessing queue drop an item
    CLEANUP = "cleanup"  # the process was handling it when it left its process group
    EXIT = "exit"  # the process was handling it when it called sys.exit with a failing status
    LOGGED = "logged"  # the process caught it, and formatted its traceback or exited with status 0


class ExceptionInfo(Struct, frozen=True, omit_defaults=True):
    type: str
    message: str
    stack: Stack = ()


class ExceptionRaised(_Event, frozen=True, kw_only=True, tag="exception-raised"):
    """`at_s` is when the probe saw the exception, which is after any `finally` block that it passed."""

    handling: Handling
    exception: ExceptionInfo
    origin: ExceptionInfo | None = None  # the oldest exception in its chain of causes and contexts
    thread: str = ""  # empty for the main thread


class SignalReceived(_Event, frozen=True, kw_only=True, tag="signal-received"):
    """A Python handler of SIGTERM or SIGINT is about to run."""

    signal: int


class KillCalled(_Event, frozen=True, kw_only=True, tag="kill-called"):
    """A process of the job is about to signal another one."""

    target: int  # a pid, or the negated id of a process group
    signal: int


class BlameReported(_Event, frozen=True, kw_only=True, tag="blame-reported"):
    """A launcher has named a process as the cause. `pid` and `rank` are that process's, as far as it gave them."""

    launcher: str  # its name in the table of model/launcher_output.py
    source: str  # the name of a stream, or the path of a log file
    line: str


class TimeoutReported(_Event, frozen=True, kw_only=True, tag="timeout-reported"):
    """The output says that a collective of `rank` has timed out. NCCL then aborts the rank with no exception."""

    line: str


class AbortReported(_Event, frozen=True, kw_only=True, tag="abort-reported"):
    """The output has the message of an uncaught C++ exception. `rank` is None if several ranks share the stream."""

    message: str


type Event = (
    ProbeLoaded
    | PointCounted
    | PointReached
    | FaultRequested
    | FaultInjected
    | SignalSent
    | LineMatched
    | ProcessExited
    | ExceptionRaised
    | SignalReceived
    | KillCalled
    | BlameReported
    | TimeoutReported
    | AbortReported
)
