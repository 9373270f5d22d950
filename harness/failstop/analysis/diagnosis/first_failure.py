"""Finds the first failure in time, and tells it from the failures that it caused in other processes."""

import signal
from collections.abc import Iterator
from dataclasses import replace

from failstop.analysis.diagnosis.failures import PEER_ORIGINS, Failure, Origin, build_exception_failure, find_failure
from failstop.analysis.diagnosis.job import JobIndex
from failstop.analysis.diagnosis.waits import is_waiting_for_result
from failstop.analysis.diagnosis.wording import describe_processes
from failstop.model.events import Handling
from failstop.model.faults import Trigger
from failstop.model.record import Process
from failstop.model.root_cause import CauseKind, RootCause
from failstop.model.text import get_signal_name

# The supervisor may see an exit this much later than another process has reacted to it.
EXIT_LAG_S = 0.25
# Launchers that are not Python, such as mpiexec, send these without the probe's knowledge.
_CLEANUP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)


class FailureOrder:
    def __init__(self, job: JobIndex) -> None:
        self._job = job
        found = (find_failure(job, process) for process in job.record.processes if not process.is_helper)
        self._failures = {id(failure.process): failure for failure in found if failure}
        self._significance: dict[int, bool] = {}  # by the id() of the process
        significant = [failure for failure in self._failures.values() if self._is_significant(failure)]
        self.failures = sorted(significant, key=_get_sort_key)
        self.peer_errors = [failure for failure in self.failures if failure.origin in PEER_ORIGINS]

    def get_failure(self, process: Process) -> Failure | None:
        return self._failures.get(id(process))

    def find_first_failure(self) -> Failure | None:
        first = next((failure for failure in self.failures if not self.is_consequence(failure)), None)
        if not first or first.origin is Origin.UNSEEN:
            return None
        return self._find_remote_exception(first) or first

    def describe_failure(self, first: Failure) -> RootCause:
        """If several ranks got a request to terminate at once, it was for the job, and no rank is the cause."""
        if first.signal in (signal.SIGINT, signal.SIGTERM) and first.process.rank is not None:
            signalled = [
                failure.process
                for failure in self.failures
                if failure.signal == first.signal
                and failure.process.rank is not None
                and failure.at_s <= first.at_s + EXIT_LAG_S
            ]
            if len(signalled) > 1 and len(signalled) >= len(self._job.ranks):
                description = f"{describe_processes(signalled)} received {get_signal_name(first.signal)}"
                return RootCause(kind=CauseKind.SIGNAL, description=description, at_s=first.at_s)
        return first.to_root_cause(self._job)

    def _is_significant(self, failure: Failure) -> bool:
        if id(failure.process) not in self._significance:
            self._significance[id(failure.process)] = self._compute_significance(failure)
        return self._significance[id(failure.process)]

    def _compute_significance(self, failure: Failure) -> bool:
        """Jobs also run processes whose failures they tolerate. Such a process counts only if its parent reacts."""
        job, process = self._job, failure.process
        record, parent = job.record, job.get_parent(process)
        if record.trigger is Trigger.EXIT and record.fault and record.fault.pid == process.pid:
            return True
        if process.rank is not None:
            was_restarted = job.ranks[process.rank] is not process
            return not (was_restarted and record.has_succeeded)
        if not parent:
            return process.parent is None
        if process.is_python and not self._runs_python(parent):  # the job's program under a shell
            return not any(
                other.is_python and other.started_s > process.started_s for other in job.list_children(parent)
            )
        return self._has_parent_reacted(failure, parent)

    def _has_parent_reacted(self, failure: Failure, parent: Process) -> bool:
        process = failure.process
        is_worker = bool(process.title) or process.worker is not None
        if not (reaction := self.get_failure(parent)):
            is_blocked = parent.ended_s is None and not self._job.record.has_exited
            return is_blocked and is_worker and is_waiting_for_result(parent)
        if reaction.at_s < failure.at_s - EXIT_LAG_S or not self._is_significant(reaction):
            return False
        is_last_to_exit = process.ended_s is None or process.ended_s >= self._job.get_last_child_exit_time(parent)
        if reaction.origin in (Origin.CHILD, Origin.CONNECTION):
            return is_worker or is_last_to_exit
        if reaction.kind is CauseKind.EXIT:  # the parent has passed on the status
            return is_worker or (is_last_to_exit and not self._runs_python(parent))
        is_timeout = reaction.exception and "timed out" in reaction.exception.message
        return is_worker and failure.kind is CauseKind.STOPPED and bool(is_timeout)

    def _runs_python(self, process: Process) -> bool:
        """The command of a script with a #! line does not show its interpreter."""
        has_reported = process.finished_s is not None or self._job.get_exceptions(process)
        return process.is_python or bool(has_reported)

    def is_consequence(self, failure: Failure) -> bool:
        if failure.origin in PEER_ORIGINS:
            return True
        return any(self._is_caused_by(failure, other) for other in self._list_earlier_failures(failure))

    def _list_earlier_failures(self, failure: Failure) -> Iterator[Failure]:
        for other in self.failures:
            if other is not failure and other.at_s <= failure.at_s + (EXIT_LAG_S if other.is_exit else 0):
                yield other

    def _is_caused_by(self, failure: Failure, other: Failure) -> bool:
        job = self._job
        if other.origin is Origin.PEER_TIMEOUT and other.at_s <= failure.at_s:
            return not failure.is_reported_late  # the cause of a timeout precedes it
        if failure.origin is Origin.CONNECTION:
            return other.origin is Origin.OWN
        if failure.origin is Origin.CHILD or failure.kind is CauseKind.EXIT:
            if job.is_ancestor(failure.process, other.process):
                return not (other.is_exit and _has_outlived(other.process, failure.process))
            return failure.origin is Origin.CHILD and other.origin is Origin.OWN
        if failure.signal in _CLEANUP_SIGNALS:
            # The kernel signals a child that has asked for it when its parent dies, as spawn's ranks do.
            if other.signal and job.is_ancestor(other.process, failure.process):
                return not (failure.is_exit and other.is_exit and _has_outlived(other.process, failure.process))
            return other.process.ended_s is not None and other.process.ended_s < failure.at_s
        return False

    def _find_remote_exception(self, failure: Failure) -> Failure | None:
        """A DataLoader or a pool raises the exception of its worker again. Return the worker's."""
        if not (exception := failure.exception):
            return None
        for child in self._job.list_children(failure.process):
            for event in self._job.get_exceptions(child):
                original = event.exception
                is_same = original.type == exception.type and original.message[-200:] in exception.message
                if is_same and event.handling is not Handling.CLEANUP and event.at_s <= failure.at_s:
                    return replace(build_exception_failure(child, event), origin=Origin.OWN)
        return None


def _has_outlived(process: Process, other: Process) -> bool:
    return other.ended_s is not None and (process.ended_s is None or process.ended_s > other.ended_s)


def _get_sort_key(failure: Failure) -> tuple[float, bool]:
    """Exits that one poll has seen have equal times. A launcher's clean-up signals are then the later ones."""
    return failure.at_s, failure.signal == signal.SIGTERM
