"""Decides from a record's events whether its injections were delivered."""

import signal

from failstop.analysis.diagnosis.job import JobIndex
from failstop.analysis.diagnosis.wording import list_ranges, shorten_command
from failstop.model.events import FaultInjected, FaultRequested, PointCounted, PointReached, ProbeLoaded
from failstop.model.faults import FaultKind
from failstop.model.injection import Injection
from failstop.model.record import Process, Record
from failstop.model.text import describe_exit

_MAX_LISTED_COUNTS, _MAX_LISTED_TARGETS = 8, 16


def get_undelivered_reason(record: Record) -> str | None:
    """Return why an injection did not affect the job, or None if all did."""
    if not record.injections:
        return record.undelivered
    index = len(record.earlier_faults)
    injection = record.injections[index]
    reason = _find_missing_effect(injection, record) if record.fault else _explain_missing_fault(index, record)
    if reason and len(record.injections) > 1:
        return f"{injection.spec}, fault {index + 1} in order: {reason}"
    return reason


def _find_missing_effect(injection: Injection, record: Record) -> str | None:
    assert record.fault
    if injection.kind is FaultKind.DISK_FULL:
        was_refused = record.file_activity and record.file_activity.refused_operation
        return None if was_refused else f"{record.fault.note}, but the job wrote nothing to its directory after that"
    if injection.effect_pattern:
        has_bus_error = any(process.status == -signal.SIGBUS for process in record.processes)
        if not (injection.effect_pattern in record.matches or has_bus_error or record.has_failed):
            return f"{record.fault.note}, but nothing shows that this affected the job"
    target = record.find_process(record.fault.pid)
    if target and injection.fatal_signal == signal.SIGKILL and target.status not in (None, -signal.SIGKILL):
        return f"{target.name} {describe_exit(target.status)} before it could be killed"
    return None


def _explain_missing_fault(index: int, record: Record) -> str | None:
    injection, condition = record.injections[index], record.injections[index].condition
    if _list_events(record, FaultInjected, index):
        return None  # its trigger, such as the OOM kill, did not follow
    if requests := _list_events(record, FaultRequested, index):
        target = _get_process_name(record, requests[0].pid)
        return f"{target} was asked to fail, but ran no Python code in its main thread after that"
    if condition.counter and not any(isinstance(event, ProbeLoaded) for event in record.events):
        return "no Python process loaded the probe, which -I, -E, -S and a replaced PYTHONPATH prevent"
    if reason := _explain_missing_target(index, record):
        return reason
    if _list_events(record, PointReached, index):
        requirement = " and has the probe" if injection.properties.in_process else ""
        reason = f"the injection point of {injection.spec} was reached, but no running process matches its target"
        return f"{reason}{requirement}; {_list_targets(record)}"
    if condition.line_pattern:
        return f"no line matched /{condition.line_pattern}/"
    if not condition.counter:
        return f"{condition.delay_s:g} s did not pass"
    event_name = injection.point_properties.event_name.format(argument=condition.counter.partition(":")[2])
    counts = [
        f"{_get_process_name(record, event.pid)} reached {_format_count(event.count)}"
        for event in _list_events(record, PointCounted, index)[:_MAX_LISTED_COUNTS]
    ]
    observed = ", ".join(counts) or "none was made"
    return f"waited for {event_name} {condition.count}, and {observed}; {_list_targets(record)}"


def _explain_missing_target(index: int, record: Record) -> str | None:
    """Return None unless `injection` names a rank or a worker that never existed."""
    injection = record.injections[index]
    ranks = {process.rank for process in record.processes if process.rank is not None}
    if injection.rank is not None and injection.rank not in ranks:
        return f"there is no rank {injection.rank}; {_describe_existing('rank', ranks)}"
    if injection.all_ranks and not ranks:
        return "rank=all has no target, since no ranks were seen"
    job = JobIndex(record)
    workers = {
        process.worker
        for process in record.processes
        if process.worker is not None and injection.rank in (None, job.get_owning_rank(process))
    }
    if injection.worker is not None and injection.worker not in workers:
        owner = "" if injection.rank is None else f"rank {injection.rank} has"
        reason = f"{owner or 'there is'} no worker {injection.worker}; {_describe_existing('worker', workers)}"
        if workers or not _list_children(record):
            return reason
        if not _list_events(record, PointReached, index):
            return None  # one of the children may have been that worker
        return f"{reason}. Select another process with child=N or process=REGEX; {_list_targets(record)}"
    return None


def _describe_existing(noun: str, numbers: set[int]) -> str:
    """Return a phrase such as "the ranks are 0 and 1" or "the ranks are 0-136 and 138-255"."""
    if not numbers:
        return f"no {noun}s were seen"
    if len(numbers) == 1:
        return f"the only {noun} is {min(numbers)}"
    ranges = list_ranges(numbers)
    listed = f"{', '.join(ranges[:-1])} and {ranges[-1]}" if len(ranges) > 1 else ranges[0]
    return f"the {noun}s are {listed}"


def _list_events[T: (FaultInjected, FaultRequested, PointCounted, PointReached)](
    record: Record, event_type: type[T], index: int
) -> list[T]:
    return [event for event in record.list_events(event_type) if event.injection == index]


def _format_count(count: int) -> str:
    """From 20 on, the probe reports a count only once a second and at a normal exit."""
    return f"{count}" if count < 20 else f"{count} or more"


def _get_process_name(record: Record, pid: int | None) -> str:
    process = record.find_process(pid)
    return process.name if process else f"process {pid}"


def _list_targets(record: Record) -> str:
    numbered = (process for process in record.processes if process.rank is not None or process.worker is not None)
    names = sorted({process.name for process in numbered})
    if any(injection.has_child_target for injection in record.injections):
        names += dict.fromkeys(
            f"`{child.title or shorten_command(child.command)[:60]}`" for child in _list_children(record)
        )
    return f"seen: {', '.join(names[:_MAX_LISTED_TARGETS]) or 'no ranks and no workers'}"


def _list_children(record: Record) -> list[Process]:
    return [process for process in record.processes if process.command and not (process.has_role or process.is_helper)]
