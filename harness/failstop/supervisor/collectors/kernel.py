"""Collectors for the kernel's OOM counter, and for the evidence that some kernels do not provide."""

from typing import override

from failstop.model.faults import Trigger
from failstop.model.needs import Need
from failstop.supervisor.collectors.base import Collector
from failstop.supervisor.linux import procfs
from failstop.supervisor.processes.crashes import is_status_relevant


class OomKillCollector(Collector):
    check, need = "oom-kills", Need.CGROUP

    @override
    def collect_evidence(self) -> None:
        if cgroup := self.context.sandbox.cgroup:
            self.record.oom_kills = cgroup.read_oom_kill_count()


class SchedstatCollector(Collector):
    check, need = "starvation", Need.SCHEDSTAT

    @override
    def collect_evidence(self) -> None:
        if not procfs.HAS_SCHEDSTAT:
            self.report_unchecked("this kernel does not report run-queue waits, so deadlines follow the wall clock")


class ExitStatusCollector(Collector):
    """Reports the exit statuses that are unknown, if a crash among them would have been the fault."""

    check = "exit-status"

    @override
    def collect_evidence(self) -> None:
        if self.record.trigger is not Trigger.EXIT or self.record.fault:
            return
        ranks = [process for process in self.record.processes if process.rank is not None]
        programs = [entry.program.process for entry in self.context.tree.wrapped.values() if is_status_relevant(entry)]
        exited = (process for process in (*ranks, *programs) if process.ended_s is not None)
        if names := list(dict.fromkeys(process.name for process in exited if process.status is None)):
            cause = "Linux before 6.15 gives it only to the parent"
            self.report_unchecked(f"the status of {', '.join(names[:4])} is unknown, because {cause}")
