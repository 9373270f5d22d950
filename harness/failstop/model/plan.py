"""The supervisor's input. A plan contains the job's environment variables, so it is never stored."""

import posixpath
import sys
from copy import replace

from msgspec import Struct

from failstop.model.console import Console
from failstop.model.faults import Trigger
from failstop.model.file_watch import WatchMode
from failstop.model.injection import Injection
from failstop.model.job_spec import JobSpec, PortIsolation, Timeouts
from failstop.model.needs import Need

VETH_INTERFACE, NODE_ADDRESSES = "link0", ("192.0.2.1", "192.0.2.2")  # of two nodes in separate network namespaces
OWN_MODULE_COMMAND = (sys.executable, "-E", "-P", "-m")  # the job's PYTHONPATH is for its own interpreter
BATCH_MODULE = "failstop.supervisor.cluster.batch"


class ProcessSpec(Struct, frozen=True):
    command: tuple[str, ...]
    env: dict[str, str]
    rank: int | None = None
    node: int | None = None

    @property
    def is_batch(self) -> bool:
        """Whether BATCH_MODULE runs the command. That process then stands for the batch job, under sbatch's name."""
        return posixpath.basename(self.command[0]) == "sbatch"

    @property
    def stream_prefix(self) -> str:
        if self.rank is not None:
            return f"rank{self.rank}."
        return "" if self.node is None else f"node{self.node}."


class Preload(Struct, frozen=True):
    """Runs with equal values are forked from the same interpreters."""

    modules: tuple[str, ...]
    key: str
    commands: tuple[tuple[str, ...], ...]  # a prefix of each process's command; its fork receives the remainder


class Plan(Struct, frozen=True, kw_only=True):
    job: JobSpec
    processes: tuple[ProcessSpec, ...]
    output_directory: str  # for the logs
    job_directory: str | None = None  # what has replaced {output_directory} in the job's command
    trigger: Trigger
    within_s: float
    must_survive: bool = False  # `within_s` is the period in which the job has to make progress, and no deadline
    timeouts: Timeouts = Timeouts()
    injections: tuple[Injection, ...] = ()
    patterns: tuple[str, ...] = ()
    cause_patterns: tuple[str, ...] = ()  # those of `patterns` that must not match a launcher's cleanup lines
    only_rank: int | None = None  # the other ranks do not have to exit
    preload: Preload | None = None
    watched_modules: tuple[str, ...] | None = None  # record their import paths, and each rank's device and backend
    collects_native_frames: bool = False
    shares_disk: bool = False  # with environment builds, so the fair clock excludes the job's disk waits
    console: Console | None = None

    @property
    def needs_cgroup(self) -> bool:
        return bool(self.job.memory_limit_mib) or self._has_fault_that_needs(Need.CGROUP)

    @property
    def needs_veth(self) -> bool:
        return self._has_fault_that_needs(Need.VETH)

    @property
    def needs_seccomp(self) -> bool:
        return bool(self.job.file_watch) or self.needs_full_disk

    @property
    def needs_full_disk(self) -> bool:
        return self._has_fault_that_needs(Need.SECCOMP)

    @property
    def watches_reads(self) -> bool:
        """Whether its seccomp filter also selects the calls that only read."""
        mode = self.job.file_watch.mode if self.job.file_watch else None
        # Kills alternate with restarts, and can share their fork server only if they have the same filter.
        return mode is WatchMode.RESTART or (mode is WatchMode.KILL and bool(self.preload))

    @property
    def needs_private_network(self) -> bool:
        has_own_nodes = self.needs_veth or bool(self.job.slurm_nodes)
        return self.job.is_hermetic or has_own_nodes or self.job.port_isolation is PortIsolation.NETWORK

    @property
    def needs_private_shm(self) -> bool:
        return self.job.is_hermetic or self._has_fault_that_needs(Need.NAMESPACES)

    @property
    def needs_unbuffered_output(self) -> bool:
        """Whether the time of a line matters to the verdict or the user. Hermetic jobs run Python unbuffered anyway."""
        if self.job.fault_line or self.job.progress or (self.console and self.console.shows_output):
            return True
        return any(injection.condition.line_pattern or not self.job.is_hermetic for injection in self.injections)

    @property
    def follows_redirections(self) -> bool:
        """Whether to look for log files, and to sample each Python process at its start so that none is missed."""
        return not self.job.is_hermetic or bool(self.job.log_globs)

    def add_env(self, env: dict[str, str]) -> Plan:
        """Return a copy in which each process also has the variables `env`."""
        return replace(self, processes=tuple(replace(spec, env=spec.env | env) for spec in self.processes))

    def find_remote_limitation(self) -> str | None:
        """Return why agents cannot carry out this plan."""
        features = [str(injection.kind) for injection in self.injections if not injection.properties.works_remotely]
        if self.job.memory_limit_mib:
            features.append("--memory-limit-mib")
        if self.job.file_watch:
            features.append("a resume check")
        return f"{features[0]} works only on this machine, and the job has started an agent" if features else None

    def _has_fault_that_needs(self, need: Need) -> bool:
        return any(injection.properties.need is need for injection in self.injections)
