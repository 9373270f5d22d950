"""Compares the process that a launcher has named as the cause with the one that failed first."""

from failstop.analysis.diagnosis.first_failure import FailureOrder
from failstop.analysis.diagnosis.job import JobIndex
from failstop.analysis.root_cause import find_root_cause
from failstop.model.events import BlameReported
from failstop.model.launcher_output import LAUNCHER_OUTPUTS, RankScope
from failstop.model.record import Process, Record
from failstop.model.root_cause import CauseKind

_FAILURE_KINDS = (CauseKind.EXCEPTION, CauseKind.SIGNAL, CauseKind.STOPPED, CauseKind.EXIT)


def find_wrong_blame(record: Record) -> str | None:
    """Return the evidence that a launcher has blamed a rank which only failed because another one had."""
    if not (reports := record.list_events(BlameReported)):
        return None
    job, cause = JobIndex(record), find_root_cause(record)
    failed = job.find_process(cause.pid) if cause else None
    if not (cause and failed and cause.kind in _FAILURE_KINDS and cause.rank is not None):
        return None
    is_injected = bool(record.injections and record.fault and record.fault.pid == failed.pid)
    if is_injected and record.injections[-1].launcher:
        return None  # the fault was for the whole job, even if its launcher is also a rank
    if not is_injected and cause.kind is CauseKind.EXIT and (failed.status or 0) <= 0:
        return None  # that rank may have been right to finish, and its peers wrong to go on
    earlier_targets = filter(None, (job.find_process(fault.pid) for fault in record.earlier_faults))
    failed_ranks = {cause.rank, *map(job.get_owning_rank, earlier_targets)}
    for report in reports:
        blamed = _find_blamed_process(job, report)
        if not blamed or blamed.rank is None or blamed.rank in failed_ranks or not _are_peers(job, blamed, failed):
            continue
        # A job may report the loss of a peer in words of its own, which only an injection tells from a failure.
        if (is_injected and _has_exited_before(failed, blamed)) or not _has_own_failure(job, blamed):
            return f"{report.launcher} names {blamed.name} as the cause, but rank {cause.rank} failed first"
    return None


def _find_blamed_process(job: JobIndex, report: BlameReported) -> Process | None:
    """Return None unless the launcher's number for a process is known to mean one process."""
    if process := job.find_process(report.pid):
        return process
    if report.rank is None or report.launcher not in LAUNCHER_OUTPUTS:
        return None
    ranks, scope = list(job.ranks.values()), LAUNCHER_OUTPUTS[report.launcher].rank_scope
    if scope is RankScope.LOCAL:
        if len({process.parent for process in ranks}) > 1:
            return None
        indexes = (index if process.spawn_index is None else process.spawn_index for index, process in enumerate(ranks))
        return dict(zip(indexes, ranks, strict=True)).get(report.rank)
    are_nested = any(ancestor.rank is not None for process in ranks for ancestor in job.list_ancestors(process))
    return None if scope is RankScope.TASK and are_nested else job.ranks.get(report.rank)


def _are_peers(job: JobIndex, blamed: Process, failed: Process) -> bool:
    """The launcher of one node cannot know about the ranks of another, and a restart begins a new attempt."""
    if failed.ended_s is not None and blamed.started_s > failed.ended_s:
        return False
    launcher = next((other for other in job.list_ancestors(blamed) if other.rank != blamed.rank), None)
    return launcher is None or launcher is failed or job.is_ancestor(launcher, failed)


def _has_exited_before(process: Process, other: Process) -> bool:
    return process.ended_s is not None and other.ended_s is not None and process.ended_s <= other.ended_s


def _has_own_failure(job: JobIndex, blamed: Process) -> bool:
    """Ranks often fail for the same reason at nearly the same time, and then each is a cause."""
    order = FailureOrder(job)
    failures = (failure for failure in order.failures if job.get_owning_rank(failure.process) == blamed.rank)
    return not all(map(order.is_consequence, failures))
