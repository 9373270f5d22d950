"""The sequence of a resume check."""

import shutil
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from failstop.analysis.results import Attempt, build_result
from failstop.analysis.resume.findings import describe_difference
from failstop.crash_states.store import CrashStateStore
from failstop.model.contracts import Finding, Resumes
from failstop.model.errors import CannotJudge, RunCancelled
from failstop.model.file_watch import FileOperation
from failstop.model.job_spec import JOB_DIRECTORY_NAME
from failstop.model.needs import Need
from failstop.model.results import Outcome, Result, Verdict
from failstop.model.resume import Confirmation, Restart, ResumeReport
from failstop.model.spec import RunSpec
from failstop.runner.executor import UNFINISHED, RunExecutor
from failstop.runner.resume.conclusion import conclude_check
from failstop.runner.resume.coverage import Coverage
from failstop.runner.resume.evidence import Reference
from failstop.runner.resume.launches import ResumeLauncher, remove_tree
from failstop.runner.resume.restarts import CRASH_STATES_CHECK, RestartResults
from failstop.supervisor.capabilities import get_unavailable_reason


@dataclass(frozen=True)
class ResumeOutcome:
    results: list[Result]  # one for each tested state, or a single one that says why none was; they are not yet stored
    report: ResumeReport


class ResumeCheck:
    def __init__(
        self, spec: RunSpec, executor: RunExecutor, concurrency: int, report_progress: Callable[[str], None]
    ) -> None:
        assert isinstance(spec.contract, Resumes)
        self._spec, self._contract, self._executor = spec, spec.contract, executor
        self._concurrency, self._report_progress = concurrency, report_progress
        self._restarts = RestartResults(spec, executor.policy)
        self._has_completed_twice = True  # False once a second uninterrupted run has failed

    def run_check(self) -> ResumeOutcome:
        store, policy = self._executor.store, self._executor.policy
        attempt = Attempt(self._spec, 1, store.create_run_directory(f"{self._spec.labels.directory_name}.crash-states"))
        # If failstop is killed, this result remains, so that a report does not show the session as green.
        store.save_run(build_result(attempt, UNFINISHED, policy))
        scratch_directory = attempt.output_directory / JOB_DIRECTORY_NAME
        try:
            outcome = self._record_and_restart(ResumeLauncher(self._spec, scratch_directory, self._executor))
        except (CannotJudge, OSError) as error:
            result = build_result(attempt, Verdict(Outcome.ERROR, reason=str(error)), policy)
            return ResumeOutcome([result], ResumeReport(state_count=0))
        finally:
            remove_tree(scratch_directory)
        remove_tree(attempt.output_directory)
        return outcome

    def _record_and_restart(self, launcher: ResumeLauncher) -> ResumeOutcome:
        self._report_progress("recording the crash states of an uninterrupted run")
        recorded = launcher.record_states()
        if recorded.outcome is not Outcome.HELD:
            reason = f"the uninterrupted run did not complete: {recorded.summary}"
            return self._refuse_check(recorded, reason if recorded.findings else None)
        reference = Reference(recorded, CrashStateStore(launcher.store_directory), self._contract.compare)
        if len(reference.store.states) == 1:
            return self._refuse_check(recorded, "the job wrote nothing to its output directory")
        if not self._contract.compare:
            self._restarts.report_unchecked(Finding.RESUME_DIVERGED, "no --compare was given")
        elif not reference.output.has_compared_lines:
            return self._refuse_check(recorded, f"no line of the uninterrupted run matches /{self._contract.compare}/")
        for gap in recorded.record.file_activity.gaps if recorded.record and recorded.record.file_activity else ():
            self._restarts.report_unchecked(CRASH_STATES_CHECK, gap)
        concurrency, unchecked = (
            self._limit_concurrency(launcher, reference.store, recorded),
            list(self._restarts.unchecked),
        )
        outcome = self._test_states(launcher, reference, concurrency)
        is_confirmed = all(window.confirmation is Confirmation.CONFIRMED for window in outcome.report.windows)
        if concurrency > 1 and not ((is_confirmed and self._has_completed_twice) or self._executor.pool.is_closed):
            # Concurrent runs of the job may have shared a port or a file.
            self._report_progress("a failure was not confirmed, so the restarts are repeated one at a time")
            self._restarts = RestartResults(self._spec, self._executor.policy)
            self._restarts.unchecked = unchecked
            outcome = self._test_states(launcher, reference, 1)
        return outcome

    def _test_states(self, launcher: ResumeLauncher, reference: Reference, concurrency: int) -> ResumeOutcome:
        coverage = Coverage(reference.store.states)
        self._restart_states(launcher, reference, coverage, concurrency)
        if not self._restarts.by_state:
            raise RunCancelled
        self._report_untested_states(coverage)
        report = conclude_check(launcher, reference, coverage, self._restarts, self._report_progress)
        if self._spec.labels.case and self._executor.pool.is_closed:
            # One restart stands for a whole arm, which the restarts so far neither prove nor refute.
            for index in self._restarts.by_state:
                self._restarts.amend_restart(index, problem="the check was interrupted")
        return ResumeOutcome([result for _, result in sorted(self._restarts.by_state.items())], report)

    def _refuse_check(self, recorded: Result, problem: str | None) -> ResumeOutcome:
        result = self._restarts.judge_restart(recorded, Restart(problem=problem)) if problem else recorded
        return ResumeOutcome([result], ResumeReport(state_count=0))

    def _restart_states(
        self, launcher: ResumeLauncher, reference: Reference, coverage: Coverage, concurrency: int
    ) -> None:
        """Each restart may cover states that are still to come, so the next one is chosen only when it can start."""
        is_concurrent, remaining_count = concurrency > 1, self._contract.max_states
        running: dict[Future[Result], int | None] = {}  # the index of a state, or None for an uninterrupted run
        with ThreadPoolExecutor(concurrency) as threads:
            if self._restarts.is_compared:
                running[threads.submit(launcher.run_uninterrupted, is_concurrent)] = None
            while True:
                while len(running) < concurrency and remaining_count and not self._executor.pool.is_closed:
                    if (index := coverage.choose_state()) is None:
                        break
                    running[threads.submit(launcher.restart_from_state, reference.store, index, is_concurrent)] = index
                    remaining_count -= 1
                if not running:
                    return
                for future in self._wait_for_runs(running):
                    index = running.pop(future)
                    if not isinstance(future.exception(), RunCancelled):
                        self._add_run(future.result(), index, reference, coverage)
                self._report_progress(f"{coverage.count_covered()} of {coverage.count_distinct()} crash states covered")

    def _wait_for_runs(self, running: dict[Future[Result], int | None]) -> set[Future[Result]]:
        try:
            return wait(running, return_when=FIRST_COMPLETED).done
        except BaseException:  # a second Ctrl-C, or pytest-timeout; otherwise the threads would be waited for
            self._executor.pool.close()
            raise

    def _limit_concurrency(self, launcher: ResumeLauncher, store: CrashStateStore, recorded: Result) -> int:
        # A restart may write as much again as the state that it starts from.
        run_bytes, free_bytes = 2 * store.max_state_bytes, shutil.disk_usage(launcher.job_directory).free
        if run_bytes > free_bytes:
            raise CannotJudge(
                f"a restart needs up to {run_bytes >> 20:,} MiB in {launcher.job_directory}, which has"
                f" {free_bytes >> 20:,} MiB free; choose another file system with --results"
            )
        renames_directory = any(_renames_directory(state.operation) for state in store.states)
        # A concurrent restart gets a private network, so that it shares no port with the others.
        ports = recorded.record.ports if recorded.record else None
        needs_outside_network = not ports or ports.remote - ports.local
        if self._concurrency == 1 or renames_directory or needs_outside_network or not self._spec.job.namespaces:
            return 1
        return 1 if get_unavailable_reason(Need.NAMESPACES) else min(self._concurrency, free_bytes // max(1, run_bytes))

    def _add_run(self, result: Result, index: int | None, reference: Reference, coverage: Coverage) -> None:
        if not result.record:
            raise CannotJudge(result.summary)
        if index is None:
            self._check_determinism(result, reference)
            return
        activity = result.record.file_activity if result.judged else None
        result = self._restarts.judge_restart(result, reference.describe_restart(result, index))
        self._restarts.by_state[index] = result
        if index == 0 and not self._spec.restart_job and Finding.RESUME_DIVERGED in result.findings:
            self._check_determinism(result, reference)  # it has started just as an uninterrupted run does
        accesses = activity.accesses if activity else None
        fingerprints = None if accesses is None else reference.store.compute_fingerprints(accesses)
        coverage.add_restart(index, fingerprints, has_failed=Finding.RESUME_FAILED in result.findings)

    def _check_determinism(self, result: Result, reference: Reference) -> None:
        if not self._restarts.is_compared:
            return
        if not (result.record and result.record.has_succeeded):
            self._has_completed_twice = False
            reason = f"a second uninterrupted run did not complete: {result.summary}"
            self._restarts.report_unchecked(Finding.RESUME_DIVERGED, reason)
        elif difference := describe_difference(reference.compare_uninterrupted(result)):
            reason = f"the job is not deterministic: a second uninterrupted run {difference}"
            self._restarts.report_unchecked(Finding.RESUME_DIVERGED, reason)

    def _report_untested_states(self, coverage: Coverage) -> None:
        state_count = coverage.count_distinct()
        if untested_count := state_count - coverage.count_covered() - coverage.count_inferred():
            limit = f"--max-states is {self._contract.max_states}"
            cause = "the check was interrupted" if self._executor.pool.is_closed else limit
            self._restarts.report_unchecked(
                CRASH_STATES_CHECK, f"{untested_count} of {state_count} were not tested, because {cause}"
            )


def _renames_directory(operation: FileOperation | None) -> bool:
    """A concurrent restart gets its directory as a mount, which cannot be renamed."""
    return bool(operation and operation.call == "rename" and "." in (operation.path, operation.source))
