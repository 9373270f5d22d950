"""Fires a plan's injections in order. The last one is the fault that starts the clock."""

from collections.abc import Sequence

from failstop.model.events import ProbeLoaded
from failstop.model.injection import Injection
from failstop.model.plan import Plan
from failstop.model.record import Fault, Process
from failstop.supervisor.errors import Aborted
from failstop.supervisor.faults.actions import FaultContext
from failstop.supervisor.faults.injector import Injector
from failstop.supervisor.faults.probe_channel import MessageKind, ProbeMessage
from failstop.supervisor.faults.wakeups import WAKEUP_SIGNAL


def build_probe_config(plan: Plan) -> dict[str, str]:
    """Return the variable that configures the probe. Its value is a list of NAME=NUMBER items."""
    injections = plan.injections
    if not (plan.job.counts_events or any(injection.needs_probe for injection in injections)):
        return {}
    conditions = (injection.condition for injection in injections)
    items = [f"{condition.counter}={condition.count}" for condition in conditions if condition.counter]
    if any(_needs_wakeup(index, injection) for index, injection in enumerate(injections)):
        items.append(f"wakeup_signal={WAKEUP_SIGNAL}")
    if plan.job.counts_events:
        items.append("totals=1")
    return {"FAILSTOP_INJECT": " ".join(items)}


def _needs_wakeup(index: int, injection: Injection) -> bool:
    """Return whether the target of an in-process fault may be running, and not blocked at the injection point."""
    is_counted_elsewhere = injection.has_child_target and not injection.point_properties.is_counted_in_child
    has_other_target = injection.launcher or injection.all_ranks or is_counted_elsewhere
    is_blocked = index == 0 and injection.condition.counter and not has_other_target
    return injection.properties.in_process and not is_blocked


class InjectionQueue:
    def __init__(self, injections: Sequence[Injection], context: FaultContext) -> None:
        self.injected_faults: dict[int, Fault] = {}  # by the index of the injection
        self._context = context
        self._injectors = [Injector(index, injection, context) for index, injection in enumerate(injections)]
        self._pending = list(self._injectors)

    @property
    def earlier_faults(self) -> list[Fault]:
        return [fault for index, fault in self.injected_faults.items() if index < len(self._injectors) - 1]

    @property
    def final_fault(self) -> Fault | None:
        return self.injected_faults.get(len(self._injectors) - 1)

    @property
    def pending_index(self) -> int:
        return len(self._injectors) - len(self._pending)

    @property
    def pending_injection(self) -> Injection | None:
        return self._pending[0].injection if self._pending else None

    @property
    def is_last_pending(self) -> bool:
        return len(self._pending) == 1

    @property
    def is_point_reached(self) -> bool:
        return bool(self._pending) and self._pending[0].is_point_reached

    @property
    def is_awaiting_probe(self) -> bool:
        """Whether the next injection has been applied, and not yet confirmed."""
        return bool(self._pending) and self._pending[0].has_target

    @property
    def trigger_pattern(self) -> str | None:
        return self._pending[0].injection.condition.line_pattern if self._pending else None

    @property
    def is_final_fault_immediate(self) -> bool:
        """Whether the next injection is the last one, and takes effect without the probe."""
        return self.is_last_pending and not self._pending[0].injection.properties.in_process

    def handle_message(self, message: ProbeMessage) -> None:
        if not self._injectors:
            return
        if not self._context.probe_pids:
            self._context.events.add_event(ProbeLoaded(at_s=message.at_s, pid=message.pid, rank=message.rank))
        self._context.probe_pids.add(message.pid)
        if message.kind is MessageKind.DATA_LOADER:
            self._context.data_loader_pids.add(message.pid)
        if message.kind is MessageKind.DEFERRED:
            self._context.tree.send_signal(message.pid, WAKEUP_SIGNAL)
            self._context.wakeups.schedule_repeats(message.pid)
        if message.kind is MessageKind.REACHED:
            self._context.waiting_pids.append(message.pid)
        if message.kind in (MessageKind.COUNT, MessageKind.REACHED):
            for injector in self._pending:
                if injector.record_count(message):
                    break  # a later injection with the same point waits for another process to reach it
        if message.kind is MessageKind.INJECTED and self._pending:
            self._advance_queue(self._pending[0].confirm_fault(message.at_s, message.pid))

    def get_seconds_until_due(self, now: float) -> float | None:
        return self._pending[0].get_seconds_until_due(now) if self._pending else None

    def find_due_target(self, now: float, trigger_line_seen: bool) -> Process | None:
        return self._pending[0].find_due_target(now, trigger_line_seen) if self._pending else None

    def inject_fault(self, target: Process) -> None:
        self._advance_queue(self._pending[0].inject_fault(target))

    def share_injection(self, is_restart: bool = False) -> None:
        """Another machine applies the next injection. With `is_restart`, this one's ranks replace those that got it."""
        self._pending[0].share_fault(is_restart)

    def skip_injection(self, fault: Fault | None, is_restart: bool = False) -> None:
        """Another machine has applied the next injection. Only the controller needs its `fault`."""
        self.share_injection(is_restart)
        if fault:
            self._advance_queue(fault)
        else:
            del self._pending[0]

    def resume_waiting_processes(self) -> None:
        """Resume the processes that are blocked at an injection point, and maintain the faults that last."""
        self._context.wakeups.repeat_signals()  # first, so that no reply below counts as an unread fault request
        while self._context.waiting_pids:
            self._context.channel.resume_process(self._context.waiting_pids.pop())
        for injector in self._injectors:
            injector.maintain_fault()

    def check_probe_is_loadable(self) -> None:
        """Abort now, and not after the start-up timeout or a whole training run."""
        injection = self.pending_injection
        if not (injection and (injection.condition.counter or injection.properties.in_process)):
            return
        for member in self._context.tree.members.values():
            if member.has_replaced_path and (member.process.rank is not None or not self._context.probe_pids):
                raise Aborted(
                    f"PYTHONPATH was replaced for `{member.process.command[:100]}`, which keeps out the probe that"
                    f" {injection.spec} needs; have the wrapper extend it, as in PYTHONPATH=src:$PYTHONPATH"
                )

    def record_final_counts(self) -> None:
        if self._pending:
            self._pending[0].record_final_counts()

    def _advance_queue(self, fault: Fault | None) -> None:
        if fault:
            self.injected_faults[self.pending_index] = fault
            del self._pending[0]
