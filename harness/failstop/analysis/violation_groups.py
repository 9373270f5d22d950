"""Groups violations by what has to be fixed: their findings, and where the job hangs or what it got wrong."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from failstop.analysis.blame import find_wrong_blame
from failstop.analysis.diagnosis.job import JobIndex, get_stack
from failstop.analysis.diagnosis.wording import (
    JOIN_FUNCTION,
    describe_position,
    find_collective_call,
    find_position,
    shorten_command,
)
from failstop.model.contracts import Fails, Finding, Graceful, Survives
from failstop.model.faults import FaultKind
from failstop.model.patterns import list_patterns
from failstop.model.record import Process
from failstop.model.results import Result


@dataclass(frozen=True)
class ViolationGroup:
    findings: tuple[Finding, ...]
    description: str
    runs: list[Result]


def group_violations(results: Iterable[Result]) -> list[ViolationGroup]:
    """Return the groups, the largest first."""
    groups: dict[tuple[tuple[Finding, ...], str], list[Result]] = {}
    for result in results:
        if result.findings:
            groups.setdefault((tuple(result.findings), _describe_defect(result)), []).append(result)
    unsorted = (ViolationGroup(findings, description, runs) for (findings, description), runs in groups.items())
    return sorted(unsorted, key=lambda group: -len(group.runs))


def _describe_defect(result: Result) -> str:
    """The text has no rank, pid, time or fault name, which differ between cells with one cause."""
    findings = result.findings
    if Finding.FALSE_SUCCESS in findings:  # a job that reports success prints no error either
        findings = [finding for finding in findings if finding is not Finding.WRONG_ERROR]
    if not result.record:
        return ", ".join(findings)
    job = JobIndex(result.record)
    return "; ".join(_DESCRIBERS[finding](result, job) if finding in _DESCRIBERS else finding for finding in findings)


def _find_target(job: JobIndex) -> Process | None:
    return job.find_process(job.record.fault.pid) if job.record.fault else None


def _name_role(process: Process) -> str:
    if process.worker is not None:
        return "a DataLoader worker"
    if process.rank is not None:
        return "a rank"
    return "the launched process" if process.parent is None else "a child process"


def _describe_hang(result: Result, job: JobIndex) -> str:
    if isinstance(result.contract, Survives):
        return "the job stops making progress"
    running = [process for process in job.working_processes if process.state != "T" and not process.excused]
    target = _find_target(job)
    if target and target in running:
        return f"after its fault, {_name_role(target)} {_describe_activity(job, target)}"
    waiting = [process for process in running if process.rank is not None]
    waiting = waiting or [process for process in running if process.parent is None]
    return ", and ".join(sorted({f"{_name_role(process)} {_describe_activity(job, process)}" for process in waiting}))


def _describe_activity(job: JobIndex, process: Process) -> str:
    stack = get_stack(process)
    if not (frame := find_position(stack)):
        return f"is still running `{shorten_command(process.command).partition(' ')[0]}`"
    if job.has_waited(process) or find_collective_call(stack) == JOIN_FUNCTION:  # a rendezvous polls its store
        return f"waits {describe_position(stack)}"
    return f"keeps running in {frame.location.partition(':')[0]}"  # its line is a matter of chance


def _describe_false_success(result: Result, job: JobIndex) -> str:
    target = _find_target(job)
    if not isinstance(result.contract, Fails):
        return "the job reports no failure, and does not prove its work"
    if target and target.status != 0:
        return f"the job exits with status 0 although {_name_role(target)} has died"
    if any(injection.signal for injection in job.record.injections):
        return "the job exits with status 0 after a signal; if that is intended, use --graceful"
    if not target:
        return "the job exits with status 0 although an operation has failed"
    if any(injection.kind is FaultKind.EXIT0 for injection in job.record.injections):
        return "the job exits with status 0 although a rank has left early"
    return f"{_name_role(target)} catches the exception, and the job exits with status 0"


def _describe_wrong_error(result: Result, job: JobIndex) -> str:
    contract = result.contract
    if not isinstance(contract, Graceful) and contract.blame and find_wrong_blame(job.record):
        return "the launcher names a peer of the failed rank as the cause"
    wrong_patterns = list_patterns(contract.wrong_error) if isinstance(contract, Fails) else ()
    if pattern := next((pattern for pattern in wrong_patterns if pattern in job.record.matches), None):
        return f"the output matches /{pattern}/"
    target = _find_target(job)
    if target and target.status is not None and target.status < 0 and job.record.fault and job.record.fault.signal:
        return f"the output does not name the signal that killed {_name_role(target)}"
    return "the output does not name the cause"


def _describe_wrong_status(_: Result, job: JobIndex) -> str:
    statuses = sorted({process.status for process in job.record.awaited if process.status})
    return f"the job exits with status {' and '.join(map(str, statuses))}"


def _describe_orphans(_: Result, job: JobIndex) -> str:
    orphans = [process for process in job.working_processes if not process.excused]
    roots = [process for process in orphans if job.get_parent(process) not in orphans]
    roles = sorted({_name_role(process) + (" that is stopped" if process.state == "T" else "") for process in roots})
    return f"the job leaves behind {' and '.join(roles)}"


def _describe_shm_leak(_: Result, job: JobIndex) -> str:
    prefixes = sorted({re.split(r"[^A-Za-z]", name)[0] for name in job.record.shm_left})
    return f"the job leaves {', '.join(f'{prefix}*' for prefix in prefixes[:4])} in /dev/shm"


_DESCRIBERS: Mapping[Finding, Callable[[Result, JobIndex], str]] = {
    Finding.HANG: _describe_hang,
    Finding.FALSE_SUCCESS: _describe_false_success,
    Finding.WRONG_ERROR: _describe_wrong_error,
    Finding.WRONG_STATUS: _describe_wrong_status,
    Finding.ORPHANS: _describe_orphans,
    Finding.SHM_LEAK: _describe_shm_leak,
}
