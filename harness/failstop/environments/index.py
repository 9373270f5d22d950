"""Queries package indexes through uv, so that the user's index configuration, credentials and certificates apply."""

import functools
import sys
import tomllib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime

from packaging.version import Version

from failstop.environments import cache, pythons
from failstop.model.cases import PYTHON
from failstop.model.errors import CannotJudge

# uv lists only the releases that support the target Python. Nearly every release supports one of these.
_RESOLVER_PYTHON_VERSIONS = ("3.6", "3.8", "3.10", "3.12", "3.14")


@dataclass(frozen=True)
class Release:
    version: Version
    uploaded: datetime | None = None  # None if the index does not report upload times


def resolve_requirements(requirements: Iterable[str], *options: str) -> str:
    cache.acquire_usage_lock()
    command = [cache.UV, "pip", "compile", "-", "--no-header", "--no-annotate", "--color=never", *options]
    return cache.run_tool(command, stdin_text="\n".join(requirements))


def build_target_options(python: str) -> list[str]:
    """Return the uv options that resolve for version `python` without installing it."""
    return [f"--python={sys.executable}", f"--python-version={python}"]


@functools.cache
def find_newest_release(requirement: str, python: str, prerelease: bool = False) -> Release:
    """Return the newest release that satisfies `requirement` on version `python`."""
    options = ["--no-deps", "--format=pylock.toml"]
    if prerelease:
        options.append("--prerelease=allow")
    options += build_target_options(python)
    [package] = tomllib.loads(resolve_requirements([requirement], *options))["packages"]
    files = [package.get("sdist", {}), *package.get("wheels", ())]
    upload_times = [file["upload-time"] for file in files if "upload-time" in file]
    return Release(Version(package["version"]), min(upload_times, default=None))  # wheels may be added years later


def list_releases(package: str) -> list[Release]:
    """Return the releases of `package`, oldest first, without pre-releases and local builds."""
    if package == PYTHON:
        return [Release(version) for version in pythons.list_releases()]
    errors: list[CannotJudge] = []

    def iterate_releases(python: str) -> Iterator[Release]:
        requirement = package
        try:
            while True:
                release = find_newest_release(requirement, python)
                yield Release(Version(release.version.public), release.uploaded)
                requirement = f"{package}<{release.version.public}"
        except CannotJudge as error:
            if "No solution found" not in str(error):  # an incomplete list would give a wrong result
                raise
            errors.append(error)

    with ThreadPoolExecutor(len(_RESOLVER_PYTHON_VERSIONS)) as pool:
        releases = [
            release
            for python_releases in pool.map(lambda python: list(iterate_releases(python)), _RESOLVER_PYTHON_VERSIONS)
            for release in python_releases
        ]
    if not releases:
        raise CannotJudge(f"the index has no release of {package}: {errors[0]}")
    upload_times = {
        release.version: [other.uploaded for other in releases if other.version == release.version and other.uploaded]
        for release in releases
    }
    return [
        Release(version, min(upload_times[version], default=None))
        for version in sorted(upload_times)
        if not version.is_prerelease
    ]
