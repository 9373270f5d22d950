"""Finds out what a RunSpec needs from this machine: capabilities, environment builds and disk space."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from failstop.environments import build, cache, inventory, locks
from failstop.environments.locks import Lock
from failstop.model.cases import Environment
from failstop.model.errors import CannotJudge
from failstop.model.spec import RunSpec
from failstop.supervisor import capabilities
lazy from failstop.catalogue import loader
lazy from failstop.catalogue.specs import build_arm_spec


def find_skip_reason(spec: RunSpec) -> str | None:
    if spec.skip_reason:
        return spec.skip_reason
    for need in spec.needs:
        if reason := capabilities.get_unavailable_reason(need):
            return f"needs {need}: {reason}"
    environment = spec.environment
    if environment and environment.package and (python := environment.existing_python):
        providers = inventory.inspect_interpreter(python).find_providers(environment.package)
        return None if providers else f"{environment.package} is not installed for {python}"
    return None


def list_pinned_environments(specs: Iterable[RunSpec]) -> list[tuple[Environment, Path]]:
    """Return the environments that `specs` use unchanged, each with the directory of its case."""
    pairs = []
    for environment in filter(None, (spec.environment for spec in specs)):
        if environment.pinned and not environment.candidate:
            pairs.append((environment.pinned, environment.directory))
        if environment.libraries:
            pairs.append((environment.libraries.tools, environment.directory))
    return list(dict.fromkeys(pairs))


def read_locks(specs: Iterable[RunSpec]) -> list[Lock]:
    locks_by_key = {}
    for environment, directory in list_pinned_environments(specs):
        with contextlib.suppress(CannotJudge):  # the run itself reports the invalid lock file
            lock = locks.read_lock(environment, directory)
            locks_by_key[lock.key] = lock
    return list(locks_by_key.values())


def list_unbuilt_locks(specs: Iterable[RunSpec]) -> list[Lock]:
    runnable = (spec for spec in specs if not find_skip_reason(spec))
    return [lock for lock in read_locks(runnable) if not build.is_built(lock)]


def estimate_disk_mib(unbuilt: Sequence[Lock]) -> int:
    return build.estimate_disk_mib(unbuilt, known=read_locks(map(build_arm_spec, loader.load_all_arms())))


def check_disk_space(unbuilt: Sequence[Lock]) -> str:
    """Return a description of the space that building `unbuilt` needs. Raise CannotJudge if it is not free."""
    needed_mib, free_mib = estimate_disk_mib(unbuilt), build.read_free_disk_mib()
    description = (
        f"up to {needed_mib / 1024:.1f} GiB in {cache.get_root().parent}, where {free_mib / 1024:.1f} GiB is free"
    )
    if needed_mib > free_mib:
        remedy = "free some space, set FAILSTOP_CACHE to a larger disk, or run one report at a time"
        raise CannotJudge(f"the environments need {description}; {remedy}")
    return description
