"""Finds the reasons for which a record supports no verdict, so that its run is an error."""

import re
from pathlib import PurePosixPath

from failstop.analysis.checkers import format_unmatched_patterns
from failstop.analysis.delivery import get_undelivered_reason
from failstop.model.contracts import Completes, Contract, Fails, Recovers, Survives
from failstop.model.faults import Trigger
from failstop.model.hardware import ExpectedRuntime
from failstop.model.record import Process, Record, StopReason
from failstop.model.text import describe_exit

# An exit is seen within milliseconds. One that is seen this long after the deadline may have come before or after it.
_MAX_DETECTION_LAG_S = 0.25
_TRIGGER_DESCRIPTIONS = {Trigger.OOM: "an OOM kill", Trigger.LINE: "the fault's line"}


def find_invalid_reason(contract: Contract, record: Record) -> str | None:
    if record.ending is StopReason.ABORTED:
        return record.problem
    if record.ending is StopReason.STARVED:
        return f"the job got too little CPU time in {record.verdict_s:.0f} s to tell whether it hangs"
    undelivered_reason = get_undelivered_reason(record)
    if not record.fault and record.trigger is not Trigger.EXIT:
        return "; ".join(filter(None, [_describe_missing_trigger(record), undelivered_reason]))
    if undelivered_reason:
        return undelivered_reason
    if record.ending is StopReason.STARTUP_LIMIT:
        return f"no line of progress came in the {record.verdict_s:.0f} s allowed for start-up"
    if isinstance(contract, Fails) and _is_unaffected_at_exit(record):
        assert record.fault
        return f"{record.fault.note} after the program had ended, and nothing shows that this affected the job"
    if isinstance(contract, Recovers) and record.fault:
        target = record.find_process(record.fault.pid)
        if target and target.status == 0 and not format_unmatched_patterns(contract.proof, record):
            return f"{target.name} exited with status 0 despite its fault, so there was nothing to recover from"
    bounds_memory = isinstance(contract, Completes) and contract.memory_growth_mib is not None
    if bounds_memory and record.has_succeeded and record.memory.peak_after_fault is None:
        if record.trigger is Trigger.EXIT and record.progress_s is None:
            return "no line of progress came, so there is no baseline for the job's memory growth"
        baseline = "its first progress line" if record.trigger is Trigger.EXIT else "its fault"
        return f"the job ended too soon after {baseline} for its memory growth to be measured"
    return None


def find_runtime_mismatch(expected: ExpectedRuntime, record: Record) -> str | None:
    for module, directory in expected.origins.items():
        for file in record.imports.get(module, ()):
            if not PurePosixPath(file).is_relative_to(" ".join(directory.split())):  # the probe collapses whitespace
                return f"the job imported {module} from {file}, not from the build under test in {directory}"
    if expected.required and record.imports.keys().isdisjoint(expected.required):
        return f"the job was not seen to import {' or '.join(expected.required)}, so it does not test this build"
    if hardware := expected.hardware:
        for process in record.processes:
            if process.used and hardware not in process.used:
                return f"{process.name} ran on {process.used[0]}, not on {hardware}"
        # A job that fails early may not reach its first use of the device.
        if record.has_succeeded and hardware.device != "cpu" and not any(process.used for process in record.processes):
            return f"no rank was seen to use {hardware}"
    return None


def find_timing_uncertainty(contract: Contract, record: Record) -> str | None:
    """Return why the record does not prove that the job met its deadlines."""
    if not isinstance(contract, Survives) and (record.fair_s or 0) > contract.within + _MAX_DETECTION_LAG_S:
        return "the supervisor was not running at the deadline, so it cannot tell whether the exit was in time"
    for overrun in record.overruns:
        if not overrun.is_explained:
            return (
                f"the job took {overrun.wall_s:.2f} s where --{overrun.limit} is {overrun.limit_s:g} s. The machine"
                f" was busy, but that is known to account for only {overrun.delay_s:.2f} s; run it with less load"
            )
    return None


def _is_unaffected_at_exit(record: Record) -> bool:
    """A job that has finished its work is right to succeed, unless it hides that the fault's target has failed."""
    if not (record.fault and record.is_fault_at_exit):
        return False
    fault_pid, all_ranks = record.fault.pid, record.injections[-1].all_ranks
    targets = (p for p in record.processes if p.pid == fault_pid or (all_ranks and p.rank is not None))
    has_target_failed = any(target.ended_s is not None and target.status != 0 for target in targets)
    return record.has_exited and not has_target_failed and not any(process.status for process in record.awaited)


def _describe_missing_trigger(record: Record) -> str:
    trigger = _TRIGGER_DESCRIPTIONS.get(record.trigger, "the fault")
    if not record.has_exited:
        return f"{trigger} had not come after {record.verdict_s:.1f} s ({record.ending})"
    exited = [process for process in record.launched if process.ended_s is not None]
    process = max(exited, key=lambda process: bool(process.status))
    description = f"{process.name} {describe_exit(process.status)} before {trigger}"
    error_line = _get_last_error_line(process, record) if process.status else None
    return f"{description}: {error_line}" if error_line else description


def _get_last_error_line(process: Process, record: Record) -> str | None:
    names = ("stderr", f"rank{process.rank}.stderr", f"node{process.node}.stderr")
    lines = [line for stream in record.streams if stream.name in names for line in stream.tail.strip().splitlines()]
    error_lines = [line for line in lines if re.search(r"\w(Error|Exception): ", line)] or lines
    return error_lines[-1].strip()[:200] if error_lines else None
