"""The results of the restarts. Each is judged again whenever the other runs have shown more."""

from copy import replace
from pathlib import Path
from typing import Any

from failstop.analysis.results import Attempt, build_result
from failstop.model.contracts import Finding
from failstop.model.record import Unchecked
from failstop.model.results import Result
from failstop.model.resume import Restart
from failstop.model.spec import RunSpec, VerdictPolicy

CRASH_STATES_CHECK = "crash-states"


class RestartResults:
    def __init__(self, spec: RunSpec, policy: VerdictPolicy) -> None:
        self.by_state: dict[int, Result] = {}  # by the index of the tested state
        self.unchecked: list[Unchecked] = []  # for all of them
        self._spec, self._policy = replace(spec, max_attempts=1), policy

    @property
    def is_compared(self) -> bool:
        return all(unchecked.check != Finding.RESUME_DIVERGED for unchecked in self.unchecked)

    def report_unchecked(self, check: str, reason: str) -> None:
        self.unchecked.append(Unchecked(check, None, reason))

    def amend_restart(self, index: int, **fields: Any) -> None:
        """Replace `fields` of the run's Restart."""
        result = self.by_state[index]
        assert result.record
        assert result.record.restart
        self.by_state[index] = self.judge_restart(result, replace(result.record.restart, **fields))

    def judge_restart(self, result: Result, restart: Restart) -> Result:
        assert result.record
        record = replace(
            result.record,
            restart=restart if self.is_compared else replace(restart, comparison=None),
            unchecked=list(dict.fromkeys([*result.record.unchecked, *self.unchecked])),
        )
        versions = result.subject.versions if result.subject else None
        attempt = Attempt(replace(self._spec, id=result.id), 1, Path(result.folder), result.setup, versions)
        return build_result(attempt, record, self._policy)
