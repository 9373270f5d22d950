"""An arm of the catalogue, with its case's defaults applied."""

from dataclasses import dataclass
from pathlib import Path

from failstop.model.cases import Arm, ArmGroup, Job, Realism, Role
from failstop.model.contracts import Contract
from failstop.model.known_failures import KnownFailure
from failstop.model.launchers import LauncherMatrix


@dataclass(frozen=True)
class CatalogueArm:
    directory: Path
    case_id: str
    name: str
    case: ArmGroup
    file_known_failures: tuple[KnownFailure, ...] = ()  # all entries of the directory's breaches.toml

    @property
    def id(self) -> str:
        return f"{self.case_id}[{self.name}]"

    @property
    def declaration(self) -> Arm:
        return self.case.arms[self.name]

    @property
    def is_in_matrix(self) -> bool:
        return isinstance(self.case, LauncherMatrix)

    @property
    def role(self) -> Role:
        return self.case.get_role(self.declaration)

    @property
    def job(self) -> Job:
        return self.declaration.job or self.case.job

    @property
    def contract(self) -> Contract:
        return self.declaration.expect or self.case.expect

    @property
    def realism(self) -> Realism:
        realism = self.declaration.realism or self.case.realism
        return Realism.REAL if realism is Realism.INJECTED and self.role is Role.CONTROL else realism

    @property
    def has_bug_in_job(self) -> bool:
        """Whether the job itself causes the arm's symptom, so that no release is expected to fix it."""
        cures = (arm for arm in self.case.arms.values() if arm.cures == self.name)
        is_cured_in_job = any(cure.environment == self.declaration.environment for cure in cures)
        return is_cured_in_job and not self.declaration.unfixed

    @property
    def known_failures(self) -> tuple[KnownFailure, ...]:
        return tuple(failure for failure in self.file_known_failures if failure.matches_run(self.id))

    def get_sibling(self, name: str) -> CatalogueArm:
        """Return the arm `name` of the same case."""
        return CatalogueArm(self.directory, self.case_id, name, self.case, self.file_known_failures)
