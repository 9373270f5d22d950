"""Turns the restarts of a resume check into windows and a report."""

from collections.abc import Callable, Sequence

from failstop.analysis.resume.operations import describe_state
from failstop.model.contracts import Finding
from failstop.model.errors import RunCancelled
from failstop.model.resume import Confirmation, ResumeReport, Window
from failstop.runner.resume.coverage import Coverage
from failstop.runner.resume.evidence import Reference
from failstop.runner.resume.launches import ResumeLauncher
from failstop.runner.resume.restarts import RestartResults
from failstop.runner.resume.timeline import StateRange, Timeline
from failstop.runner.resume.windows import WindowConfirmer, build_window

MAX_WINDOW_COUNT = 12  # that are described and confirmed
_NEVER_RESUMED_MESSAGE = (
    "no restart did less work than one from the empty directory; if the job needs an option to load its checkpoint,"
    " give --resume-command"
)
_REFUTED_MESSAGE = (
    "a real SIGKILL left the same files, and the restart after it had no such finding; the job may keep state"
    " outside its output directory, or fail only now and then"
)


def conclude_check(
    launcher: ResumeLauncher,
    reference: Reference,
    coverage: Coverage,
    restarts: RestartResults,
    report_progress: Callable[[str], None],
) -> ResumeReport:
    """Give `restarts` their final verdicts."""
    if Timeline(reference, coverage, restarts.by_state).is_never_resumed():
        restarts.report_unchecked(Finding.CHECKPOINT_LOST, _NEVER_RESUMED_MESSAGE)
    for index in restarts.by_state:  # this also applies all that has turned out to be unchecked
        restarts.amend_restart(index, covered_count=coverage.count_covered(index))
    timeline = Timeline(reference, coverage, dict(restarts.by_state))
    _add_regressions(reference, coverage, timeline, restarts)
    all_ranges = timeline.list_failing_ranges()
    ranges = _select_ranges(all_ranges)
    windows = [build_window(reference.store, failing, restarts) for failing in ranges]
    confirmer = WindowConfirmer(launcher, reference, timeline, restarts)
    for number, failing in enumerate(ranges):
        report_progress(f"confirming window {number + 1} of {len(ranges)} with a real SIGKILL")
        try:
            windows[number] = confirmer.confirm_window(windows[number], failing)
        except RunCancelled:
            break
    _withdraw_refuted_findings(ranges, windows, restarts)
    return ResumeReport(
        state_count=coverage.count_distinct(),
        tested_count=len(restarts.by_state),
        covered_count=coverage.count_covered(),
        inferred_count=coverage.count_inferred(),
        window_count=len(all_ranges),
        windows=tuple(windows),
        notes=tuple(f"{unchecked.check}: {unchecked.why}" for unchecked in restarts.unchecked),
    )


def _add_regressions(reference: Reference, coverage: Coverage, timeline: Timeline, restarts: RestartResults) -> None:
    """A restart stands for the first of its equivalent states that has lost a checkpoint."""
    first_lost: dict[int, int] = {}
    for index in sorted(timeline.regressions):
        first_lost.setdefault(coverage.representatives[index], index)
    for tested_index, index in first_lost.items():
        state = reference.store.states[index]
        restarts.amend_restart(
            tested_index,
            state_index=index,
            description=describe_state(state.operation, state.next_operation),
            files=reference.list_files(index),
            regression=timeline.regressions[index],
        )


def _select_ranges(ranges: Sequence[StateRange]) -> list[StateRange]:
    """Of too many, keep the first ones, but at least one with each combination of findings."""
    first_by_findings = {failing.findings: number for number, failing in reversed(list(enumerate(ranges)))}
    numbers = list(dict.fromkeys([*first_by_findings.values(), *range(len(ranges))]))[:MAX_WINDOW_COUNT]
    return [ranges[number] for number in sorted(numbers)]


def _withdraw_refuted_findings(
    ranges: Sequence[StateRange], windows: Sequence[Window], restarts: RestartResults
) -> None:
    tested_indexes: dict[Confirmation, set[int]] = {confirmation: set() for confirmation in Confirmation}
    for failing, window in zip(ranges, windows, strict=True):
        tested_indexes[window.confirmation].update(failing.tested_indexes)
    for index in tested_indexes[Confirmation.REFUTED] - tested_indexes[Confirmation.CONFIRMED]:
        restarts.amend_restart(index, problem=_REFUTED_MESSAGE)
