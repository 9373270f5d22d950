"""The matrix: a launcher, and the cells that rate it against every fault."""

import shlex
from collections.abc import Mapping
from copy import replace
from dataclasses import dataclass, field
from pathlib import Path

from failstop.model.cases import Arm, ArmGroup, Environment, Job, Realism, Role
from failstop.model.cells import CELL_FAULTS, CellFault, Phase, Target
from failstop.model.contracts import Completes, Fails
from failstop.model.job_spec import SETTLE_S

GROUP_TIMEOUT_S = 10
_TIME_TO_EXIT_S = 10  # to finish starting, report and shut down
_STORE_RETRIES_S = 3 * GROUP_TIMEOUT_S  # TCPStore backs off and tries again, each time with the whole timeout
_STEP_COUNT = 5
_RANK = 1  # the target, or else the rank that has to reach the injection point

MATRIX_FAULTS = {row.matrix_name: row for row in CELL_FAULTS if row.matrix_name}
MATRIX_POINTS = {Phase.JOIN: "join", Phase.TRAIN: "step=3"}


class LauncherMatrix(ArmGroup):
    """One launcher's cells of the matrix. Each is judged on its contract alone."""

    def get_role(self, arm: Arm) -> Role:
        return Role.CONTROL if arm is self.arms["control"] else Role.CELL


@dataclass(frozen=True, kw_only=True)
class Launcher:
    """A way to start two ranks of the matrix's job. The fields that Job has too mean the same."""

    source: str  # its documentation
    package: str
    environment: Environment
    delays: float  # the seconds that it documents between a failure and its last SIGKILL
    via: str = "{python}"
    options: str = ""  # for the job's script
    ranks: int | None = None
    nodes: int = 1
    slurm_nodes: int | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    preload: tuple[str, ...] = ()  # for the cells; the control starts cold

    def build_matrix(self, script: Path) -> LauncherMatrix:
        job = Job(
            f"{shlex.quote(str(script))} --timeout {GROUP_TIMEOUT_S} {self.options}",
            via=self.via,
            ranks=self.ranks,
            nodes=self.nodes,
            slurm_nodes=self.slurm_nodes,
            env=self.env,
            portable=True,
            settle=GROUP_TIMEOUT_S + SETTLE_S,  # a rank that has lost its launcher may exit on that timeout
        )
        control = replace(job, command=f"{job.command} --workers 1 --steps {_STEP_COUNT}")
        cells = {
            f"{name}-{phase}": self._build_cell(job, row, phase)
            for name, row in MATRIX_FAULTS.items()
            for phase in MATRIX_POINTS
        }
        return LauncherMatrix(
            claim="Whatever fails, the job ends in time with the cause, and leaves nothing behind.",
            source=self.source,
            package=self.package,
            kind=None,
            realism=Realism.INJECTED,
            job=control,
            expect=Completes(within=self._within_s, proof=rf"\btrained {_STEP_COUNT} steps on 2 ranks$"),
            arms={"control": Arm(self.environment), **cells},
            for_new_releases="control",
        )

    @property
    def _within_s(self) -> float:
        return GROUP_TIMEOUT_S + self.delays + _TIME_TO_EXIT_S

    def _build_cell(self, job: Job, row: CellFault, phase: Phase) -> Arm:
        is_remote = bool(self.slurm_nodes)
        if reason := row.find_moot_reason(
            phase, has_launcher=not self.ranks, node_count=self.nodes, is_remote=is_remote
        ):
            return Arm(self.environment, moot=reason)
        injection = row.build_injection(_RANK, MATRIX_POINTS[phase])
        command = f"{job.command} --workers 1" if row.needs_worker else job.command
        if row.target is Target.WORKER:
            command += " --copy-batches"
        settle = job.settle + _STORE_RETRIES_S if injection.launcher and phase is Phase.JOIN else job.settle
        return Arm(
            self.environment,
            job=replace(job, command=command, inject=injection.spec, settle=settle, preload=self.preload),
            expect=Fails(within=self._within_s, error=injection.error_pattern, cause_signal=injection.fatal_signal),
        )
