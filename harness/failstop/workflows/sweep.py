"""A sweep: one fault-free run of a user's job, and then one run for each cell that applies to it."""

import contextlib
import os
import shutil
import time
from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import dataclass
from pathlib import Path

from failstop.analysis.inconclusive_cells import find_inconclusive_reason
from failstop.model.errors import RunCancelled, UsageError
from failstop.model.job_profile import JobProfile, build_job_profile
from failstop.model.job_spec import JOB_DIRECTORY_NAME, PortIsolation
from failstop.model.results import Outcome, Result
from failstop.model.spec import RunSpec, VerdictPolicy
from failstop.model.sweep import Sweep
from failstop.model.text import format_count, format_duration
from failstop.runner.session import Session
from failstop.workflows.sweep_cells import Cell, CellSelector
from failstop.workflows.sweep_overlap import CannotOverlap, choose_port_isolation, find_shared_file
from failstop.workflows.user_job import build_repeated_specs, build_user_spec, derive_job_id

_FAULT_FREE_DIRECTORY = "fault-free"


@dataclass(frozen=True)
class Progress:
    finished_count: int
    total_count: int
    remaining_s: float  # an estimate


class SweepRunner:
    """Runs one sweep. `results` has the finished cells at any time, and so after an interruption too."""

    def __init__(
        self,
        session: Session,
        sweep: Sweep,
        policy: VerdictPolicy,
        report_note: Callable[[str], None],
        report_result: Callable[[Result, Progress], None] = lambda *_: None,
    ) -> None:
        self._session, self._sweep, self._policy = session, sweep, policy
        self._report_note, self._report_result = report_note, report_result
        job = replace(sweep.build_observed_job(), name=derive_job_id(sweep.fault_free_job))
        spec = build_user_spec(job, session.redactor)
        self._fault_free_spec = replace(
            spec,
            job=replace(spec.job, counts_events=True, samples_ports=True),
            labels=replace(spec.labels, directory_name=_FAULT_FREE_DIRECTORY),
        )
        self._specs: list[RunSpec] = []
        self._results: dict[str, Result] = {}  # by id
        self._failed_fault_free_run: Result | None = None

    @property
    def results(self) -> list[Result]:
        """In the order of the grid. If the fault-free run did not hold, it is the only result."""
        if self._failed_fault_free_run:
            return [self._failed_fault_free_run]
        return [self._results[spec.id] for spec in self._specs if spec.id in self._results]

    def run_sweep(self, max_concurrency: int | None) -> None:
        """With `max_concurrency` None, the machine's capacity sets the limit."""
        self._report_note("Running the job once with no fault.")
        started_ns = time.time_ns()
        # A known failure cannot excuse this run: every cell would show it too.
        first_run = self._session.run_spec(self._fault_free_spec, replace(self._policy, known_failures=()))
        if first_run.outcome is not Outcome.HELD or not first_run.record:
            self._failed_fault_free_run = first_run
            return
        profile = build_job_profile(first_run.record, _has_output_files(first_run))
        self._discard_run(first_run)
        self._report_note(_describe_profile(profile))
        cells = self._select_cells(profile)
        shared_file = find_shared_file(self._fault_free_spec, started_ns, self._session.config.directory)
        if shared_file:
            self._report_note(
                f"{shared_file} changed during that run. If the job writes there, a cell can see the files of another;"
                " give it {output_directory} instead."
            )
        isolation = None
        if max_concurrency != 1:
            try:
                isolation = choose_port_isolation(self._fault_free_spec, first_run.record, self._run_trial)
            except CannotOverlap as reason:
                self._report_note(f"The cells run one at a time, because {reason}.")
                max_concurrency = 1
        self._specs = [spec for cell in cells for spec in self._build_specs(cell, isolation)]
        self._report_note(_describe_schedule(self._specs, profile, max_concurrency, isolation))
        self._run_cells(self._specs, max_concurrency, profile)
        if max_concurrency != 1:
            self._confirm_alone(profile, shares_files=bool(shared_file))

    def _select_cells(self, profile: JobProfile) -> list[Cell]:
        selector = CellSelector(self._sweep, self._fault_free_spec.id, profile, self._policy.required_needs)
        cells, reasons = selector.select_cells()
        faults_by_reason: dict[str, list[str]] = {}
        for fault, reason in reasons.items():
            faults_by_reason.setdefault(reason, []).append(fault)
        notes = [f"{', '.join(faults)}: {reason}" for reason, faults in faults_by_reason.items()]
        if not cells:
            raise UsageError(f"no fault of --fault applies to this job; {'; '.join(notes)}")
        for note in notes:
            self._report_note(f"Does not apply: {note}.")
        return cells

    def _build_specs(self, cell: Cell, isolation: PortIsolation | None) -> list[RunSpec]:
        preload_group = self._fault_free_spec.job.preload_group
        directory_name = f"{cell.id.fault}.{cell.id.target}.{cell.id.phase}"
        return [
            replace(
                spec,
                job=replace(spec.job, counts_events=True, port_isolation=isolation, preload_group=preload_group),
                estimated_wait_s=cell.estimated_wait_s,
                labels=replace(spec.labels, directory_name=directory_name),
            )
            for spec in build_repeated_specs(cell.job, self._session.redactor, self._sweep.repeat)
        ]

    def _run_trial(self, spec: RunSpec) -> Result:
        result = self._session.run_spec(spec, VerdictPolicy())
        self._discard_run(result)
        if self._session.is_interrupted:
            raise RunCancelled
        return result

    def _discard_run(self, result: Result) -> None:
        self._session.discard_result(result)
        if result.outcome is Outcome.HELD:
            _remove_job_directory(result)

    def _run_cells(self, specs: Sequence[RunSpec], max_concurrency: int | None, profile: JobProfile) -> None:
        # The cells with long waits start first, so a count of cells would overestimate the remaining time.
        costs_s = {spec.id: profile.duration_s + (spec.estimated_wait_s or 0.0) for spec in specs}
        start_time, total_cost_s = time.monotonic(), sum(costs_s.values())
        with contextlib.closing(self._session.run_specs(specs, max_concurrency, self._policy)) as results:
            for count, result in enumerate(results, 1):
                earlier_result = self._results.get(result.id)
                if earlier_result and self._session.is_interrupted and not result.judged:
                    self._session.discard_result(result)
                    continue
                if earlier_result:
                    self._session.discard_result(earlier_result)
                self._results[result.id] = self._finish_cell(result, profile)
                del costs_s[result.id]
                remaining_ratio = sum(costs_s.values()) / (total_cost_s - sum(costs_s.values()))
                progress = Progress(count, len(specs), (time.monotonic() - start_time) * remaining_ratio)
                self._report_result(self._results[result.id], progress)

    def _finish_cell(self, result: Result, profile: JobProfile) -> Result:
        if reason := find_inconclusive_reason(result, profile):
            skipped = replace(result, outcome=Outcome.SKIPPED, findings=[], expected=False, summary=reason)
            result = self._session.replace_result(result, replace(skipped, details=[], known=None, root_cause=None))
        if result.outcome in (Outcome.HELD, Outcome.SKIPPED):
            _remove_job_directory(result)
        return result

    def _confirm_alone(self, profile: JobProfile, shares_files: bool) -> None:
        """Repeat the cells whose outcome may be due to an overlapping run: its load, its memory or its files."""
        doubtful_ids = {
            result.id for result in self.results if not result.expected and (shares_files or not result.judged)
        }
        if doubtful_ids and not self._session.is_interrupted:
            self._report_note(f"Repeating {len(doubtful_ids)} of the cells one at a time, to rule out the overlap.")
            self._run_cells([spec for spec in self._specs if spec.id in doubtful_ids], 1, profile)


def _has_output_files(result: Result) -> bool:
    return any(files for _, _, files in os.walk(Path(result.folder, JOB_DIRECTORY_NAME)))


def _remove_job_directory(result: Result) -> None:
    shutil.rmtree(Path(result.folder, JOB_DIRECTORY_NAME), ignore_errors=True)


def _describe_profile(profile: JobProfile) -> str:
    rank_count = sum(rank.rank is not None for rank in profile.ranks)
    counts = {
        "rank": rank_count,
        "launcher": int(profile.has_launcher),
        "optimizer step": profile.step_count,
        "save": profile.save_count,
    }
    facts = [format_count(count, noun) for noun, count in counts.items() if count]
    if any(rank.has_loader_workers for rank in profile.ranks):
        facts.append("DataLoader workers")
    elif any(rank.worker for rank in profile.ranks):
        facts.append("worker processes")
    elif profile.child:
        facts.append("a child process")
    return f"It held in {profile.duration_s:.1f} s, with {', '.join(facts) or 'no ranks and no optimizer'}."


def _describe_schedule(
    specs: Sequence[RunSpec], profile: JobProfile, max_concurrency: int | None, isolation: PortIsolation | None
) -> str:
    waits_s = [spec.estimated_wait_s or 0.0 for spec in specs]
    work_s = len(specs) * profile.duration_s
    if max_concurrency == 1:
        mode, estimate_s = "one at a time", work_s + sum(waits_s)
    else:
        ports = "a private network" if isolation is PortIsolation.NETWORK else "its own MASTER_PORT"
        mode = f"overlapping, each with {ports}"
        estimate_s = max(work_s / min(max_concurrency or len(specs), os.process_cpu_count() or 1), *waits_s)
    return f"{format_count(len(specs), 'cell')}, {mode}. Estimate: {format_duration(estimate_s)}."
