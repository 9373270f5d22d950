"""Delays the start of a concurrent run until the machine has CPU time and memory for it."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from failstop.supervisor.linux import cpus, named_locks, resources
from failstop.supervisor.linux.named_locks import POLL_INTERVAL_S, NamedLock

_LARGE_JOB_BYTES = 3 << 30  # four IPEX ranks and their launcher
_TYPICAL_JOB_BYTES = 5 << 28
_MIN_IDLE_CORES = 0.4
_MAX_CONCURRENCY = 64


def get_max_concurrency(runs_per_core: int) -> int:
    memory_bound = resources.read_total_memory() // _TYPICAL_JOB_BYTES
    return max(1, min(runs_per_core * resources.count_cpus(), memory_bound, _MAX_CONCURRENCY))


def count_slots() -> int:
    return max(1, min(resources.count_cpus(), resources.read_total_memory() // _LARGE_JOB_BYTES))


class AdmissionController:
    """Each core has one slot, so that other load cannot block the session. Further runs need idle CPU time."""

    def __init__(self, session_directory: Path) -> None:
        self._session_directory = session_directory
        self._queue_lock = threading.Lock()  # keeps the runs of this process in order

    @contextlib.contextmanager
    def admit_run(self, is_cancelled: Callable[[], bool]) -> Iterator[None]:
        slot_count = count_slots()
        with self._queue_lock, named_locks.acquire_lock(self._session_directory, "admission"):
            while True:
                slot = self._try_acquire_slot(slot_count)
                if slot or is_cancelled() or _sample_spare_capacity():
                    break
        with slot or contextlib.nullcontext():
            yield

    def _try_acquire_slot(self, slot_count: int) -> NamedLock | None:
        for index in range(slot_count):
            if slot := named_locks.try_acquire(self._session_directory, f"slot {index}"):
                return slot
        return None


def _sample_spare_capacity() -> bool:
    """Sleep for one poll interval, and return whether the machine had capacity for another job during it."""
    idle_before_s = cpus.read_idle_seconds()
    time.sleep(POLL_INTERVAL_S)
    if resources.read_available_memory() < _LARGE_JOB_BYTES:
        return False
    idle_cores = (cpus.read_idle_seconds() - idle_before_s) / POLL_INTERVAL_S
    # Under a quota the idle CPUs may be the host's, so the load of every CPU is counted against the quota.
    unusable_cores = len(os.sched_getaffinity(0)) - resources.count_cpus()
    return idle_cores - unusable_cores >= _MIN_IDLE_CORES
