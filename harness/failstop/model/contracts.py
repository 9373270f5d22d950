"""The contracts that a job is judged against, and the symptoms of known bugs."""

import math
from enum import StrEnum
from functools import partial
from signal import SIGKILL, SIGSTOP, SIGTERM

from msgspec import Struct

from failstop.model.errors import UsageError
from failstop.model.patterns import check_patterns, list_patterns
from failstop.model.text import get_signal_name

DEFAULT_MAX_STATES = 200


class Finding(StrEnum):
    HANG = "hang"
    FALSE_SUCCESS = "false-success"
    WRONG_STATUS = "wrong-status"
    WRONG_ERROR = "wrong-error"
    ORPHANS = "orphans"
    SHM_LEAK = "shm-leak"
    MEMORY_GROWTH = "memory-growth"
    RESUME_FAILED = "resume-failed"
    RESUME_DIVERGED = "resume-diverged"
    CHECKPOINT_LOST = "checkpoint-lost"


def check_seconds(name: str, seconds: float | None) -> None:
    if seconds is not None and not 0 < seconds < math.inf:
        raise UsageError(f"{name} must be a positive number of seconds, not {seconds:g}")


class Fails(Struct, frozen=True, kw_only=True, tag="fails"):
    """After the fault the job exits in time, with a failing status and the cause in its output."""

    within: float
    status: int | None = None  # None accepts any but 0; -N is death by signal N
    error: str | tuple[str, ...] | None = None  # each must match a line
    wrong_error: str | tuple[str, ...] | None = (
        None  # each blames the wrong process or masks the cause, so none may match
    )
    cause_signal: int | None = None  # a status of death by this signal names the cause, as `error` would
    rank: int | None = None  # only this rank has to exit
    blame: bool = True  # a launcher must not name a rank that only failed because another one had

    def __post_init__(self) -> None:
        check_seconds("within", self.within)
        if self.status is not None and not (self.status and -64 <= self.status <= 255):
            raise UsageError(f"status {self.status} is no failure; use 1 to 255, or -N for death by signal N")

    @property
    def patterns(self) -> tuple[str, ...]:
        return list_patterns(self.error) + list_patterns(self.wrong_error)


class Completes(Struct, frozen=True, kw_only=True, tag="completes"):
    """The job exits in time with status 0, and its output proves that it did its work."""

    within: float
    proof: str | tuple[str, ...] | None = None  # each must match a line
    memory_growth_mib: int | None = None
    blame: bool = True  # as for Fails, if the job fails

    def __post_init__(self) -> None:
        check_seconds("within", self.within)

    @property
    def patterns(self) -> tuple[str, ...]:
        return list_patterns(self.proof)


class Recovers(Completes, frozen=True, kw_only=True, tag="recovers"):
    """A process fails at the fault, and the job still completes, as after an elastic restart."""


class Survives(Completes, frozen=True, kw_only=True, tag="survives"):
    """After the fault the job prints its progress lines for `within` seconds, or completes before that."""


class Graceful(Struct, frozen=True, kw_only=True, tag="graceful"):
    """After a signal the job exits in time, with status 0 or that signal's own, and with its proof."""

    within: float
    proof: str | tuple[str, ...] | None = None  # each must match a line after the signal
    signal: int = int(SIGTERM)
    status: int | None = None  # replaces the default statuses, as for a launcher that exits with 1 after any signal

    def __post_init__(self) -> None:
        check_seconds("within", self.within)
        if self.signal in (SIGKILL, SIGSTOP):
            raise UsageError(f"no job can handle {get_signal_name(self.signal)} gracefully; use SIGTERM or the like")
        if self.status is not None and not -64 <= self.status <= 255:
            raise UsageError(f"status {self.status} is out of range; use 0 to 255, or -N for death by signal N")

    @property
    def patterns(self) -> tuple[str, ...]:
        return list_patterns(self.proof)


class Resumes(Completes, frozen=True, kw_only=True, tag="resumes"):
    """The job completes from every state that a crash can leave in its {output_directory}, with the same result."""

    compare: str | None = None  # the lines that must equal those of an uninterrupted run
    command: str | None = None  # restarts the job, if its own command does not
    max_states: int = DEFAULT_MAX_STATES  # the most restarts

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_states < 1:
            raise UsageError(f"max_states must be at least 1, not {self.max_states}")


Contract = Fails | Completes | Recovers | Survives | Graceful | Resumes


class Symptom(Struct, frozen=True):
    """The exact findings of a known bug, and a signature that tells it from others with those findings."""

    findings: tuple[Finding, ...]
    output: str | tuple[str, ...] = ()
    status: int | None = None
    stack: str | None = None  # matches a frame, as "function (file:line)", of a process left alive
    leftover: str | None = None  # matches the command of a process left alive, or a name left in /dev/shm

    @property
    def patterns(self) -> tuple[str, ...]:
        return list_patterns(self.output)


def check_declared_patterns(declaration: Contract | Symptom) -> None:
    """The constructors do not do this, since a stored result must open even if redaction has broken a pattern."""
    for name in ("error", "wrong_error", "proof", "compare", "output", "stack", "leftover"):
        check_patterns(name, getattr(declaration, name, None))


Hang = partial(Symptom, (Finding.HANG,))
WrongStatus = partial(Symptom, (Finding.WRONG_STATUS,))
WrongError = partial(Symptom, (Finding.WRONG_ERROR,))
FalseSuccess = partial(Symptom, (Finding.FALSE_SUCCESS,))
Orphans = partial(Symptom, (Finding.ORPHANS,))
ShmLeak = partial(Symptom, (Finding.SHM_LEAK,))
MemoryGrowth = partial(Symptom, (Finding.MEMORY_GROWTH,))
ResumeFailed = partial(Symptom, (Finding.RESUME_FAILED,))
ResumeDiverged = partial(Symptom, (Finding.RESUME_DIVERGED,))
CheckpointLost = partial(Symptom, (Finding.CHECKPOINT_LOST,))
