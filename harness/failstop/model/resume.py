"""The stored evidence and the answer of a resume check."""

from enum import StrEnum

from msgspec import Struct

from failstop.model.contracts import Finding
from failstop.model.frames import Stack


class Work(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How much of the job a restart had to do. More work means an earlier checkpoint."""

    step_count: int | None = None  # of the optimizer; None if the uninterrupted run took no step that the probe counts
    line_count: int = 0  # the distinct lines of the uninterrupted run's output that it printed too
    written_bytes: int = 0  # to the output directory


class Comparison(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The lines that match `Resumes.compare`, where a restart differs from the uninterrupted run."""

    unexpected_lines: tuple[str, ...] = ()
    missing_lines: tuple[str, ...] = ()  # a restart may omit early lines, but not the last one of a stream


class Regression(Struct, frozen=True, kw_only=True):
    """An earlier crash state from which the job completed with less work."""

    state_index: int
    work: Work


class Confirmation(StrEnum):
    """What a real SIGKILL in a window, and a restart after it, showed."""

    CONFIRMED = "confirmed"
    REFUTED = "refuted"  # it left the same files, and the restart had no such finding
    MISSED = "missed"  # the job did not make the same system call again, or it left other files
    NOT_TRIED = "not-tried"


class Restart(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The crash state that a run started from, and how the run compares with the other runs of its resume check."""

    state_index: int = 0  # in the order in which the job went through the states
    description: str = ""  # such as "after the mkdir of checkpoint-4"
    files: tuple[str, ...] = ()  # the first entries of the state, with their sizes
    covered_count: int = 1  # the distinct states that this restart cannot tell from its own, that one included
    work: Work = Work()
    comparison: Comparison | None = None  # None if divergence is unchecked
    regression: Regression | None = None
    problem: str | None = None  # why the run supports no verdict


class Window(Struct, frozen=True, kw_only=True):
    """Consecutive crash states that have the same findings."""

    findings: tuple[Finding, ...]
    first_index: int
    last_index: int
    description: str  # such as "from the mkdir of checkpoint-4 until checkpoint-4/trainer_state.json is complete"
    stack: Stack  # of the writer whose system call opens the window
    errors: tuple[str, ...]  # the distinct ways in which the restarts failed
    run_id: str  # of one restart that shows it
    confirmation: Confirmation = Confirmation.NOT_TRIED


class ResumeReport(Struct, frozen=True, kw_only=True):
    state_count: int  # the distinct crash states that were recorded
    tested_count: int = 0  # the restarts
    covered_count: int = 0  # the states that were tested, or that are equivalent to one that was
    inferred_count: int = 0  # the states of one save between two that both failed
    window_count: int = 0
    windows: tuple[Window, ...] = ()  # the first ones
    notes: tuple[str, ...] = ()  # what was not checked
