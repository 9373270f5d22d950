"""Samples the job's resident memory into a curve of bounded size."""

from typing import override

from failstop.model.contracts import Finding
from failstop.model.faults import Trigger
from failstop.supervisor.collectors.base import Collector
from failstop.supervisor.processes.tree import Usage

_MAX_POINT_COUNT = 600


class MemoryCollector(Collector):
    check = Finding.MEMORY_GROWTH
    _min_interval_s = 0.0

    @override
    def take_sample(self, now: float, usage: Usage) -> None:
        record, memory = self.record, self.record.memory
        if not usage.resident_mib:
            return
        if memory.at_fault is not None:
            memory.peak_after_fault = max(memory.peak_after_fault or 0.0, usage.resident_mib)
        elif record.fault or (record.trigger is Trigger.EXIT and record.progress_s is not None):
            memory.at_fault = usage.resident_mib
        if not memory.curve or now - memory.curve[-1][0] >= self._min_interval_s:
            memory.curve.append((round(now, 3), round(usage.resident_mib, 1)))
        if len(memory.curve) > _MAX_POINT_COUNT:
            del memory.curve[1::2]
            self._min_interval_s = now / len(memory.curve)
