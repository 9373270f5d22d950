"""Finds the files that the job has left in /dev/shm."""

from typing import override

from failstop.model.contracts import Finding
from failstop.model.needs import Need
from failstop.supervisor.collectors.base import Collector
from failstop.supervisor.processes.tree import Usage


class ShmCollector(Collector):
    check, need = Finding.SHM_LEAK, Need.NAMESPACES

    @override
    def start_sampling(self) -> None:
        if shm := self.context.sandbox.shm:
            shm.start_run()

    @override
    def take_sample(self, now: float, usage: Usage) -> None:
        if shm := self.context.sandbox.shm:
            shm.sample_files(self.context.tree.members.keys())

    @override
    def collect_evidence(self) -> None:
        if shm := self.context.sandbox.shm:
            leftovers = shm.find_leftovers(self._get_job_pids())
            self.record.shm_left = leftovers.leaked
            if names := ", ".join(leftovers.unattributed[:4]):
                self.report_unchecked(f"{names} appeared in /dev/shm, and may be another process's")

    @override
    def clean_up(self) -> None:
        if shm := self.context.sandbox.shm:
            self.record.shm_removed = shm.remove_temporary_files(self._get_job_pids())

    def _get_job_pids(self) -> set[int]:
        return {process.pid for process in self.record.processes}
