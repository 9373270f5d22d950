"""The true cause of a run: read from labels.toml or jobs.toml, or derived from its injection."""

import re
import signal
from pathlib import Path, PurePosixPath

import msgspec

from failstop.analysis.diagnosis.job import JobIndex
from failstop.model.events import PointReached, SignalSent
from failstop.model.faults import FaultKind
from failstop.model.injection import Injection
from failstop.model.record import Process, Record
from failstop.model.root_cause import CauseKind
from failstop.model.text import get_signal_name

DIRECTORY = Path(__file__).resolve().parent
NO_PROCESS = "none"


class AcceptedCause(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    kind: CauseKind
    process: str | None = None  # a selector of `select_processes`, or NO_PROCESS; None accepts any answer
    text: str = ""  # a pattern for whole words of the description: the exception's type or the signal's name


class Label(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    reason: str
    accepted: tuple[AcceptedCause, ...]  # equally true answers; empty if no CauseKind describes the cause


class LabelledJob(Label, frozen=True):
    arguments: str
    signature: str


def load_arm_labels() -> dict[str, Label]:
    return msgspec.toml.decode((DIRECTORY / "labels.toml").read_bytes(), type=dict[str, Label])


def load_jobs() -> dict[str, LabelledJob]:
    return msgspec.toml.decode((DIRECTORY / "jobs.toml").read_bytes(), type=dict[str, LabelledJob])


def derive_injection_label(record: Record) -> Label:
    """Return the label of a run that has exactly one injection."""
    [injection] = record.injections
    match injection.kind:
        case FaultKind.SIGNAL:
            accepted = _list_signal_causes(record, injection)
        case FaultKind.RAISE:
            accepted = [AcceptedCause(CauseKind.EXCEPTION, "target", "RuntimeError")]
        case FaultKind.EXIT0:
            accepted = [AcceptedCause(CauseKind.EXIT, "target")]
        case FaultKind.OOM:
            accepted = [AcceptedCause(CauseKind.SIGNAL, "target", "SIGKILL")]
        case FaultKind.SHM_FULL | FaultKind.DISK_FULL:
            accepted = [
                AcceptedCause(CauseKind.ENVIRONMENT, NO_PROCESS),
                AcceptedCause(CauseKind.EXCEPTION, "at-point", "RuntimeError|OSError"),
                AcceptedCause(CauseKind.EXCEPTION, "worker", "RuntimeError|OSError"),  # all ranks share the file system
            ]
        case FaultKind.NODE_LOSS:
            accepted = [
                AcceptedCause(CauseKind.ENVIRONMENT, NO_PROCESS),
                AcceptedCause(CauseKind.ENVIRONMENT, "lost-node"),
                AcceptedCause(CauseKind.SIGNAL, "lost-node", "SIGKILL"),
            ]
        case FaultKind.LINK_CUT:
            accepted = [AcceptedCause(CauseKind.ENVIRONMENT, NO_PROCESS)]
        case _:
            raise ValueError(f"the fault kind {injection.kind} has no rule in derive_injection_label")
    return Label(f"The injection is {injection.spec}.", tuple(accepted))


def _list_signal_causes(record: Record, injection: Injection) -> list[AcceptedCause]:
    if injection.signal == signal.SIGSTOP:
        return [AcceptedCause(CauseKind.STOPPED, "target")]
    name = get_signal_name(injection.signal)
    accepted = [AcceptedCause(CauseKind.SIGNAL, "target", name)]
    if injection.signal == signal.SIGINT:
        accepted.append(AcceptedCause(CauseKind.EXCEPTION, "target", "KeyboardInterrupt"))
    if injection.launcher and injection.signal != signal.SIGKILL and not _is_python(record.launched[0]):
        # Such a launcher has no probe, so only the signals that it forwards can be observed.
        accepted += [AcceptedCause(CauseKind.SIGNAL, process, name) for process in (NO_PROCESS, "outside-ranks")]
    return accepted


def _is_python(process: Process) -> bool:
    return PurePosixPath(process.command.partition(" ")[0]).name.startswith("python")


def select_processes(record: Record, selector: str) -> list[Process]:
    """Return the processes of the complete `record` that `selector` accepts."""
    children = [
        process
        for process in record.processes
        if not process.is_helper and any(process.parent == parent.pid for parent in record.launched)
    ]
    match selector.split(":", 1):
        case ["main"]:
            return record.launched
        case ["child"]:
            return children
        case ["last-child"]:
            return children[-1:]
        case ["rank", rank]:
            return [process for process in record.processes if process.rank == int(rank)]
        case ["worker"]:
            return [process for process in record.processes if process.worker is not None]
        case ["outside-ranks"]:
            return [process for process in record.processes if JobIndex(record).get_owning_rank(process) is None]
        case ["target" | "marker"]:  # of the injection, or the caller of mark("fault")
            pids = [record.fault.pid] if record.fault else []
        case ["at-point"]:
            pids = [event.pid for event in record.list_events(PointReached)]
        case ["lost-node"]:
            pids = [event.pid for event in record.list_events(SignalSent) if event.signal == signal.SIGKILL]
        case ["logged", name]:  # the job has printed "NAME: pid PID"
            output = "\n".join(stream.tail for stream in record.streams)
            pids = [int(pid) for pid in re.findall(rf"{re.escape(name)}: pid (\d+)", output)]
        case _:
            raise ValueError(f"there is no process selector {selector!r}")
    # A process that lived between two scans of the process tree is not in the record.
    processes = [record.find_process(pid) or Process(pid=pid, started_s=0.0) for pid in pids if pid is not None]
    return processes + [wrapper for process in processes for wrapper in _list_wrappers(record, process)]


def _list_wrappers(record: Record, process: Process) -> list[Process]:
    """Return the ancestors of `process` that have its rank, such as a shell script."""
    if process.rank is None or process.worker is not None:
        return []
    return [ancestor for ancestor in JobIndex(record).list_ancestors(process) if ancestor.rank == process.rank]
