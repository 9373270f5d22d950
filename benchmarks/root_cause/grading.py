"""Hides the declared fault of a record, and grades the analysis's answer against a label."""

import re
from copy import replace
from enum import StrEnum

from labels import NO_PROCESS, AcceptedCause, Label, select_processes

from failstop.analysis.diagnosis.job import JobIndex
from failstop.model import events
from failstop.model.faults import Trigger
from failstop.model.record import Process, Record
from failstop.model.root_cause import CauseKind, RootCause

HIDDEN_EVENTS = (
    events.ProbeLoaded,
    events.PointCounted,
    events.PointReached,
    events.FaultRequested,
    events.FaultInjected,
    events.SignalSent,
    events.LineMatched,
)


class Grade(StrEnum):
    RIGHT = "right"
    UNKNOWN = "unknown"
    WRONG = "wrong"


def hide_fault(record: Record) -> Record:
    """Return a copy of `record` without the injections, the job's mark, and the fields that derive from them."""
    return replace(
        record,
        trigger=Trigger.EXIT,
        fault=None,
        earlier_faults=[],
        injections=(),
        matches={},
        fair_s=None,
        events=[event for event in record.events if not isinstance(event, HIDDEN_EVENTS)],
        processes=[replace(process, excused=False) for process in record.processes],
        memory=replace(record.memory, at_fault=None, peak_after_fault=None),
    )


def grade_answer(answer: RootCause | None, label: Label, record: Record) -> Grade:
    """`record` is the complete one, in which the selectors of `label` find their processes."""
    if answer is None:
        return Grade.UNKNOWN
    if any(_matches_cause(answer, cause, record) for cause in label.accepted):
        return Grade.RIGHT
    return Grade.UNKNOWN if answer.kind is CauseKind.UNKNOWN else Grade.WRONG


def _matches_cause(answer: RootCause, cause: AcceptedCause, record: Record) -> bool:
    if answer.kind is not cause.kind:
        return False
    if cause.text and not re.search(rf"\b(?:{cause.text})\b", answer.description):
        return False
    if cause.process is None:
        return True
    if cause.process == NO_PROCESS:
        return answer.pid is None and answer.rank is None
    return any(_names_process(answer, process, record) for process in select_processes(record, cause.process))


def _names_process(answer: RootCause, process: Process, record: Record) -> bool:
    if answer.pid is None:
        return answer.rank is not None and answer.rank == process.rank and process.worker is None
    return answer.pid == process.pid and answer.rank in (None, JobIndex(record).get_owning_rank(process))
