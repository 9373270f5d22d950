"""Lists the collectives that the ranks of a run have not finished."""

from failstop.analysis.diagnosis.wording import describe_processes
from failstop.model.record import Collective, Process, Record
from failstop.reports.sections import Section

_MAX_ROW_COUNT = 12


def build_collective_section(record: Record) -> Section | None:
    """Return a row for each distinct collective, the one with the fewest ranks first. None if none is pending."""
    processes_by_text: dict[str, list[Process]] = {}
    has_pending = False
    for process in record.processes:
        if not (process.snapshot and (entries := process.snapshot.collectives)):
            continue
        texts = [_describe_collective(entry) for entry in entries if entry.is_pending]
        has_pending |= bool(texts)
        last_entry = max(entries, key=lambda entry: entry.started_s)
        for text in dict.fromkeys(texts or [f"none; the last was {_describe_collective(last_entry)}"]):
            processes_by_text.setdefault(text, []).append(process)
    if not has_pending:
        return None
    rows = sorted(processes_by_text.items(), key=lambda row: (len(row[1]), row[1][0].rank or 0))
    lines = [f"{describe_processes(processes)}: {text}" for text, processes in rows]
    if len(lines) > _MAX_ROW_COUNT + 1:  # the last row has the majority
        lines[_MAX_ROW_COUNT - 1 : -1] = [f"... {len(lines) - _MAX_ROW_COUNT} more"]
    return Section("pending collectives", lines)


def _describe_collective(entry: Collective) -> str:
    sequence_name = "point-to-point sequence" if entry.is_point_to_point else "sequence"
    thread_note = f", in thread {entry.thread}" if entry.thread else ""
    operation = f"{entry.operation} of {entry.sizes}" if entry.sizes else entry.operation
    return f"group {entry.group}, {sequence_name} {entry.sequence}, {operation}{thread_note}"
