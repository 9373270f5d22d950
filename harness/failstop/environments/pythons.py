"""Installs Python interpreters into the cache, and lists their releases."""

import functools
import sys
from pathlib import Path

from packaging.version import Version

from failstop.environments import bytecode, cache
from failstop.model import Environment

# Tried in order for packages that do not support a case's Python. The catalogue's versions are preferred.
FALLBACK_VERSIONS = ("3.11.7", "3.12", "3.13", "3.14", "3.10.13", "3.9", "3.8.20", "3.7", "3.6.15", "3.15.1")


def get_cache_entry(environment: Environment) -> Path:
    return cache.get_root() / "pythons" / "+".join([environment.python, *environment.conda])


def ensure_python(environment: Environment) -> Path:
    def build(run: cache.ToolRunner) -> None:
        run([*_build_conda_command(), get_cache_entry(environment), f"python={environment.python}", *environment.conda])
        bytecode.compile_standard_library(run, get_cache_entry(environment))

    return cache.ensure_entry(get_cache_entry(environment), build) / "bin" / "python"


@functools.cache
def list_releases() -> list[Version]:
    cache.acquire_usage_lock()
    versions = map(Version, cache.run_tool(_build_conda_command()).split())
    return sorted(version for version in versions if not version.is_prerelease)


def _build_conda_command() -> list[str | Path]:
    return [sys.executable, "-P", Path(__file__).with_name("conda_python.py"), cache.get_root() / "conda"]
