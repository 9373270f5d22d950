"""Lists the faults, exceptions, signals, attributions and exits of a run in the order of their times."""

from collections.abc import Iterator

from failstop.analysis.diagnosis.wording import describe_processes
from failstop.model.events import BlameReported, KillCalled, SignalReceived, TimeoutReported
from failstop.model.record import Process, Record, StopReason
from failstop.model.text import describe_exit, get_signal_name
from failstop.reports.exceptions import (
    HANDLING_DESCRIPTIONS,
    describe_blame,
    find_event_process,
    list_distinct_exceptions,
)
from failstop.reports.sections import Section, limit_lines

_MAX_ROW_COUNT = 24
_MIN_MERGED_COUNT = 4

type _Row = tuple[float, str]


def build_timeline_section(record: Record) -> Section:
    rows = [(0.0, "launch")]
    if record.progress_s is not None:
        rows.append((record.progress_s, "the last line of progress"))
    rows += [(fault.at_s, f"fault: {fault.note}") for fault in record.earlier_faults]
    if record.fault:
        rows.append((record.fault.at_s, f"fault: {record.fault.note or 'the job reached its mark'}"))
    rows += [(event.at_s, describe_blame(record, event)) for event in record.list_events(BlameReported)]
    rows += _merge_process_events(record)
    rows.sort(key=lambda row: row[0])
    fair_time_note = ""
    if record.fair_s is not None and record.ending is StopReason.DEADLINE:
        fair_time_note = f", {record.fair_s:.2f} s after the fault on the fair clock"
    rows.append((record.verdict_s, f"verdict ({record.ending}{fair_time_note})"))
    return Section("timeline", limit_lines([f"{at_s:7.2f} s  {text}" for at_s, text in rows], _MAX_ROW_COUNT))


def _merge_process_events(record: Record) -> Iterator[_Row]:
    """Of a series of equal events, the first keeps its own row, and the others share one."""
    occurrences_by_text: dict[str, list[tuple[float, Process]]] = {}
    for at_s, process, text in sorted(_list_process_events(record), key=lambda event: event[0]):
        occurrences_by_text.setdefault(text, []).append((at_s, process))
    for text, occurrences in occurrences_by_text.items():
        separate_count = len(occurrences) if len(occurrences) < _MIN_MERGED_COUNT else 1
        yield from ((at_s, f"{process.name} {text}") for at_s, process in occurrences[:separate_count])
        if merged := occurrences[separate_count:]:
            processes = list({process.pid: process for _, process in merged}.values())
            yield merged[0][0], f"{describe_processes(processes)} {text}, the last at {merged[-1][0]:.2f} s"


def _list_process_events(record: Record) -> Iterator[tuple[float, Process, str]]:
    for raised in list_distinct_exceptions(record):
        text = f"raised {raised.exception.type} ({HANDLING_DESCRIPTIONS[raised.handling]})"
        yield raised.at_s, find_event_process(record, raised), text
    for event in record.events:
        match event:
            case SignalReceived():
                yield event.at_s, find_event_process(record, event), f"handled {get_signal_name(event.signal)}"
            case TimeoutReported():
                yield event.at_s, find_event_process(record, event), "reported the timeout of a collective"
            case KillCalled() if target := record.find_process(abs(event.target)):
                sender = find_event_process(record, event)
                yield event.at_s, target, f"got {get_signal_name(event.signal)} from {sender.name}"
    for process in record.processes:
        if process.has_role and process.ended_s is not None:
            yield process.ended_s, process, describe_exit(process.status)
