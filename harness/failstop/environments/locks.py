"""Lock files: the dependencies of an environment as of its date, with the installed size of each."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from failstop.model.cases import PYTHON, Environment
from failstop.model.errors import CannotJudge
from failstop.model.text import get_requirement_name

CUDA_LIBRARIES = ("nvidia-", "triton")  # name prefixes of the dependencies of a CUDA build of torch
_LOCK_LINE = re.compile(r"(\S+==\S+) +# (\d+) MiB")


@dataclass(frozen=True)
class Lock:
    environment: Environment
    path: Path | None  # None if there is nothing to install except the pins
    sizes_mib: Mapping[str, int]  # by NAME==VERSION
    sources: Mapping[str, str] = field(default_factory=dict)  # digests of the packages that come from local files

    @property
    def key(self) -> str:
        """Return the cache key, which is equal for equal environments regardless of the case that declares them."""
        content = "\n".join(
            [_format_header(self.environment), *self.environment.conda, *self.sizes_mib, *self.sources.values()]
        )
        return f"{self.environment.name}-{hashlib.sha256(content.encode()).hexdigest()[:12]}"

    @property
    def versions(self) -> dict[str, str]:
        return _parse_versions(self.environment.python, self.sizes_mib)


def get_pinned_versions(environment: Environment) -> dict[str, str]:
    return _parse_versions(environment.python, environment.pins)


def read_lock(environment: Environment, directory: Path) -> Lock:
    if not environment.pins:
        return Lock(environment, None, {})
    path = _get_lock_path(environment, directory)
    hint = f"run `failstop lock {directory.name}`"
    if not path.exists():
        raise CannotJudge(f"{path} is missing; {hint}")
    header, *lines = path.read_text("utf-8-sig").strip().splitlines() or [""]
    if header.strip() != _format_header(environment):
        raise CannotJudge(f"{path} was made for other pins; {hint}")
    sizes = {}
    for line in filter(None, map(str.strip, lines)):
        if not (match := _LOCK_LINE.fullmatch(line)):
            raise CannotJudge(f"{path} has the line '{line}', not 'NAME==VERSION  # N MiB'; {hint}")
        sizes[match[1]] = int(match[2])
    return Lock(environment, path, sizes)


def write_lock(environment: Environment, directory: Path, sizes_mib: Mapping[str, int]) -> Path:
    path = _get_lock_path(environment, directory)
    path.parent.mkdir(exist_ok=True)
    lines = [_format_header(environment), *(f"{pin}  # {size} MiB" for pin, size in sorted(sizes_mib.items()))]
    path.write_text("\n".join(lines) + "\n")
    return path


def _parse_versions(python: str, pins: Iterable[str]) -> dict[str, str]:
    return {PYTHON: python} | {get_requirement_name(pin): pin.partition("==")[2] for pin in pins}


def _get_lock_path(environment: Environment, directory: Path) -> Path:
    return (environment.home or directory) / "locks" / f"{environment.name}.txt"


def _format_header(environment: Environment) -> str:
    without = f", without {' '.join(environment.without)}" if environment.without else ""
    return f"# Python {environment.python}, {' '.join(environment.pins)}{without}, as of {environment.date}"
