"""The interface of a collector."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from failstop.model.needs import Need
from failstop.model.plan import Plan
from failstop.model.record import Record, Unchecked
from failstop.model.redaction import Redactor
from failstop.supervisor.faults.probe_channel import ProbeChannel
from failstop.supervisor.processes.tree import ProcessTree, Usage
from failstop.supervisor.sandbox import Sandbox


@dataclass(frozen=True)
class CollectorContext:
    plan: Plan
    record: Record  # collectors write their evidence to it
    sandbox: Sandbox
    tree: ProcessTree
    channel: ProbeChannel
    redactor: Redactor
    sleep: Callable[[float], None]  # raises ShutdownRequested if the supervisor has to stop
    read_reports: Callable[[], bool]  # enters the probe's new reports in the record, and returns whether there were any


class Collector:
    """Override the methods that apply. An exception makes `check` unchecked, and leaves the verdict intact."""

    check: ClassVar[str]
    need: ClassVar[Need | None] = None

    def __init__(self, context: CollectorContext) -> None:
        self.context, self.record = context, context.record

    def start_sampling(self) -> None:
        """Called before the job starts."""

    def take_sample(self, now: float, usage: Usage) -> None:
        """Called at each tick of the clock."""

    def collect_evidence(self) -> None:
        """Called at the verdict, while the job's remaining processes are still alive."""

    def clean_up(self) -> None:
        """Called after all of the job's processes have been killed."""

    def report_unchecked(self, reason: str) -> None:
        self.record.unchecked.append(Unchecked(self.check, self.need, reason))
