"""The object that the `failstop` fixture returns."""

import contextlib
from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal

import pytest

from failstop.model.contracts import DEFAULT_MAX_STATES
from failstop.model.errors import ExitStatus, RunCancelled, UsageError
from failstop.model.option_fields import list_values
from failstop.model.results import Result, Results, get_exit_status
from failstop.model.sweep import Sweep
from failstop.model.user_job import UserJob
from failstop.plugin.xdist import CANCELLED_MESSAGE
from failstop.reports.evidence import explain_result
from failstop.reports.resume import explain_resume
from failstop.reports.sweep import format_sweep
from failstop.runner.config import parse_policy
from failstop.runner.session import Session
from failstop.workflows.resume import build_resume_spec
from failstop.workflows.sweep import SweepRunner
from failstop.workflows.user_job import build_repeated_specs


class Failstop:
    """Checks jobs. The keywords are the options of `failstop run`, and also `cwd` and `env`."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def run(
        self,
        command: Sequence[str | PathLike[str]],
        *,
        repeat: int = 1,
        jobs: int = 1,
        require: str = "",
        known: str | PathLike[str] | Sequence[str | PathLike[str]] = (),
        **options: Any,
    ) -> Result:
        """Return the first result that is not as expected, or else the last one."""
        if jobs < 1:
            raise UsageError(f"jobs must be at least 1, not {jobs}")
        policy = parse_policy(require, list_values("known", known))
        specs = build_repeated_specs(UserJob(command, **options), self._session.redactor, repeat)
        with contextlib.closing(self._session.run_specs(specs, jobs, policy)) as results:
            for count, result in enumerate(results, 1):
                if not result.expected or count == len(specs):
                    return result
        pytest.exit(CANCELLED_MESSAGE)

    def check(self, command: Sequence[str | PathLike[str]], **options: Any) -> Result:
        """Fail the test, with the evidence, unless the job keeps its contract."""
        result = self.run(command, **options)
        if not result.expected:
            pytest.fail(explain_result(result), pytrace=False)
        return result

    def sweep(
        self,
        command: Sequence[str | PathLike[str]],
        *,
        fault: str | Sequence[str] = (),
        seed: int = 0,
        repeat: int = 1,
        jobs: int | Literal["auto"] = 1,
        require: str = "",
        known: str | PathLike[str] | Sequence[str | PathLike[str]] = (),
        **options: Any,
    ) -> list[Result]:
        """Return the result of each cell. If the job does not hold with no fault, return only that run."""
        max_concurrency = _parse_concurrency(jobs)
        sweep = Sweep({"command": command, **options}, list_values("fault", fault), seed, repeat)
        runner = SweepRunner(self._session, sweep, parse_policy(require, list_values("known", known)), print)
        with contextlib.suppress(RunCancelled):
            runner.run_sweep(max_concurrency)
        if self._session.is_interrupted:
            pytest.exit(CANCELLED_MESSAGE)
        return runner.results

    def check_sweep(self, command: Sequence[str | PathLike[str]], **options: Any) -> list[Result]:
        """Fail the test, with the grid, unless the job keeps its contract in every cell."""
        results = self.sweep(command, **options)
        if get_exit_status(results) is not ExitStatus.GOOD:
            pytest.fail(format_sweep(results, colour=False), pytrace=False)
        return results

    def resume(
        self,
        command: Sequence[str | PathLike[str]],
        *,
        compare: str | None = None,
        resume_command: str | None = None,
        max_states: int = DEFAULT_MAX_STATES,
        jobs: int | Literal["auto"] = "auto",
        require: str = "",
        known: str | PathLike[str] | Sequence[str | PathLike[str]] = (),
        **options: Any,
    ) -> Results:
        """Return a run for each tested crash state, and the failing windows in `resume`."""
        policy = parse_policy(require, list_values("known", known))
        job = UserJob(command, **options)
        spec = build_resume_spec(job, self._session.redactor, compare, resume_command, max_states)
        runs, report = self._session.check_resume(spec, _parse_concurrency(jobs), lambda _: None, policy)
        return Results(runs=runs, resume=report)

    def check_resume(self, command: Sequence[str | PathLike[str]], **options: Any) -> Results:
        """Fail the test, with the failing windows, unless the job resumes from every tested crash state."""
        results = self.resume(command, **options)
        assert results.resume
        if not all(run.expected for run in results.runs):
            pytest.fail(explain_resume(results.resume, results.runs), pytrace=False)
        return results


def _parse_concurrency(jobs: int | Literal["auto"]) -> int | None:
    if jobs == "auto":
        return None
    if not (isinstance(jobs, int) and jobs >= 1):
        raise UsageError(f"jobs must be at least 1, or 'auto', not {jobs!r}")
    return jobs
