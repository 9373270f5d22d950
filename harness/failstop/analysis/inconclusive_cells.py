"""Finds the cells of a sweep whose fault was mistimed, so that their verdicts would blame a correct job."""

import re
import signal

from failstop.analysis.delivery import get_undelivered_reason
from failstop.model.causes import RAISED_MESSAGE
from failstop.model.contracts import Finding
from failstop.model.faults import FaultKind
from failstop.model.injection import Injection
from failstop.model.job_profile import JobProfile, build_job_profile
from failstop.model.record import Record
from failstop.model.results import Outcome, Result

_REACTION_S = 2.0  # a job may poll a flag that its signal handler sets, and then needs time to shut down
_MIN_DURATION_RATIO = 0.8  # of a complete run to the fault-free run, for a job that counts no steps
_LATE_EXCEPTION_NOTE = "the main program ended before the exception could be raised in it"  # from the probe
_DISCARDED_EXCEPTION = re.compile(
    r"^Exception ignored.*\n"
    rf"(?:(?:Traceback| ).*\n|\n)*.*{RAISED_MESSAGE}",
    re.MULTILINE,
)


def find_inconclusive_reason(result: Result, profile: JobProfile) -> str | None:
    """`profile` is that of the fault-free run."""
    record = result.record
    if not (record and record.injections):
        return None
    injection = record.injections[-1]
    if result.findings and any(_DISCARDED_EXCEPTION.search(stream.tail) for stream in record.streams):
        return "the exception was raised in a finalizer, where Python itself discards it"
    if _LATE_EXCEPTION_NOTE in (record.problem or ""):
        return _LATE_EXCEPTION_NOTE
    if not record.has_succeeded:
        return None
    if result.outcome is Outcome.ERROR:
        reason = get_undelivered_reason(record) if _depends_on_timing(injection) else None
        return reason and f"the job completed before the fault could affect it: {reason}"
    if Finding.FALSE_SUCCESS not in result.findings or not set(result.findings) <= {"false-success", "wrong-error"}:
        return None
    if injection.has_child_target and profile.step_count and _has_finished_work(record, profile):
        return "the job took all its steps, so it no longer needed the killed worker"
    is_short = record.fair_s is not None and record.fair_s < _REACTION_S
    if _is_stop_request(injection, record) and is_short and _has_finished_work(record, profile):
        return f"the job finished its work less than {_REACTION_S:g} s after the signal, so it did not have to react"
    return None


def _depends_on_timing(injection: Injection) -> bool:
    """Whether the job can complete without the fault, although it reaches the same points as in the fault-free run."""
    return not injection.condition.counter or injection.has_child_target or injection.kind is FaultKind.SHM_FULL


def _is_stop_request(injection: Injection, record: Record) -> bool:
    """Whether the fault is a signal that its target, or each rank, has handled or ignored."""
    target = record.find_process(record.fault.pid) if record.fault else None
    return injection.signal not in (0, signal.SIGKILL, signal.SIGSTOP) and (not target or target.status == 0)


def _has_finished_work(record: Record, profile: JobProfile) -> bool:
    if not profile.has_completed:
        return False
    if not profile.step_count:
        return record.verdict_s >= _MIN_DURATION_RATIO * profile.duration_s
    step_counts = {rank.rank: rank.counts["step"] for rank in build_job_profile(record).ranks}
    return all(step_counts.get(rank.rank, 0) >= rank.counts["step"] for rank in profile.ranks)
