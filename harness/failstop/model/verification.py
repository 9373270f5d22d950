"""What `verify` and `bisect` store beside their runs."""

from enum import StrEnum

from msgspec import Struct

from failstop.model.errors import ExitStatus


class VerificationOutcome(StrEnum):
    FIXED = "fixed"
    NOT_FIXED = "not fixed"
    INCONCLUSIVE = "inconclusive"

    @property
    def status(self) -> ExitStatus:
        return {VerificationOutcome.FIXED: ExitStatus.GOOD, VerificationOutcome.NOT_FIXED: ExitStatus.BAD}.get(
            self, ExitStatus.NOT_JUDGED
        )


class Side(StrEnum):
    """The track of a run in a verification."""

    BASELINE = "baseline"
    CANDIDATE = "candidate"
    CONTROL = "control"


class Build(Struct, frozen=True):
    """One side of a verification."""

    label: str
    packages: dict[str, str] = {}  # every one, with its version
    digests: dict[str, str] = {}  # SHA-256 of the installed files of the packages in question
    sources: dict[str, str] = {}  # SHA-256 of each wheel or directory that it was made from


class VerificationInputs(Struct, frozen=True, kw_only=True):
    """Everything that a decision needs besides the runs."""

    packages: list[str]  # those under test
    baseline: Build
    candidate: Build
    obstacle: str | None = None  # why nothing was run
    same_job: bool = True  # False if the baseline's job injects the bug
    declared_rate: float | None = None
    findings: list[str] = []  # those that identify the bug; an empty list accepts any
    shows: list[str] = []  # findings that the user requires of the baseline; it may have others too


class Rate(Struct, frozen=True):
    """How often the bug showed, with the bounds of a 95% Clopper-Pearson interval."""

    shown: int
    runs: int
    low: float
    high: float


class Decision(Struct, frozen=True):
    answer: VerificationOutcome
    reason: str
    baseline: Rate
    candidate: Rate
    scope: str
    differences: dict[str, tuple[str | None, str | None]]  # by package: the baseline's and the candidate's
    shown: dict[Side, dict[str, int]] = {}  # how many runs of each side had each set of findings, or each outcome


class Verification(Struct, frozen=True):
    terms: VerificationInputs
    decision: Decision


class Bisection(Struct, frozen=True):
    package: str
    before: str | None  # the last release with one outcome
    after: str | None  # the first with the other
    holds_after: bool | None
    stepped_over: list[str]  # the releases between them, which could not be judged
    summary: str
