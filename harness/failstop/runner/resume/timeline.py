"""Gives each crash state the findings of the restart that covers it, and joins the states into windows."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from failstop.model.contracts import Finding
from failstop.model.results import Outcome, Result
from failstop.model.resume import Regression, Work
from failstop.runner.resume.coverage import Coverage
from failstop.runner.resume.evidence import Reference


@dataclass(frozen=True)
class StateRange:
    findings: tuple[Finding, ...]
    indexes: list[int]  # of its covered states, in order
    tested_indexes: list[int]  # of the states whose restarts cover those; they may be outside the range


class Timeline:
    """A state's findings depend on its position too: an empty directory is fine before the first checkpoint."""

    def __init__(self, reference: Reference, coverage: Coverage, restarts: Mapping[int, Result]) -> None:
        """`restarts` is by the index of the tested state."""
        self.regressions: dict[int, Regression] = {}  # by the index of a state
        self._reference, self._coverage, self._restarts = reference, coverage, restarts
        completed = (result for result in restarts.values() if result.outcome is Outcome.HELD)
        self._lines_show_progress = len({get_work(result).line_count for result in completed}) > 1
        self._find_regressions()

    def get_restart(self, index: int) -> Result:
        return self._restarts[self._coverage.representatives[index]]

    def is_more_work(self, work: Work, earlier: Work) -> bool:
        return self._reference.is_more_work(work, earlier, self._lines_show_progress)

    def is_never_resumed(self) -> bool:
        """Return whether the job seems to ignore its checkpoints, so that it has none to lose."""
        covers_both_ends = (
            0 in self._restarts and len(self._reference.store.states) - 1 in self._coverage.representatives
        )
        if not covers_both_ends or any(result.outcome is not Outcome.HELD for result in self._restarts.values()):
            return False
        return not any(self.is_more_work(get_work(self._restarts[0]), get_work(r)) for r in self._restarts.values())

    def list_failing_ranges(self) -> list[StateRange]:
        """A state that no restart covers does not interrupt a range."""
        ranges, representatives = [], self._coverage.representatives
        for findings, group in itertools.groupby(sorted(representatives), self._get_findings):
            if findings:
                indexes = list(group)
                ranges.append(
                    StateRange(findings, indexes, list(dict.fromkeys(map(representatives.__getitem__, indexes))))
                )
        return ranges

    def _get_findings(self, index: int) -> tuple[Finding, ...]:
        findings = tuple(self.get_restart(index).findings)
        return (*findings, Finding.CHECKPOINT_LOST) if index in self.regressions else findings

    def _find_regressions(self) -> None:
        best: Regression | None = None  # the state so far from which the job completes with the least work
        for index in sorted(self._coverage.representatives):
            result = self.get_restart(index)
            if not result.judged or Finding.RESUME_FAILED in result.findings:
                continue
            work = get_work(result)
            # State 0 is the empty directory, which has no checkpoint to lose.
            if best and best.state_index > 0 and self.is_more_work(work, best.work):
                self.regressions[index] = best
            elif result.outcome is Outcome.HELD and (not best or self.is_more_work(best.work, work)):
                best = Regression(state_index=index, work=work)


def get_work(result: Result) -> Work:
    assert result.record
    assert result.record.restart
    return result.record.restart.work
