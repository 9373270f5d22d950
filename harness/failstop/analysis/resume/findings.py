"""The findings of a restart from a crash state."""

from collections.abc import Mapping

from failstop.model.contracts import Finding
from failstop.model.record import Record
from failstop.model.resume import Comparison, Regression, Work

_FAILURES = (Finding.HANG, Finding.WRONG_STATUS, Finding.FALSE_SUCCESS, Finding.MEMORY_GROWTH)


def convert_to_resume_findings(findings: Mapping[Finding, str], record: Record) -> dict[Finding, str]:
    """`findings` are those of a job that had to complete. What it leaves behind is no matter of its checkpoint."""
    if failure := next((findings[finding] for finding in _FAILURES if finding in findings), None):
        return {Finding.RESUME_FAILED: failure}
    resume_findings = {}
    if (restart := record.restart) and restart.comparison and (difference := describe_difference(restart.comparison)):
        resume_findings[Finding.RESUME_DIVERGED] = f"the restart {difference}"
    if restart and restart.regression:
        resume_findings[Finding.CHECKPOINT_LOST] = describe_regression(restart.work, restart.regression)
    return resume_findings


def describe_difference(comparison: Comparison) -> str | None:
    unexpected, missing = comparison.unexpected_lines, comparison.missing_lines
    if unexpected and missing:
        return f'printed "{unexpected[-1]}" where an uninterrupted run prints "{missing[-1]}"'
    if unexpected:
        return f'printed "{unexpected[0]}", which an uninterrupted run does not'
    return f'did not print "{missing[-1]}", as an uninterrupted run does' if missing else None


def is_more_work(work: Work, earlier: Work, checkpoint_bytes: int, lines_show_progress: bool) -> bool:
    """Return whether a restart with `work` started from an earlier step than one with `earlier`.

    Without a count of steps, the evidence is that it saves more again. A restart that only repairs a small file, such
    as the name of the latest checkpoint, writes much less than `checkpoint_bytes` and prints no further progress.
    """
    if work.step_count is not None and earlier.step_count is not None:
        return work.step_count > earlier.step_count
    extra_bytes = work.written_bytes - earlier.written_bytes
    has_saved_again = extra_bytes > 0 and 2 * extra_bytes >= checkpoint_bytes
    return has_saved_again and (work.line_count > earlier.line_count or not lines_show_progress)


def describe_regression(work: Work, regression: Regression) -> str:
    earlier = regression.work
    if work.step_count is not None and earlier.step_count is not None:
        amounts = f"took {work.step_count} optimizer steps", str(earlier.step_count)
    else:
        amounts = f"wrote {work.written_bytes:,} bytes", f"{earlier.written_bytes:,}"
    return f"the restart {amounts[0]}, and one from the earlier state {regression.state_index} only {amounts[1]}"
