"""Builds interpreters, virtual environments and native libraries into the cache."""

import hashlib
import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from failstop.environments import bytecode, cache, inventory, locks, pythons
from failstop.environments.inventory import Interpreter
from failstop.environments.locks import Lock
from failstop.model import Environment, NativeLibraries

_PYTHON_MIB = 400  # an interpreter and its downloaded packages
_BYTECODE_MIB = 200  # an upper bound for every environment except the largest


def is_built(lock: Lock) -> bool:
    return cache.is_ready(_get_cache_entry(lock))


def ensure_environment(lock: Lock) -> Interpreter:
    entry = _get_cache_entry(lock)
    python, versions_path = entry / "bin" / "python", entry / "versions.json"

    def build(run: cache.ToolRunner) -> None:
        # A constraints file installs nothing by itself, so a CPU build of torch pulls in no CUDA libraries.
        constraints = [f"--constraints={lock.path.as_uri()}"] if lock.path else []
        # Without --reinstall-package, uv treats a source directory as unchanged while its pyproject.toml is unchanged.
        _create_environment(
            run, lock.environment, entry, *constraints, *(f"--reinstall-package={name}" for name in lock.sources)
        )
        bytecode.compile_packages(run, entry)
        versions_path.write_text(json.dumps(inventory.inspect_interpreter(python).versions))

    cache.ensure_entry(entry, build)
    return Interpreter(python, json.loads(versions_path.read_text()))


def ensure_libraries(libraries: NativeLibraries, directory: Path, target: Interpreter) -> Path:
    builder, tools = directory / libraries.builder, locks.read_lock(libraries.tools, directory)
    digest = hashlib.sha256(json.dumps([tools.key, target.versions]).encode())
    for source in sorted(filter(Path.is_file, builder.parent.iterdir())):
        digest.update(source.read_bytes())
    entry = cache.get_root() / "libraries" / digest.hexdigest()[:12]

    def build(run: cache.ToolRunner) -> None:
        entry.mkdir()
        run([ensure_environment(tools).python, "-B", builder, entry, target.python])

    return cache.ensure_entry(entry, build)


def estimate_disk_mib(requested: Iterable[Lock], known: Iterable[Lock]) -> int:
    """Return an upper bound on the disk space needed to build `requested`, given the built environments in `known`.

    Environments hard-link their files from one store, so a shared package is counted once.
    """
    missing = {lock.key: lock for lock in requested if not is_built(lock)}.values()
    stored = {(lock.environment.python, pin) for lock in known if is_built(lock) for pin in lock.sizes_mib}
    packages = {(lock.environment.python, pin): size for lock in missing for pin, size in _get_sizes(lock).items()}
    interpreters = {pythons.get_cache_entry(lock.environment) for lock in missing}
    return (
        sum(size for package, size in packages.items() if package not in stored)
        + _PYTHON_MIB * sum(not cache.is_ready(entry) for entry in interpreters)
        + _BYTECODE_MIB * sum(bool(lock.environment.pins) for lock in missing)
    )


def _get_sizes(lock: Lock) -> Mapping[str, int]:
    """Return the size in MiB of each package that `lock` installs.

    Lock files list PyPI's CUDA build of torch. The CPU build is no larger, and depends on no CUDA library.
    """
    if os.environ.get("UV_TORCH_BACKEND") != "cpu" or "torch" not in lock.versions:
        return lock.sizes_mib
    return {pin: size for pin, size in lock.sizes_mib.items() if not pin.startswith(locks.CUDA_LIBRARIES)}


def read_free_disk_mib() -> int:
    return shutil.disk_usage(next(path for path in cache.get_root().parents if path.exists())).free >> 20


def regenerate_lock(environment: Environment, directory: Path) -> Path:
    """Install the pins with their dependencies as of `environment.date`, and write the versions and sizes to a lock."""
    pythons.ensure_python(environment)
    with tempfile.TemporaryDirectory(dir=cache.get_root()) as temporary_directory:
        prefix = Path(temporary_directory, "environment")
        # A source-only release needs a setuptools that can build a wheel, so setuptools is exempt from the date.
        date_options = ("--exclude-newer", f"{environment.date}T23:59:59Z")
        _create_environment(
            cache.run_tool, environment, prefix, *date_options, "--exclude-newer-package", "setuptools=false"
        )
        _, installed = inventory.read_distributions(prefix / "bin" / "python")
        sizes = {
            # Without the local version label, such as +cpu, the pin matches every build of the release.
            f"{name}=={distribution.version.partition('+')[0]}": math.ceil(
                sum(file.size or 0 for file in distribution.files or ()) / 2**20
            )
            for name, distribution in installed.items()
        }
    return locks.write_lock(environment, directory, sizes)


def _get_cache_entry(lock: Lock) -> Path:
    return cache.get_root() / "environments" / lock.key


def _create_environment(run: cache.ToolRunner, environment: Environment, prefix: Path, *options: str) -> None:
    run([cache.UV, "venv", "--quiet", "--no-project", "--python", pythons.ensure_python(environment), prefix])
    if environment.pins:
        options += (*build_exclusion_options(environment, prefix), f"--python={prefix / 'bin' / 'python'}")
        run([cache.UV, "pip", "install", "--quiet", *options, *environment.pins])


def build_exclusion_options(environment: Environment, scratch: Path) -> list[str]:
    """Write `environment.without` to a file in `scratch`, and return the uv options that exclude those packages.

    The file is passed as a URL because uv splits the option's value at spaces.
    """
    if not environment.without:
        return []
    (scratch / "excludes.txt").write_text("\n".join(environment.without))
    return [f"--excludes={(scratch / 'excludes.txt').as_uri()}"]
