"""Parses a candidate from options, and finds the arms and environment that apply to it."""

import os
import shutil
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from packaging.version import InvalidVersion, Version

from failstop.catalogue.arms import CatalogueArm
from failstop.environments import inventory, locks, requirements
from failstop.model.candidates import Candidate, ReleaseChannel
from failstop.model.cases import Environment, NoContract, Role
from failstop.model.errors import UsageError
from failstop.model.text import get_package_family, get_requirement_name, suggest_choice


def parse_candidate(
    python: str | None,
    overrides: Sequence[str] | None,
    channels: Sequence[ReleaseChannel] | None = None,
    date: str | None = None,
) -> Candidate | None:
    if len([source for source in (python, overrides, *(channels or ())) if source]) > 1:
        raise UsageError("there can be one candidate; give an interpreter, or requirements, or --latest, or --pre")
    if date:
        _check_date(date, overrides)
    if python:
        return Candidate(python=_find_interpreter(python))
    if overrides:
        return Candidate(requirements=tuple(map(requirements.normalize_requirement, overrides)), date=date)
    return Candidate(channel=channels[0]) if channels else None


def find_reference_arm(arm: CatalogueArm, candidate: Candidate) -> CatalogueArm:
    """Return the arm of the same case whose environment, job and contract suit the release of `candidate`."""
    case = arm.case
    if isinstance(case.for_new_releases, NoContract):
        return arm.get_sibling("fixed")
    reference, version = arm.get_sibling(case.for_new_releases), _get_candidate_version(candidate, case.package)
    fixed = case.arms.get("fixed")
    if not (fixed and version) or fixed.environment == reference.declaration.environment:
        return reference
    _, reference_version = get_pinned_release(reference, case.package)
    return arm.get_sibling("fixed") if version.major < reference_version.major else reference


def choose_environment(arm: CatalogueArm, candidate: Candidate) -> Environment | None:
    """Return the environment that `candidate` overrides for `arm`, or None if the arm tests other releases."""
    if candidate.channel and (isinstance(arm.case.for_new_releases, NoContract) or arm.has_bug_in_job):
        return None
    environment = find_reference_arm(arm, candidate).declaration.environment
    return environment if arm.declaration.environment == environment or arm.role is Role.CONTROL else None


def get_pinned_release(arm: CatalogueArm, package: str) -> tuple[str, Version]:
    """Return the name and version of the distribution that provides `package` in the lock file of `arm`."""
    versions = locks.read_lock(arm.declaration.environment, arm.directory).versions
    if not (names := [name for name in versions if package in (name, get_package_family(name))]):
        raise UsageError(f"{arm.id} has no package {package}; {suggest_choice(package, versions)}")
    return names[0], Version(versions[names[0]])


def _find_interpreter(text: str) -> Path:
    """Symbolic links are kept: a virtual environment's Python links to an interpreter without its packages."""
    path = Path(text).expanduser()
    executable = shutil.which(path / "bin" / "python" if path.is_dir() else os.path.expanduser(text))
    if not executable:
        raise UsageError(f"{text} is no executable file; give an interpreter or its environment's directory")
    return Path(executable).absolute()


def _get_candidate_version(candidate: Candidate, package: str) -> Version | None:
    if not candidate.python:
        matching = (
            text for text in candidate.requirements if get_package_family(get_requirement_name(text)) == package
        )
        return next(map(requirements.get_version, matching), None)
    interpreter = inventory.inspect_interpreter(candidate.python)
    try:
        return next((Version(interpreter.versions[name]) for name in interpreter.find_providers(package)), None)
    except InvalidVersion:
        return None


def _check_date(date: str, overrides: Sequence[str] | None) -> None:
    if not overrides:
        raise UsageError("--as-of sets the date for the dependencies of a requirement; add --with")
    try:
        datetime.fromisoformat(date)
    except ValueError:
        raise UsageError(f"--as-of {date} is not a date; write it as 2024-05-31") from None
