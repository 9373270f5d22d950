"""Reads which distributions an interpreter has installed, without modifying it."""

import functools
import importlib.metadata
import json
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from failstop.environments.cache import run_tool
from failstop.model.cases import PYTHON
from failstop.model.text import get_package_family

# The empty entry of sys.path is the working directory, where a json.py or platform.py would shadow the library's.
_QUERY_SCRIPT = (
    "import sys; sys.path[:] = filter(None, sys.path); import json, platform;"
    " print(json.dumps([platform.python_version(), sys.path]))"
)


@dataclass(frozen=True)
class Interpreter:
    python: Path
    versions: dict[str, str]  # of "python" and of every distribution

    def find_providers(self, package: str) -> list[str]:
        """Return `package` if it is installed, or else its installed variants, such as cupy-cuda12x for cupy."""
        if package in self.versions:
            return [package]
        return [name for name in self.versions if get_package_family(name) == package]


@functools.cache
def read_distributions(python: Path) -> tuple[str, dict[str, importlib.metadata.Distribution]]:
    """Return the version of `python`, and the distributions on its `sys.path` by canonical name."""
    version, path = json.loads(run_tool([python, "-B", "-E", "-c", _QUERY_SCRIPT]).splitlines()[-1])
    distributions: dict[str, importlib.metadata.Distribution] = {}
    for distribution in importlib.metadata.distributions(path=path):
        if name := _read_name(distribution):
            distributions.setdefault(canonicalize_name(name), distribution)
    return version, distributions


def _read_name(distribution: importlib.metadata.Distribution) -> str | None:
    """Return the name of `distribution`, or None if an interrupted installer left its metadata empty or truncated."""
    try:
        metadata = distribution.metadata
    except importlib.metadata.MetadataNotFound:
        return None
    return metadata.get("Name") if metadata.get("Version") else None


def list_url_installs(python: Path) -> set[str]:
    """Return the names of the distributions that were installed from a URL or path rather than from an index."""
    return {
        name
        for name, distribution in read_distributions(python)[1].items()
        if distribution.read_text("direct_url.json")
    }


@functools.cache
def inspect_interpreter(python: Path) -> Interpreter:
    version, distributions = read_distributions(python)
    return Interpreter(
        python, {PYTHON: version} | {name: distribution.version for name, distribution in distributions.items()}
    )
