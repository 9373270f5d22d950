"""The pytest collector of a case.py, and the item of each arm."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from failstop.catalogue.loader import load_case_file
from failstop.catalogue.selection import CaseSelection
from failstop.model.errors import CannotJudge, RunCancelled, UsageError
from failstop.model.job_spec import get_wall_clock_cap
from failstop.model.results import Outcome, Result
from failstop.model.spec import RunSpec
from failstop.plugin.xdist import CANCELLED_MESSAGE
from failstop.reports.evidence import explain_result
from failstop.runner.session import Session

SELECTION_KEY, SESSION_KEY = pytest.StashKey[CaseSelection](), pytest.StashKey[Session]()
_BUILD_AND_ADMISSION_S = 3600


def get_item_timeout(spec: RunSpec) -> float:
    """Return a value for pytest-timeout that is above the longest time that the session can take for `spec`."""
    attempt_s = get_wall_clock_cap(spec.timeouts.startup_s) + get_wall_clock_cap(spec.contract.within)
    return spec.max_attempts * attempt_s + _BUILD_AND_ADMISSION_S


class CaseFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            specs = list(self.config.stash[SELECTION_KEY].build_specs(load_case_file(self.path)))
        except (UsageError, CannotJudge) as error:
            raise self.CollectError(str(error)) from None
        for spec in specs:
            item = ArmItem.from_parent(self, name=spec.id, spec=spec)
            item.add_marker(pytest.mark.timeout(get_item_timeout(spec)))
            yield item


class ArmItem(pytest.Item):
    def __init__(self, *, spec: RunSpec, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.spec = spec
        self.result: Result | None = None

    def runtest(self) -> None:
        try:
            self.result = self.config.stash[SESSION_KEY].run_spec(self.spec)
        except RunCancelled:
            pytest.exit(CANCELLED_MESSAGE)
        if self.result.outcome is Outcome.SKIPPED:
            raise pytest.skip.Exception(self.result.summary, _use_item_location=True)
        if not self.result.expected:
            pytest.fail(explain_result(self.result), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
