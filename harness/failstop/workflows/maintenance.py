"""Diagnoses the machine, and regenerates lock files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from failstop.catalogue import loader
from failstop.catalogue.arms import CatalogueArm
from failstop.catalogue.specs import build_arm_spec
from failstop.environments import build, cache, locks
from failstop.model.errors import CannotJudge
from failstop.model.needs import Need
from failstop.runner import preparation
from failstop.supervisor.capabilities import CAPABILITIES, get_unavailable_reason


@dataclass(frozen=True)
class CapabilityStatus:
    need: Need
    purpose: str
    unavailable_reason: str | None
    remedy: str


@dataclass(frozen=True)
class Diagnosis:
    capabilities: list[CapabilityStatus]
    arm_count: int
    skipped_ids: list[str]
    cache_directory: Path
    unbuilt_count: int
    disk_needed_mib: int
    disk_free_mib: int


def diagnose_machine() -> Diagnosis:
    specs = [build_arm_spec(arm) for arm in loader.load_all_arms() if not arm.declaration.moot]
    unbuilt = preparation.list_unbuilt_locks(specs)
    return Diagnosis(
        capabilities=[
            CapabilityStatus(need, capability.purpose, get_unavailable_reason(need), capability.remedy)
            for need, capability in CAPABILITIES.items()
        ],
        arm_count=len(specs),
        skipped_ids=[spec.id for spec in specs if preparation.find_skip_reason(spec)],
        cache_directory=cache.get_root().parent,
        unbuilt_count=len(unbuilt),
        disk_needed_mib=preparation.estimate_disk_mib(unbuilt),
        disk_free_mib=build.read_free_disk_mib(),
    )


def regenerate_locks(arms: Sequence[CatalogueArm]) -> Iterator[Path]:
    """Write the lock files that are missing or out of date, and yield their paths."""
    for environment, directory in preparation.list_pinned_environments(map(build_arm_spec, arms)):
        try:
            locks.read_lock(environment, directory)
        except CannotJudge:
            yield build.regenerate_lock(environment, directory)
