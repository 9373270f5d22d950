"""Takes one RunSpec through the pipeline: environment, plan, supervisor, verdict and storage."""

import contextlib
import logging
from collections.abc import Callable
from copy import replace
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from failstop.analysis.results import Attempt, build_result
from failstop.model.console import Console
from failstop.model.errors import CannotJudge, DidNotInstall, RunCancelled
from failstop.model.hardware import ExpectedRuntime
from failstop.model.needs import Need
from failstop.model.record import Record
from failstop.model.results import Outcome, Result, Verdict
from failstop.model.spec import RunSpec, VerdictPolicy
from failstop.runner.admission import AdmissionController
from failstop.runner.gpu_admission import GpuAdmission
from failstop.runner.planner import Runtime, build_plan
from failstop.runner.store import ResultStore
from failstop.supervisor.pool import SupervisorPool
lazy from failstop.runner.preparation import find_skip_reason
lazy from failstop.supervisor.capabilities import get_unavailable_reason

if TYPE_CHECKING:  # @dataclass would resolve a lazy import
    from failstop.runner.builds import EnvironmentBuilder

_logger = logging.getLogger(__name__)
UNFINISHED = Verdict(Outcome.ERROR, reason="failstop did not finish this run")


@dataclass(frozen=True)
class RunExecutor:
    store: ResultStore
    get_builder: Callable[[], EnvironmentBuilder]  # only a spec with an environment loads the build modules
    pool: SupervisorPool
    admission: AdmissionController | None  # None starts every run at once
    gpu_admission: GpuAdmission
    policy: VerdictPolicy
    console: Console | None

    def execute_spec(self, spec: RunSpec) -> Result:
        """Repeat the run while it holds, up to `spec.max_attempts` times. Store and return the last attempt."""
        result = self._execute_attempt(spec, 1)
        for number in range(2, spec.max_attempts + 1):
            if result.outcome is not Outcome.HELD:
                break
            self.store.discard_run(Path(result.folder))
            result = self._execute_attempt(spec, number)
        _logger.info("%s: %s", spec.id, ", ".join(result.shown))
        return self.store.save_run(result)

    def admit_run(self) -> contextlib.AbstractContextManager[None]:
        """Wait until the machine has capacity for a run, and keep its slot until the context ends."""
        return self.admission.admit_run(self._is_cancelled) if self.admission else contextlib.nullcontext()

    def _execute_attempt(self, spec: RunSpec, number: int) -> Result:
        if self._is_cancelled():
            raise RunCancelled
        attempt = Attempt(spec, number, self.store.create_run_directory(spec.labels.directory_name))
        _logger.info("%s: attempt %d, output directory %s", spec.id, number, attempt.output_directory)
        observation: Record | Verdict | None
        try:
            if not (observation := self._check_preconditions(spec)):
                runtime = self._prepare_runtime(spec)
                attempt = replace(attempt, expected_runtime=runtime.expected, versions=runtime.versions)
                observation = self._supervise_job(attempt, runtime)
        except CannotJudge as error:
            observation = Verdict(Outcome.ERROR, reason=str(error), installed=not isinstance(error, DidNotInstall))
        return build_result(attempt, observation, self.policy)

    def _check_preconditions(self, spec: RunSpec) -> Verdict | None:
        """Return the verdict of a run that cannot start on this machine."""
        has_preconditions = spec.skip_reason or spec.needs or spec.environment
        if not (has_preconditions and (reason := find_skip_reason(spec))):
            return None
        is_moot = spec.labels.case and spec.labels.case.moot
        required_needs = self.policy.required_needs.intersection(spec.needs)
        is_required = not is_moot and any(map(get_unavailable_reason, required_needs))
        return Verdict(Outcome.ERROR if is_required else Outcome.SKIPPED, reason=reason)

    def _prepare_runtime(self, spec: RunSpec) -> Runtime:
        if spec.environment:
            return self.get_builder().prepare_runtime(spec, self._is_cancelled)
        return Runtime(expected=ExpectedRuntime(spec.expected_hardware) if spec.expected_hardware else None)

    def _supervise_job(self, attempt: Attempt, runtime: Runtime) -> Record:
        spec = attempt.spec
        # An import may initialise a GPU, which a fork cannot use. A user's --preload is explicit, and is kept.
        avoids_gpu_fork = spec.job.is_hermetic and spec.job.preload and not get_unavailable_reason(Need.GPU)
        with self.gpu_admission.admit_run(spec, self._is_cancelled), self.admit_run():
            if self._is_cancelled():
                raise RunCancelled
            # If failstop is killed, this result remains, so that a report does not show only the earlier passes.
            self.store.save_run(build_result(attempt, UNFINISHED, VerdictPolicy()))
            plan = build_plan(spec, runtime, attempt.output_directory, allow_preload=not avoids_gpu_fork)
            if plan.job_directory and not spec.job.file_watch:
                _create_job_directory(Path(plan.job_directory))
            if spec.environment and self.get_builder().is_building():
                plan = replace(plan, shares_disk=True)
            if self.console:
                plan = replace(plan, console=replace(self.console, run_label=spec.id.removeprefix(spec.stable_id)))
            record = self.pool.supervise_run(plan)
            self.gpu_admission.record_usage(record)
            return record

    def _is_cancelled(self) -> bool:
        return self.pool.is_closed


def _create_job_directory(directory: Path) -> None:
    try:
        directory.mkdir()
    except OSError as error:
        raise CannotJudge(f"the job's output directory could not be created: {error}") from None
