"""Summarizes a run in one sentence."""

from failstop.analysis.diagnosis.activity import describe_live_processes
from failstop.analysis.diagnosis.job import JobIndex
from failstop.analysis.diagnosis.wording import describe_processes
from failstop.model.faults import Trigger
from failstop.model.record import Process, Record, StopReason
from failstop.model.root_cause import NO_FAILURE_SEEN, CauseKind, RootCause
from failstop.model.text import describe_exit

_MAX_CLAUSE_COUNT = 3


def summarize_record(record: Record, root_cause: RootCause | None) -> str:
    """Return a sentence such as "rank 1 died of SIGKILL 10.0 s ago; rank 0 is still in all_reduce at train.py:31"."""
    if record.has_exited:
        return "; ".join(_describe_exited_job(record, root_cause))
    if record.ending is StopReason.SURVIVED and record.fault:
        elapsed_s = record.verdict_s - record.fault.at_s
        return f"{_describe_fault(record)}; the job was still making progress {elapsed_s:.1f} s later"
    if root_cause and root_cause.kind is not CauseKind.UNKNOWN:
        return root_cause.description
    if record.fault:
        duration = f"{_describe_fault(record)} {record.verdict_s - record.fault.at_s:.1f} s ago"
    elif record.ending is StopReason.STALLED:
        duration = f"the last progress was {record.verdict_s - (record.progress_s or 0):.1f} s ago"
    else:
        duration = f"the job has run for {record.verdict_s:.1f} s"
    return f"{duration}; {root_cause.description}" if root_cause else duration


def _describe_exited_job(record: Record, root_cause: RootCause | None) -> list[str]:
    clauses = []
    if root_cause and root_cause.kind is not CauseKind.UNKNOWN:
        clauses.append(root_cause.description)
    elif record.fault:
        clauses.append(_describe_fault(record))
    if root_cause and root_cause.kind is CauseKind.UNKNOWN and root_cause != NO_FAILURE_SEEN:
        clauses.append(root_cause.description)
    exits = _describe_exits(record)
    # The exit of a launched process may itself be the cause.
    clauses = [clause for clause in clauses if not any(exit_clause.startswith(clause) for exit_clause in exits)]
    return [*clauses, *exits, *describe_live_processes(JobIndex(record)), *_describe_shm_leak(record)]


def _describe_fault(record: Record) -> str:
    assert record.fault
    target = record.find_process(record.fault.pid)
    return record.fault.note or f"{target.name if target else 'the job'} reached its mark"


def _describe_exits(record: Record) -> list[str]:
    start_s = record.fault.at_s if record.fault and record.trigger is not Trigger.EXIT else 0.0
    groups: dict[int | None, list[Process]] = {}
    for process in sorted((p for p in record.launched if p.ended_s is not None), key=lambda p: p.ended_s or 0):
        groups.setdefault(process.status, []).append(process)
    clauses = []
    for status, group in groups.items():
        elapsed_s = max(0.0, (group[-1].ended_s or 0) - start_s)
        clauses.append(f"{describe_processes(group)} {describe_exit(status)} after {elapsed_s:.1f} s")
    return clauses[:_MAX_CLAUSE_COUNT]


def _describe_shm_leak(record: Record) -> list[str]:
    count = len(record.shm_left) if record.has_exited else 0
    if not count:
        return []
    return [f"{count} {'files' if count > 1 else 'file'} stayed in /dev/shm"]
