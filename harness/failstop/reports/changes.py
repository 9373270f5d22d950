"""Classifies a set of runs for a report: what changed, what failed, what was superseded, and what is missing."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from failstop.model.candidates import ReleaseChannel
from failstop.model.cells import parse_cell_id
from failstop.model.errors import ExitStatus
from failstop.model.results import Outcome, Result, Results, get_exit_status, group_by_sweep
from failstop.model.resume import ResumeReport
from failstop.model.verification import Bisection, Side, Verification

_SIDES = frozenset(Side)
_RELEASE_CHANNELS = frozenset(ReleaseChannel)

# The run that supersedes an attempt, by the `id()` of the attempt. Results are not hashable, and may share `Result.id`.
type Reruns = Mapping[int, Result]


class ChangeCategory(StrEnum):
    """The sections of a report, in display order."""

    NEW_REGRESSION = "New regressions"
    NEW_FIX = "New fixes"
    REGRESSED = "Upstream regressed"
    FIXED = "Upstream fixed it"
    DID_NOT_INSTALL = "Did not install"
    CHANGED = "Other changes"
    FAILING = "Failing"
    NOT_JUDGED = "Could not be judged"


@dataclass(frozen=True)
class Change:
    heading: ChangeCategory
    run: Result
    note: str


@dataclass(frozen=True)
class Report:
    runs: Sequence[Result]
    earlier: Sequence[Result] | None = None
    plan: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the ids of the runs assigned to each shard
    damaged: Sequence[str] = ()
    interruptions: Sequence[str] = ()  # the timestamps of the interrupted sessions
    verifications: Sequence[Verification] = ()
    bisections: Sequence[Bisection] = ()
    resumes: Sequence[ResumeReport] = ()
    origins: Sequence[str] = ()  # when and where the runs were made
    reruns: Reruns = field(default_factory=dict)

    def get_rerun(self, run: Result) -> Result | None:
        """Return the run that supersedes `run`, if there is one."""
        return self.reruns.get(id(run))

    def is_failing(self, run: Result) -> bool:
        return run.is_unexpected and self._affects_status(run)

    @cached_property
    def superseded_runs(self) -> list[Result]:
        return [run for run in self.runs if id(run) in self.reruns]

    @cached_property
    def sweeps(self) -> dict[str, list[Result]]:
        """The current runs of each swept job. A rerun has the index of the run that it supersedes."""
        current_runs = {id(current): current for run in self.runs for current in [self.get_rerun(run) or run]}
        return group_by_sweep(list(current_runs.values()))

    @cached_property
    def missing(self) -> list[str]:
        present_ids = {run.id for run in self.runs}
        missing_ids = {shard: [run for run in ids if run not in present_ids] for shard, ids in self.plan.items()}
        return [
            f"shard {shard} lacks {len(ids)} of its {len(self.plan[shard])} runs"
            for shard, ids in missing_ids.items()
            if ids
        ]

    @property
    def problems(self) -> list[str]:
        interrupted = (f"the session of {time or 'these results'} was interrupted" for time in self.interruptions)
        return [*self.missing, *self.damaged, *interrupted]

    @cached_property
    def status(self) -> ExitStatus:
        """Return the exit status. A verification counts by its outcome, because its runs are expected to differ."""
        statuses = {ExitStatus.BAD} if self.missing else set()
        statuses |= {verification.decision.answer.status for verification in self.verifications}
        if self._effective_runs or not (self.verifications or self.bisections):
            statuses.add(get_exit_status(self._effective_runs))
        if ExitStatus.BAD in statuses:
            return ExitStatus.BAD
        return ExitStatus.NOT_JUDGED if self.problems or ExitStatus.NOT_JUDGED in statuses else ExitStatus.GOOD

    @cached_property
    def changes(self) -> dict[ChangeCategory, list[Change]]:
        earlier_runs = {_get_comparison_key(run): run for run in self.earlier or ()}
        grouped: dict[ChangeCategory, list[Change]] = {category: [] for category in ChangeCategory}
        for run in self._effective_runs:
            if change := next(_classify_run(run, earlier_runs.get(_get_comparison_key(run))), None):
                grouped[change.heading].append(change)
        return {category: changes for category, changes in grouped.items() if changes}

    @cached_property
    def _effective_runs(self) -> list[Result]:
        return [run for run in self.runs if self._affects_status(run)]

    def _affects_status(self, run: Result) -> bool:
        return id(run) not in self.reruns and not is_comparison_run(run)


def is_comparison_run(run: Result) -> bool:
    return run.track in _SIDES or run.track[:1].isdigit()


def find_reruns(runs: Sequence[Result], sessions: Sequence[Results]) -> Reruns:
    """Find the `runs` that a later one of `sessions` supersedes. A run with no session time is never compared."""
    if len({session.written for session in sessions if session.written}) < 2:
        return {}
    # Several files may have one run. `runs` has the copy from the first of them, so that file's time has priority.
    session_times = {
        (run.id, run.folder): session.written
        for session in reversed(sessions)
        if session.written
        for run in session.runs
        if run.subject or not _is_pytest_session(session)
    }
    attempts: dict[object, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        if (written := session_times.get((run.id, run.folder))) and not is_comparison_run(run):
            variant = run.subject.candidate if run.subject else _get_job_options(run)
            attempts[_get_comparison_key(run), variant][written].append(run)
    return {
        id(run): rerun
        for runs_by_time in attempts.values()
        for run, rerun in _match_reruns([runs_by_time[written] for written in sorted(runs_by_time)])
    }


def _get_job_options(run: Result) -> str:
    """A sweep derives the time of an injection from the job's duration, so that time does not identify a cell."""
    options = run.repeat.partition(" -- ")[0]
    return re.sub(r"\bafter=[\d.]+", "after", options) if parse_cell_id(run.id) else options


def _is_pytest_session(session: Results) -> bool:
    """Tests that differ only in `env` have one id, and each xdist worker writes a session of its own."""
    return (session.command or "").startswith("pytest")


def _match_reruns(runs_by_session: Sequence[Sequence[Result]]) -> Iterator[tuple[Result, Result]]:
    """Yield each superseded run with its newest rerun. `runs_by_session` has one comparison key, oldest first."""
    for index, earlier_runs in enumerate(runs_by_session):
        for run in earlier_runs:
            for later_runs in reversed(runs_by_session[index + 1 :]):
                reruns = [later_run for later_run in later_runs if _can_supersede(later_run, run)]
                # Runs with one key are indistinguishable, so a session with fewer of them may have omitted `run`.
                if len(reruns) >= len(earlier_runs):
                    yield run, min(reruns, key=lambda rerun: rerun.expected)
                    break


def _can_supersede(later_run: Result, run: Result) -> bool:
    """A verdict is superseded only by one that was reached on the same hardware, with at least the same checks."""
    if not (later_run.judged and run.judged):
        return later_run.judged
    has_same_scope = later_run.scope.startswith(run.scope)  # the scope of a run that fails early has no backend
    return has_same_scope and set(later_run.unchecked) <= set(run.unchecked)


def _get_comparison_key(run: Result) -> object:
    """Return the key that matches `run` with an earlier run. Runs of a user's job must also have equal contracts."""
    if run.subject:
        return run.id
    has_no_identity = run.id.partition("[")[0] == "run"  # results stored before jobs had ids
    return run.id, run.contract, run.repeat if has_no_identity else None


def _classify_run(run: Result, earlier_run: Result | None) -> Iterator[Change]:
    """Yield the changes that apply to `run`, highest priority first. Only the first is reported."""
    if run.outcome is Outcome.SKIPPED:
        return
    is_newest_release = run.track.partition("-")[0] in _RELEASE_CHANNELS
    is_unfixed = bool(run.subject and run.subject.unfixed)
    known_note = f" Known: {run.known}" if run.known else ""
    if not run.installed:
        yield Change(ChangeCategory.DID_NOT_INSTALL, run, run.summary + known_note)
    if earlier_run and earlier_run.judged and run.judged and earlier_run.shown != run.shown:
        transition = f"{_describe_with_version(earlier_run)}, and now {_describe_with_version(run)}"
        if earlier_run.outcome is Outcome.HELD and (run.is_unexpected or run.known):
            prefix = "upstream regressed: " if is_newest_release else ""
            yield Change(ChangeCategory.NEW_REGRESSION, run, f"{prefix}it {transition}.{known_note}")
        if run.outcome is Outcome.HELD:
            prefix = "upstream fixed it: " if is_newest_release else ""
            yield Change(ChangeCategory.NEW_FIX, run, f"{prefix}it showed {transition}.")
        yield Change(ChangeCategory.CHANGED, run, f"it showed {transition}.{known_note}")
    if is_newest_release and run.outcome is Outcome.VIOLATED and not is_unfixed and not run.known:
        yield Change(ChangeCategory.REGRESSED, run, f"{_describe_with_version(run)}: {run.summary}")
    if is_newest_release and run.outcome is Outcome.HELD and is_unfixed:
        yield Change(
            ChangeCategory.FIXED, run, f"the pinned release has the bug, and this {_describe_with_version(run)}."
        )
    if run.is_unexpected:
        reason = "; ".join(run.details) or run.summary
        prefix = "still open upstream: " if is_newest_release and is_unfixed and run.judged else ""
        yield Change(ChangeCategory.FAILING if run.judged else ChangeCategory.NOT_JUDGED, run, prefix + reason)


def _describe_with_version(run: Result) -> str:
    versions = run.subject.versions if run.subject else {}
    package = run.subject.package if run.subject and run.subject.package in versions else next(iter(versions), None)
    return ", ".join(run.shown) + (f" on {package} {versions[package]}" if package else "")
