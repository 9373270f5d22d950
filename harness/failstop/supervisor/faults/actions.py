"""The table of fault actions: one class for each fault kind of model/faults.py."""

import contextlib
import signal
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import override

from failstop.model.causes import RAISED_MESSAGE
from failstop.model.events import SignalSent
from failstop.model.faults import FaultKind
from failstop.model.injection import Injection
from failstop.model.record import Process
from failstop.supervisor.event_log import EventLog
from failstop.supervisor.faults.probe_channel import ProbeChannel
from failstop.supervisor.faults.wakeups import WAKEUP_SIGNAL, WakeupRepeater
from failstop.supervisor.processes.tree import ProcessTree
from failstop.supervisor.sandbox import Sandbox

_OOM_HEADROOM_MIB = 64


@dataclass(frozen=True)
class FaultContext:
    """The state of a run that its injections share."""

    tree: ProcessTree
    channel: ProbeChannel
    sandbox: Sandbox
    events: EventLog
    is_remote: bool = False  # the launched process is an agent's command, and so a descendant of the job's launcher
    probe_pids: set[int] = field(default_factory=set)  # the processes that have loaded the probe
    data_loader_pids: set[int] = field(default_factory=set)  # those that have imported a DataLoader
    waiting_pids: list[int] = field(default_factory=list)  # those that are blocked at an injection point

    @cached_property
    def wakeups(self) -> WakeupRepeater:
        return WakeupRepeater(self.tree, self.channel)

    def has_probe(self, process: Process) -> bool:
        """A fork has the probe of its parent, whether or not it has sent a message."""
        if process.pid in self.probe_pids:
            return True
        parent = self.tree.find_process(process.parent or 0)
        return bool(parent and self.tree.is_fork(process) and self.has_probe(parent))

    def send_signal(self, process: Process, number: int) -> bool:
        """Return whether `process` was still running."""
        at_s = self.events.get_elapsed_seconds()
        if was_sent := self.tree.send_signal(process.pid, number):
            self.events.add_event(SignalSent(at_s=at_s, pid=process.pid, rank=process.rank, signal=int(number)))
        return was_sent


@dataclass
class FaultAction(ABC):
    injection: Injection
    context: FaultContext

    @abstractmethod
    def apply_fault(self, target: Process) -> bool:
        """Return False if `target` is exiting, so that another target has to be found."""

    def maintain_fault(self, target: Process) -> None:  # noqa: B027
        """Called at each poll after `apply_fault` has succeeded."""


class SignalAction(FaultAction):
    @override
    def apply_fault(self, target: Process) -> bool:
        if not self.context.send_signal(target, self.injection.signal):
            return False
        # Only a scheduler could end a stopped rank that has no launcher, so only its peers have to exit.
        if self.injection.signal == signal.SIGSTOP and target.parent is None and len(self.context.tree.launched) > 1:
            target.excused = True
        return True


class InProcessAction(FaultAction):
    """Asks the target's probe to call the function for this fault kind in probe/failstop_inject.py."""

    @override
    def apply_fault(self, target: Process) -> bool:
        self.context.channel.request_fault(target.pid, self.injection.kind, self.prepare_argument(target))
        if target.pid in self.context.waiting_pids:
            self.context.waiting_pids.remove(target.pid)
        else:
            self.context.send_signal(target, WAKEUP_SIGNAL)
            self.context.wakeups.schedule_repeats(target.pid)
        return True

    def prepare_argument(self, target: Process) -> str:
        return RAISED_MESSAGE


class RaiseAction(InProcessAction):
    @override
    def prepare_argument(self, target: Process) -> str:
        return f"{self.injection.exception_type or 'RuntimeError'} {RAISED_MESSAGE}"


class OomAction(InProcessAction):
    _is_limit_lifted = False

    @override
    def prepare_argument(self, target: Process) -> str:
        """Lower the memory limit, and make `target` the OOM killer's choice. Return the MiB that it must allocate."""
        cgroup = self.context.sandbox.cgroup
        assert cgroup
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            Path(f"/proc/{target.pid}/oom_score_adj").write_text("1000")
        limit_mib = cgroup.read_usage_mib() + _OOM_HEADROOM_MIB
        cgroup.set_limit(limit_mib)
        return str(limit_mib)

    @override
    def maintain_fault(self, target: Process) -> None:
        """Lift the limit once `target` has exited, so that no other process is killed."""
        if target.ended_s is not None and not self._is_limit_lifted:
            assert self.context.sandbox.cgroup
            self.context.sandbox.cgroup.set_limit(None)
            self._is_limit_lifted = True


class ShmFullAction(FaultAction):
    @override
    def apply_fault(self, target: Process) -> bool:
        self.maintain_fault(target)
        return True

    @override
    def maintain_fault(self, target: Process) -> None:
        assert self.context.sandbox.private_shm
        self.context.sandbox.private_shm.fill_free_space()


class DiskFullAction(FaultAction):
    @override
    def apply_fault(self, target: Process) -> bool:
        assert self.context.sandbox.full_disk
        self.context.sandbox.full_disk.fill_directory(self.injection)
        return True


class LinkCutAction(FaultAction):
    @override
    def apply_fault(self, target: Process) -> bool:
        assert self.context.sandbox.veth
        self.context.sandbox.veth.cut_link()
        return True


class NodeLossAction(LinkCutAction):
    @override
    def apply_fault(self, target: Process) -> bool:
        """The link is cut first, so that no FIN or RST of the killed processes reaches the other node."""
        super().apply_fault(target)
        self.context.tree.scan_processes(self.context.events.get_elapsed_seconds())
        for process in self.context.tree.list_family(target):
            process.excused = True
            self.context.send_signal(process, signal.SIGKILL)
        return True


FAULT_ACTIONS: Mapping[FaultKind, type[FaultAction]] = {
    FaultKind.SIGNAL: SignalAction,
    FaultKind.RAISE: RaiseAction,
    FaultKind.EXIT0: InProcessAction,
    FaultKind.OOM: OomAction,
    FaultKind.CUDA_OOM: InProcessAction,
    FaultKind.CUDA_ASSERT: InProcessAction,
    FaultKind.SHM_FULL: ShmFullAction,
    FaultKind.DISK_FULL: DiskFullAction,
    FaultKind.NODE_LOSS: NodeLossAction,
    FaultKind.LINK_CUT: LinkCutAction,
}
