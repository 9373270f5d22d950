"""Resolves an environment from a case's lock and a candidate's requirements, with as few changes as possible."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from copy import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from failstop.environments import build, cache, index, pythons, requirements
from failstop.environments.locks import Lock
from failstop.model.candidates import Candidate, ReleaseChannel
from failstop.model.cases import PYTHON, Environment
from failstop.model.errors import CannotJudge
from failstop.model.text import get_package_family, get_requirement_name


def apply_overrides(base: Lock, candidate: Candidate, package: str) -> Lock:
    """Return the lock that results from applying `candidate` to `base`.

    Keep both the case's Python and its other pins if possible; otherwise only the Python; otherwise only the pins.
    """
    requested, python_versions = list(candidate.requirements), [base.environment.python, *pythons.FALLBACK_VERSIONS]
    if candidate.channel:
        package = next(
            (name for name in map(get_requirement_name, base.environment.pins) if get_package_family(name) == package),
            package,
        )
        requested, python_versions = _pin_newest_release(
            package, python_versions, candidate.channel is ReleaseChannel.PRERELEASE
        )
    python_requirements = [Requirement(text) for text in requested if get_requirement_name(text) == PYTHON]
    if python_requirements:
        requested = [requirement for requirement in requested if get_requirement_name(requirement) != PYTHON]
        matching_releases = list(python_requirements[0].specifier.filter(pythons.list_releases()))
        python_versions = [str(matching_releases[-1])] if matching_releases else []
    python_versions = [
        python
        for python in dict.fromkeys(python_versions)
        if all(requirements.supports_python(requirement, python) for requirement in requested)
    ]
    errors = []
    for python in python_versions:
        for pins in _generate_pin_sets(base.environment, requested, keep_versions=not candidate.channel):
            environment = replace(base.environment, name="candidate", python=python, date="-", home=None)
            try:
                resolved = _resolve_pins(base, environment, pins, requested, candidate) if pins else []
            except CannotJudge as error:
                errors.append(error)
                continue
            return Lock(
                replace(environment, pins=tuple(resolved)), None, {}, requirements.compute_source_digests(requested)
            )
    if not errors:
        raise CannotJudge(f"no single Python version is compatible with {candidate}")
    # The second attempt uses the first Python with the other pins relaxed, so its error names the actual conflict.
    raise errors[1] if len(errors) > 1 else errors[0]


def _pin_newest_release(package: str, python_versions: Sequence[str], prerelease: bool) -> tuple[list[str], list[str]]:
    """Return the requirements that select the newest release of `package`, and the Python versions that support it.

    The pin is exact, so that the resolver cannot fall back to an older release if the newest does not install.
    """
    if package == PYTHON:
        return [PYTHON], []
    newest_by_python, last_error = {}, None
    for python in python_versions:
        try:
            newest_by_python[python] = index.find_newest_release(package, python, prerelease).version
        except CannotJudge as error:
            last_error = error
    if not newest_by_python:
        raise CannotJudge(f"the index has no release of {package}: {last_error}")
    newest = max(newest_by_python.values())
    # The newest Python comes first, because the newest dependencies may have dropped support for older ones.
    supported_versions = [python for python in pythons.FALLBACK_VERSIONS if newest_by_python.get(python) == newest]
    return [f"{package}=={newest}"], sorted(supported_versions, key=Version, reverse=True)


def _generate_pin_sets(base: Environment, requested: Sequence[str], keep_versions: bool) -> Iterator[list[str]]:
    names = set(map(get_requirement_name, requested))
    extras = {get_requirement_name(pin): ",".join(Requirement(pin).extras) for pin in base.pins}
    # An extra that the case requests, such as darts[torch], also applies to the package's replacement.
    overrides = [*requested, *(f"{name}[{extras[name]}]" for name in names if extras.get(name))]
    other_pins = [
        pin for pin in base.pins if get_package_family(get_requirement_name(pin)) not in map(get_package_family, names)
    ]
    if keep_versions:
        yield [*overrides, *other_pins]
    if other_pins or not keep_versions:
        yield [*overrides, *(pin.partition("==")[0] for pin in other_pins)]


def _resolve_pins(
    base: Lock, target: Environment, pins: list[str], requested: list[str], candidate: Candidate
) -> list[str]:
    names = set(map(get_requirement_name, requested))
    with tempfile.TemporaryDirectory(dir=cache.acquire_usage_lock()) as temporary_directory:
        options = [*build.build_exclusion_options(target, Path(temporary_directory))]
        options += [
            f"--refresh-package={get_requirement_name(requirement)}"
            for requirement in requested
            if " @ " in requirement
        ]
        if candidate.channel is ReleaseChannel.PRERELEASE:
            options.append("--prerelease=allow")
        if target.python == base.environment.python:
            options.append(f"--python={pythons.ensure_python(target)}")
        else:  # without an installed interpreter, a dependency that has no wheel cannot be resolved
            options += [*index.build_target_options(target.python), "--only-binary=:all:"]
            options += [
                f"--no-binary={get_requirement_name(requirement)}"
                for requirement in requested
                if " @ " in requirement and ".whl" not in requirement
            ]
        if candidate.date:
            kept_pins = [pin for pin in pins if pin in base.environment.pins]
            options += _build_date_options(base, kept_pins, names, candidate.date)
        elif not candidate.channel:
            # uv prefers the versions in its output file, but then ignores local builds such as +cpu.
            # Passed as constraints, those versions match the same builds as the case's own lock does.
            lock_path = Path(temporary_directory, "lock.txt")
            lock_path.write_text("\n".join(pin for pin in base.sizes_mib if get_requirement_name(pin) not in names))
            preferred = index.resolve_requirements(pins, *options, f"--output-file={lock_path}").splitlines()
            lock_path.write_text("\n".join(pin for pin in preferred if " @ " not in pin))
            options.append(f"--constraints={lock_path.as_uri()}")
        return index.resolve_requirements(pins, *options).splitlines()


def _build_date_options(base: Lock, kept_pins: list[str], names: set[str], date: str) -> list[str]:
    """Return the uv options that exclude releases uploaded after `date`.

    `kept_pins` may be newer than `date`, so they and their dependencies use the date of `base` if that is later.
    """
    cutoffs: dict[str, str] = {}
    if kept_pins and base.path:
        with contextlib.suppress(CannotJudge):
            options = [f"--constraints={base.path.as_uri()}", f"--python={pythons.ensure_python(base.environment)}"]
            dependencies = map(get_requirement_name, index.resolve_requirements(kept_pins, *options).splitlines())
            cutoffs = dict.fromkeys(dependencies, max(date, f"{base.environment.date}T23:59:59Z"))
    # setuptools is exempt from the date, because a source-only release needs a version that can build a wheel.
    cutoffs |= dict.fromkeys(["setuptools", *names], "false")
    return [
        f"--exclude-newer={date}",
        *(f"--exclude-newer-package={name}={cutoff}" for name, cutoff in cutoffs.items()),
    ]
