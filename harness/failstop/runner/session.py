"""Session: the only path from a RunSpec to a Result. The command line, the pytest plugin and the fixture all use it."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from copy import replace
from pathlib import Path
from types import TracebackType
from typing import Self
lazy from concurrent.futures import ThreadPoolExecutor, as_completed

from failstop.model.contracts import Resumes
from failstop.model.errors import ExitStatus, RunCancelled, UsageError
from failstop.model.results import Result, Results
from failstop.model.resume import ResumeReport
from failstop.model.spec import RunSpec, VerdictPolicy
from failstop.model.verification import Bisection, Verification
from failstop.runner.admission import AdmissionController, count_slots, get_max_concurrency
from failstop.runner.config import SessionConfig
from failstop.runner.executor import RunExecutor
from failstop.runner.gpu_admission import GpuAdmission
from failstop.runner.scheduler import group_by_fork_server, order_specs
from failstop.runner.store import ResultStore, create_process_redactor
from failstop.supervisor.pool import SupervisorPool
lazy from failstop.runner.builds import EnvironmentBuilder
lazy from failstop.runner.resume.arms import select_arm_result
lazy from failstop.runner.resume.check import ResumeCheck

_THREADS_PER_CORE = 8


class Session:
    """Owns the supervisor processes, the environment builds and the results directory. Closing it saves the results."""

    def __init__(self, config: SessionConfig) -> None:
        self.config = config
        self.redactor = create_process_redactor()
        self.verification: Verification | None = None  # a workflow's answer, which is saved with the results
        self.bisection: Bisection | None = None
        self.resume: ResumeReport | None = None
        self._store = ResultStore(config.directory, self.redactor)
        self._admission = AdmissionController(config.directory)
        self._gpu_admission = GpuAdmission(config.directory)
        self._builder: EnvironmentBuilder | None = None
        self._builder_lock = threading.Lock()
        self._serial_pool = self._create_pool()
        self._pools = [self._serial_pool]
        self._results: list[Result] = []
        self._spec_indexes: dict[str, int] = {}  # by id
        self._has_unfinished_runs = False
        self._is_stored = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close(interrupted=error is not None and not isinstance(error, UsageError))

    @property
    def results(self) -> list[Result]:
        """In the order of their specs, and not of their completion."""
        return sorted(self._results, key=lambda result: self._spec_indexes.get(result.id, len(self._spec_indexes)))

    @property
    def is_interrupted(self) -> bool:
        return self._serial_pool.is_closed

    def get_builder(self) -> EnvironmentBuilder:
        with self._builder_lock:
            self._builder = self._builder or EnvironmentBuilder(self.config.directory)
            return self._builder

    def register_specs(self, specs: Iterable[RunSpec]) -> None:
        """Define the order of `results`."""
        for spec in specs:
            self._spec_indexes.setdefault(spec.id, len(self._spec_indexes))

    def start_builds(self, specs: Sequence[RunSpec], report_progress: Callable[[str], None], wait: bool) -> None:
        self.get_builder().start_builds(specs, report_progress, wait)

    def run_spec(self, spec: RunSpec, policy: VerdictPolicy | None = None) -> Result:
        """Run `spec` in the calling thread. Raise RunCancelled if the session was interrupted before it started."""
        executor = self._create_executor(self._serial_pool, policy, is_concurrent=self.config.is_worker)
        return self._execute_spec(executor, spec)

    def run_specs(
        self, specs: Sequence[RunSpec], max_concurrency: int | None = 1, policy: VerdictPolicy | None = None
    ) -> Generator[Result]:
        """Yield each result as it completes. With `max_concurrency` None, the machine's capacity sets the limit.

        After an interruption, only the runs that had started are yielded.
        """
        self.register_specs(specs)
        if max_concurrency != 1:
            yield from self._run_concurrently(specs, max_concurrency or get_max_concurrency(_THREADS_PER_CORE), policy)
            return
        try:
            with contextlib.suppress(RunCancelled):
                for spec in itertools.chain.from_iterable(group_by_fork_server(specs)):
                    yield self.run_spec(spec, policy)
        finally:
            self._serial_pool.close_fork_servers()

    def check_resume(
        self,
        spec: RunSpec,
        max_concurrency: int | None,
        report_progress: Callable[[str], None],
        policy: VerdictPolicy | None = None,
    ) -> tuple[list[Result], ResumeReport]:
        """Return a result for each tested crash state. `spec` has the contract Resumes."""
        with self.open_executor(policy) as executor:
            outcome = ResumeCheck(spec, executor, max_concurrency or count_slots(), report_progress).run_check()
        results = list(map(self._store.save_run, outcome.results))
        self._results += results
        return results, self.redactor.redact_fields(outcome.report)

    @contextlib.contextmanager
    def open_executor(self, policy: VerdictPolicy | None = None) -> Iterator[RunExecutor]:
        """Its runs are not among `results`. It has its own pool, so that abandoning it leaves the session usable."""
        self._pools.append(pool := self._create_pool())
        try:
            yield self._create_executor(pool, policy, is_concurrent=self.config.is_worker)
            self._has_unfinished_runs |= pool.is_closed
        except BaseException:
            self._has_unfinished_runs = True
            raise
        finally:
            pool.close()
            self._pools.remove(pool)

    def discard_result(self, result: Result) -> None:
        """Remove a run that only served a workflow from the results and the reports. Its logs stay."""
        self._results.remove(result)
        self._store.discard_run(Path(result.folder))

    def replace_result(self, result: Result, replacement: Result) -> Result:
        """Store and return a workflow's own assessment of a run."""
        stored = self._results[self._results.index(result)] = self._store.save_run(replacement)
        return stored

    def add_worker_result(self, result: Result, logs: Mapping[str, bytes] | None) -> None:
        """`logs` is None if the xdist worker has stored the run in this session's directory."""
        self._results.append(result if logs is None else self._store.import_run(result, logs))

    def interrupt_runs(self, signal_number: int) -> bool:
        """Stop the active runs with their evidence, and return whether there are any. A signal handler may call it."""
        had_active_runs = [pool.interrupt_runs(signal_number) for pool in list(self._pools)]
        return any(had_active_runs)

    def cancel_runs(self) -> None:
        """Kill the active jobs, and refuse further runs."""
        for pool in list(self._pools):
            pool.close()

    def close(self, interrupted: bool = False) -> None:
        interrupted = interrupted or self._has_unfinished_runs
        try:
            if self._builder:
                self._builder.cancel_builds()
            if not self.config.is_worker and (self._results or self.verification or interrupted):
                results = Results(
                    runs=self.results,
                    interrupted=interrupted,
                    verification=self.verification,
                    bisection=self.bisection,
                    resume=self.resume,
                )
                self._is_stored = self._store.save_session(results, self.config.json_path)
        finally:
            self.cancel_runs()

    def adjust_exit_status(self, status: ExitStatus) -> ExitStatus:
        """After `close`, refuse success if the results were not saved: a later step could read stale ones."""
        return ExitStatus.NOT_JUDGED if status is ExitStatus.GOOD and not self._is_stored else status

    def _run_concurrently(
        self, specs: Sequence[RunSpec], thread_count: int, policy: VerdictPolicy | None
    ) -> Iterator[Result]:
        # A separate pool, so that abandoning these runs leaves the session usable.
        self._pools.append(pool := self._create_pool())
        if self._serial_pool.is_closed:
            pool.close()
        executor, threads = self._create_executor(pool, policy, is_concurrent=True), ThreadPoolExecutor(thread_count)
        try:
            futures = [threads.submit(self._execute_spec, executor, spec) for spec in order_specs(specs)]
            for future in as_completed(futures):
                if not isinstance(future.exception(), RunCancelled):
                    yield future.result()
        except GeneratorExit:  # the caller needs no more results; the active runs still get their verdicts
            threads.shutdown(cancel_futures=True)
            raise
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            pool.close()
            self._pools.remove(pool)

    def _create_pool(self) -> SupervisorPool:
        return SupervisorPool(self.config.console.descriptors if self.config.console else ())

    def _create_executor(self, pool: SupervisorPool, policy: VerdictPolicy | None, is_concurrent: bool) -> RunExecutor:
        admission = self._admission if is_concurrent else None
        policy = policy or self.config.policy
        return RunExecutor(
            self._store, self.get_builder, pool, admission, self._gpu_admission, policy, self.config.console
        )

    def _execute_spec(self, executor: RunExecutor, spec: RunSpec) -> Result:
        try:
            if isinstance(spec.contract, Resumes):
                # If each restart queued, other runs would take its supervisor, and with it its fork server.
                with executor.admit_run():
                    outcome = ResumeCheck(spec, replace(executor, admission=None), 1, lambda _: None).run_check()
                result = self._store.save_run(select_arm_result(spec, outcome))
            else:
                result = executor.execute_spec(spec)
        except BaseException:  # RunCancelled, Ctrl-C or pytest-timeout
            self._has_unfinished_runs = True
            raise
        self._results.append(result)
        return result
