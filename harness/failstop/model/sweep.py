"""The request of a sweep: a job, and the options from which those of each of its runs are derived."""

import signal
from collections.abc import Mapping, Sequence, Set
from copy import replace
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from failstop.model.cells import CELL_FAULTS, CellFault
from failstop.model.errors import UsageError
from failstop.model.faults import SIGNAL_ALIASES, FaultKind
from failstop.model.injection import parse_injection
from failstop.model.text import get_signal_name
from failstop.model.user_job import UserJob

_MAX_NAME_LENGTH = 64  # a cell's id adds its fault, target and phase, and has to be a valid name too
_CONTRACT_FLAGS = ("recovers", "graceful", "survives")
_FAILURE_OPTIONS = ("status", "error", "wrong_error", "only_rank")
_CRASH_SIGNALS = {signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSYS, signal.SIGTRAP}
_HARMLESS_SIGNALS = {
    *(signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH),  # ignored by default
    *(signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU),  # discarded in an orphaned process group
    *(signal.SIGPIPE, signal.SIGXFSZ),  # ignored by Python
}


@dataclass(frozen=True)
class Sweep:
    job_options: Mapping[str, Any]  # the fields of UserJob
    faults: Sequence[str] = ()  # none selects the whole table
    seed: int = 0
    repeat: int = 1

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Sweep:
        job_options = {field.name: options[field.name] for field in fields(UserJob) if field.name in options}
        return cls(job_options, options["fault"] or (), options["seed"], options["repeat"])

    def __post_init__(self) -> None:
        if self.job_options.get("inject") or self.job_options.get("fault_line"):
            raise UsageError("a sweep chooses the faults, so it takes no --inject or --fault-line; use --fault NAME")
        if not isinstance(self.seed, int):
            raise UsageError(f"seed must be an integer, not {self.seed!r}")
        if not isinstance(self.repeat, int) or self.repeat < 1:
            raise UsageError(f"repeat must be an integer above 0, not {self.repeat!r}")
        if len(self.fault_free_job.name or "") > _MAX_NAME_LENGTH:
            raise UsageError(f"the name of a sweep must have at most {_MAX_NAME_LENGTH} characters")
        # These raise UsageError now, and not after the fault-free run.
        _ = self.rows
        self.build_cell_job("kill")
        if self.progress:
            parse_injection(f"kill:line={self.progress}")
        for flag in filter(self.has_flag, _CONTRACT_FLAGS):
            self.build_cell_job("SIGTERM", flag)
        if self.has_flag("recovers") and self.has_flag("survives"):
            raise UsageError("--recovers and --survives are different contracts for the same cells; keep one")

    @cached_property
    def fault_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(_normalize_fault_name, self.faults)))

    @cached_property
    def rows(self) -> tuple[CellFault, ...]:
        return tuple(row for name in self.fault_names for row in _list_rows(name)) or CELL_FAULTS

    @property
    def progress(self) -> str | None:
        return self.job_options.get("progress")

    @cached_property
    def fault_free_job(self) -> UserJob:
        """With --graceful or --survives, --proof is a reaction to the fault, which this run does not print."""
        excluded = {*_FAILURE_OPTIONS, *_CONTRACT_FLAGS}
        if self.has_flag("graceful") or self.has_flag("survives"):
            excluded.add("proof")
        return self._build_job(excluded)

    def build_observed_job(self) -> UserJob:
        """Return the job of the fault-free run. A server never ends, so a harmless signal starts a period for it."""
        job = self.fault_free_job
        if not self.has_flag("survives"):
            return job
        within = min(job.within, job.stall or job.within)
        return replace(job, inject=f"SIGCONT:line={self.progress}", survives=True, within=within)

    def has_flag(self, name: str) -> bool:
        return bool(self.job_options.get(name))

    def build_cell_job(self, inject: str, contract_flag: str | None = None, **overrides: Any) -> UserJob:
        """`contract_flag` is the option that selects the cell's contract. With None, the job has to fail."""
        is_graceful_sweep = self.has_flag("graceful")
        options_by_flag: dict[str | None, set[str]] = {
            None: set(_FAILURE_OPTIONS) - ({"status"} if is_graceful_sweep else set()),
            "graceful": {"graceful", "proof", "status"},
            "recovers": {"recovers", "proof"},
            "survives": {"survives"} if is_graceful_sweep else {"survives", "proof"},
        }
        contract_options = {*_FAILURE_OPTIONS, *_CONTRACT_FLAGS, "proof", "memory_growth_mib"}
        return self._build_job(contract_options - options_by_flag[contract_flag], inject=inject, **overrides)

    def _build_job(self, excluded: Set[str], **overrides: Any) -> UserJob:
        options = {name: value for name, value in self.job_options.items() if name not in excluded} | overrides
        if not any(map(options.get, ("stall", "memory_growth_mib"))):
            options.pop("progress", None)  # it then serves only as an injection point
        return UserJob(**options)


def _normalize_fault_name(name: str) -> str:
    """Return the one spelling that ids use, such as kill for SIGKILL and 9."""
    if ":" in name:
        raise UsageError(f"--fault takes a name such as kill, not the spec {name!r}; give a spec to `failstop run`")
    injection = parse_injection(name)
    if injection.kind is not FaultKind.SIGNAL:
        return str(injection.kind)
    aliases = {int(number): alias for alias, number in SIGNAL_ALIASES.items()}
    signal_name = get_signal_name(injection.signal)
    return aliases.get(injection.signal, signal_name if signal_name.isalnum() else str(injection.signal))


def _list_rows(fault_name: str) -> list[CellFault]:
    """A signal that is not in the table gets the targets and phases of a similar one."""
    if rows := [row for row in CELL_FAULTS if row.fault == fault_name]:
        return rows
    number = parse_injection(fault_name).signal
    if number in _HARMLESS_SIGNALS or not number:
        raise UsageError(f"{fault_name} does not apply to a sweep, because it need not end a process")
    similar_name = "segv" if number in _CRASH_SIGNALS else "SIGTERM"
    return [replace(row, fault=fault_name) for row in CELL_FAULTS if row.fault == similar_name]
