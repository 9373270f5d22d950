"""Quotes the exception that is a run's root cause, and lists the other exceptions and the launchers' attributions."""

import re
from collections.abc import Callable, Iterator

from failstop.analysis.diagnosis.failures import Origin, build_exception_failure
from failstop.analysis.diagnosis.wording import describe_processes, format_exception
from failstop.model.events import BlameReported, Event, ExceptionInfo, ExceptionRaised, Handling
from failstop.model.frames import Stack
from failstop.model.record import Process, Record
from failstop.model.root_cause import CauseKind, RootCause
from failstop.reports.sections import Section, indent_lines, limit_lines
from failstop.reports.stacks import format_collapsed_stack, format_full_stack

HANDLING_DESCRIPTIONS = {
    Handling.UNCAUGHT: "uncaught",
    Handling.LOST: "lost in a thread, task or queue",
    Handling.CLEANUP: "seen during cleanup",
    Handling.EXIT: "caught before sys.exit",
    Handling.LOGGED: "caught",
}
_MAX_MESSAGE_LINE_COUNT = 20
_MAX_MESSAGE_LINE_LENGTH = 500
_MAX_ROW_COUNT = 6


def find_event_process(record: Record, event: Event) -> Process:
    """Return a substitute with the pid and rank of `event` if the record does not have its process."""
    return record.find_process(event.pid) or Process(pid=event.pid or 0, parent=0, rank=event.rank, started_s=0)


def list_distinct_exceptions(record: Record) -> list[ExceptionRaised]:
    """Return each exception of a process once. A process may log an exception before it dies of it."""
    events: dict[object, ExceptionRaised] = {}
    for event in record.list_events(ExceptionRaised):
        key = _get_identity(event)
        if key not in events or event.handling is not Handling.LOGGED:
            events[key] = event
    return list(events.values())


def find_cause_exception(record: Record, cause: RootCause | None) -> ExceptionRaised | None:
    if not (cause and cause.exception):
        return None
    events = [event for event in record.list_events(ExceptionRaised) if cause.pid in (event.pid, None)]
    process = record.find_process(cause.pid)
    if process and (snapshot := process.snapshot) and (handled := snapshot.handled_exception):
        events.append(ExceptionRaised(at_s=snapshot.at_s, pid=cause.pid, handling=Handling.CLEANUP, exception=handled))
    matches = [event for event in events if format_exception(event.exception) == cause.exception]
    return next((event for event in matches if event.at_s == cause.at_s), matches[0] if matches else None)


def build_traceback_section(record: Record, event: ExceptionRaised) -> Section:
    thread_note = f" in thread {event.thread}" if event.thread else ""
    title = (
        f"exception of {find_event_process(record, event).name}{thread_note}"
        f" ({HANDLING_DESCRIPTIONS[event.handling]}), innermost frame first"
    )
    collapsed, uncollapsed = _format_chain(event, format_collapsed_stack), _format_chain(event, format_full_stack)
    return Section(title, list(collapsed), list(uncollapsed))


def build_other_exception_sections(record: Record, cause: RootCause | None) -> Iterator[Section]:
    cause_event = find_cause_exception(record, cause)
    consequences: list[ExceptionRaised] = []
    others: list[ExceptionRaised] = []
    for event in list_distinct_exceptions(record):
        if not cause_event or _get_identity(event) != _get_identity(cause_event):
            (consequences if _is_consequence(record, event, cause) else others).append(event)
    if consequences:
        yield Section("consequences", _list_grouped_exceptions(record, consequences))
    if others:
        yield Section("other exceptions" if cause_event else "exceptions", _list_grouped_exceptions(record, others))


def build_blame_section(record: Record) -> Section | None:
    lines = [f"{describe_blame(record, event)}: {event.line.strip()}" for event in record.list_events(BlameReported)]
    return Section("attributions", limit_lines(list(dict.fromkeys(lines)), _MAX_ROW_COUNT)) if lines else None


def describe_blame(record: Record, event: BlameReported) -> str:
    target = find_event_process(record, event).name if event.rank is None else f"rank {event.rank}"
    return f"{event.launcher} named {target} as the cause"


def _get_identity(event: ExceptionRaised) -> object:
    return event.pid, event.exception.type, event.exception.message


def _format_chain(event: ExceptionRaised, format_stack: Callable[[Stack], list[str]]) -> Iterator[str]:
    yield from _format_message(event.exception)
    yield from indent_lines(format_stack(event.exception.stack))
    if event.origin:
        yield "its chain of exceptions started with:"
        yield from _format_message(event.origin)
        yield from indent_lines(format_stack(event.origin.stack))


def _format_message(exception: ExceptionInfo) -> list[str]:
    first_line, *other_lines = f"{exception.type}: {exception.message.strip()}".removesuffix(": ").splitlines()
    lines = limit_lines([first_line, *(f"| {line}" for line in other_lines)], _MAX_MESSAGE_LINE_COUNT)
    return [line[:_MAX_MESSAGE_LINE_LENGTH] for line in lines]


def _is_consequence(record: Record, event: ExceptionRaised, cause: RootCause | None) -> bool:
    """Return whether `event` reports the failure of another process, and the root cause is known."""
    if not cause or cause.kind is CauseKind.UNKNOWN or event.pid == cause.pid:
        return False
    return build_exception_failure(find_event_process(record, event), event).origin is not Origin.OWN


def _list_grouped_exceptions(record: Record, events: list[ExceptionRaised]) -> list[str]:
    """Return one line for each group of exceptions that differ only in numbers, such as ports and pids."""
    groups: dict[str, list[ExceptionRaised]] = {}
    for event in events:
        groups.setdefault(re.sub(r"\d+", "0", _format_headline(event)), []).append(event)
    lines = []
    for group in groups.values():
        processes = {event.pid: find_event_process(record, event) for event in group}
        lines.append(f"{describe_processes(list(processes.values()))}: {_format_headline(group[0])}")
    return limit_lines(lines, _MAX_ROW_COUNT)


def _format_headline(event: ExceptionRaised) -> str:
    headline = re.sub(r": \W+$", "", format_exception(event.exception))  # torchrun's message starts with a rule of "="
    return headline if event.handling is Handling.UNCAUGHT else f"{headline} ({HANDLING_DESCRIPTIONS[event.handling]})"
