"""Explains how a run met the terms of its contract: the lines that matched, and the processes that were excused."""

from collections.abc import Iterator

from failstop.analysis.diagnosis.wording import describe_processes
from failstop.model.contracts import Contract, Fails, Graceful
from failstop.model.events import LineMatched
from failstop.model.faults import FaultKind
from failstop.model.patterns import Patterns, list_patterns
from failstop.model.record import Process, Record
from failstop.model.results import Result
from failstop.model.text import describe_exit, get_signal_name, is_death_by_signal


def describe_compliance(run: Result, record: Record) -> dict[str, str]:
    """Return the explanations by heading. Those that do not apply are absent or empty."""
    contract = run.contract
    explanations = {}
    if not isinstance(contract, Fails):
        explanations["Proof seen"] = "\n".join(_describe_matches(contract.proof, record))
    elif record.matches or contract.cause_signal:
        lines = [*_describe_matches(contract.error, record), *_describe_signal_deaths(contract.cause_signal, record)]
        explanations["Error seen"] = "\n".join(lines)
    if record.progress_after_fault is not None:
        explanations["Progress seen"] = _describe_progress(record.progress_after_fault, record)
    if isinstance(contract, Graceful) and record.has_exited:
        exits = (f"{process.name} {describe_exit(process.status)}" for process in record.awaited)
        explanations["Exit seen"] = "\n".join(exits)
    if run.shows:
        explanations["Signature seen"] = "\n".join(_describe_matches(run.shows.output, record))
    explanations["Excused"] = "\n".join(_describe_excused_processes(contract, record))
    return explanations


def _describe_matches(patterns: Patterns, record: Record) -> Iterator[str]:
    for pattern in list_patterns(patterns):
        if (line := record.matches.get(pattern)) is not None:
            yield _describe_line(line, record)


def _describe_progress(first_line: str, record: Record) -> str:
    return f"{_describe_line(first_line, record)}\nthe last line of progress came at {record.progress_s or 0:.2f} s"


def _describe_line(line: str, record: Record) -> str:
    event = next((event for event in record.list_events(LineMatched) if event.line.strip() == line.strip()), None)
    location = f"{event.source} at {event.at_s:.2f} s" if event else "the output"
    return f"in {location}: {line.strip()}"


def _describe_signal_deaths(signal_number: int | None, record: Record) -> Iterator[str]:
    if not signal_number:
        return
    for process in record.awaited:
        if is_death_by_signal(process.status, signal_number):
            yield (
                f"{process.name} {describe_exit(process.status)}; that exit status reports"
                f" {get_signal_name(signal_number)}, so no error message is required"
            )


def _describe_excused_processes(contract: Contract, record: Record) -> Iterator[str]:
    processes_by_reason: dict[str, list[Process]] = {}
    for process in record.processes:
        if process.excused:
            processes_by_reason.setdefault(_infer_excuse(process, contract, record), []).append(process)
    for reason, processes in processes_by_reason.items():
        yield f"{describe_processes(processes)} did not have to exit: {reason}"


def _infer_excuse(process: Process, contract: Contract, record: Record) -> str:
    """Return why `process` is excused. The record has only the flag."""
    if process.parent is not None and (parent := record.find_process(process.parent)) and parent.excused:
        return "the descendants of an excused process are excused too"
    if isinstance(contract, Fails) and contract.rank not in (None, process.rank):
        return f"the contract applies only to rank {contract.rank}"
    if process.state == "T":
        return "a rank that is frozen by SIGSTOP and has no launcher can be ended only by a scheduler"
    if any(injection.kind is FaultKind.NODE_LOSS for injection in record.injections):
        return "the processes of a lost node are killed by the injected fault"
    fault_note = f" ({record.fault.note})" if record.fault and record.fault.note else ""
    return f"the fault disabled it{fault_note}"  # an older record has no `injections`
