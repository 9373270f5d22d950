"""A memory cgroup for one run, created under this process's cgroup or under a delegated one."""

import contextlib
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

PARENT_VARIABLE = "FAILSTOP_CGROUP"


@dataclass(frozen=True)
class Cgroup:
    path: Path
    unified: bool  # cgroup v2

    @classmethod
    def create(cls, limit_mib: int | None) -> Cgroup:
        parent = _find_parent()
        if parent.unified:
            parent._enable_memory_controller()
        cgroup = cls(Path(tempfile.mkdtemp(prefix="failstop-", dir=parent.path)), parent.unified)
        try:
            cgroup.set_limit(limit_mib)
        except OSError:
            cgroup.remove()
            raise
        return cgroup

    def set_limit(self, mib: int | None) -> None:
        unlimited = "max" if self.unified else "-1"
        limit = str(mib << 20) if mib else unlimited
        if self.unified:
            memory_file, swap_file, swap_limit = "memory.max", "memory.swap.max", "0"
        else:
            memory_file, swap_file, swap_limit = "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", limit
        writes = [(memory_file, limit), (swap_file, swap_limit)]
        if not mib:  # in v1 the memory+swap limit must never be below the memory limit, so it is lifted first
            writes.reverse()
        for name, value in writes:
            if name == memory_file or (self.path / name).exists():  # swap accounting may be disabled
                (self.path / name).write_text(value)

    def read_usage_mib(self) -> int:
        return int((self.path / ("memory.current" if self.unified else "memory.usage_in_bytes")).read_text()) >> 20

    def add_current_process(self) -> None:
        (self.path / "cgroup.procs").write_text(str(os.getpid()))

    def read_oom_kill_count(self) -> int:
        events = (self.path / ("memory.events" if self.unified else "memory.oom_control")).read_text()
        return int(dict(line.split() for line in events.splitlines())["oom_kill"])

    def remove(self) -> None:
        for directory, _, _ in os.walk(self.path, topdown=False):  # the job may have created child cgroups
            with contextlib.suppress(FileNotFoundError):
                os.rmdir(directory)

    def _enable_memory_controller(self) -> None:
        if "memory" not in (self.path / "cgroup.controllers").read_text().split():
            raise OSError(f"the memory controller is not delegated to {self.path}")
        if "memory" not in (self.path / "cgroup.subtree_control").read_text().split():
            (self.path / "cgroup.subtree_control").write_text("+memory")


def needs_delegation() -> bool:
    """Return whether a delegated cgroup is needed to create a memory cgroup.

    In v2, a cgroup that contains a process cannot enable `memory` for its children, unless it is the root.
    """
    if os.environ.get(PARENT_VARIABLE):
        return False
    try:
        current = find_current("memory")
    except OSError:  # Cgroup.create reports this error
        return False
    return current.unified and (current.path / "cgroup.type").exists()  # only the root lacks this file


def move_to_leaf_cgroup() -> None:
    """Move this process into a new leaf of its cgroup, so that the cgroup can be the parent of the runs' cgroups.

    The cgroup must be delegated to this process alone.
    """
    current = find_current("memory")
    leaf = Cgroup(current.path / "supervisor", current.unified)
    leaf.path.mkdir()
    leaf.add_current_process()
    os.environ[PARENT_VARIABLE] = str(current.path)


def find_current(controller: str) -> Cgroup:
    membership, mountinfo = (os.fsdecode(Path("/proc/self", name).read_bytes()) for name in ("cgroup", "mountinfo"))
    return parse_cgroup(membership, mountinfo, controller)


def parse_cgroup(membership: str, mountinfo: str, controller: str = "memory") -> Cgroup:
    """Locate this process's cgroup for `controller`, given /proc/self/cgroup and /proc/self/mountinfo."""
    paths = {
        name: PurePosixPath(path)
        for _, names, path in (line.split(":", 2) for line in membership.splitlines())
        for name in names.split(",")
    }
    unified = controller not in paths
    current = paths.get("" if unified else controller)
    for line in mountinfo.splitlines():
        mount, _, filesystem = line.partition(" - ")
        root, mount_point = (_unescape_octal(text) for text in mount.split()[3:5])
        filesystem_type, options = filesystem.split()[0], filesystem.split()[-1].split(",")
        if unified:
            has_controller = filesystem_type == "cgroup2"
        else:
            has_controller = filesystem_type == "cgroup" and controller in options
        if has_controller and current and current.is_relative_to(root):
            return Cgroup(Path(mount_point, current.relative_to(root)), unified)
    raise OSError(f"no {controller} cgroup is mounted")


def _find_parent() -> Cgroup:
    if not (configured := os.environ.get(PARENT_VARIABLE)):
        return find_current("memory")
    if not (os.path.isabs(configured) and Path(configured, "cgroup.procs").exists()):
        raise OSError(f"{PARENT_VARIABLE}={configured} is not the absolute path of a cgroup")
    return Cgroup(Path(configured), unified=Path(configured, "cgroup.controllers").exists())


def _unescape_octal(text: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), text)
