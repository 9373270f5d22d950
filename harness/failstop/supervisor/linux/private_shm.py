"""A private /dev/shm, in which every new file is the job's. It has the same methods as SharedShm."""

import contextlib
import os
import shutil
from collections.abc import Collection
from pathlib import Path

from failstop.supervisor.linux import syscalls
from failstop.supervisor.linux.shared_shm import SHM, TEMPORARY_NAME, Leftovers

SHM_MOUNT_FLAGS = syscalls.MS_NOSUID | syscalls.MS_NODEV
_FILL_MARGIN_BYTES = 16 << 20  # a tmpfs cannot shrink below its contents, which may be growing


class PrivateShm:
    """The existing entries of /dev/shm are bind-mounted into it, so that a job still finds its data."""

    def __init__(self, exports_files: bool) -> None:
        """With `exports_files`, the job's own files are moved to the machine's /dev/shm after the run."""
        self._exports_files = exports_files
        self._outer_descriptor, space = os.open(SHM, os.O_PATH), os.statvfs(SHM)
        self._filler_descriptor: int | None = None
        entries = list(os.scandir(SHM))
        self._existing_names = {entry.name for entry in entries}
        syscalls.mount("tmpfs", SHM, SHM_MOUNT_FLAGS, "tmpfs", f"mode=1777,size={space.f_blocks * space.f_frsize}")
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):  # its owner has removed it meanwhile
                self._bind_entry(entry)

    def start_run(self) -> None:
        """Each run has a new instance, so there is no state to reset."""

    def sample_files(self, pids: Collection[int]) -> None:
        """No other process can create files here, so there is nothing to attribute."""

    def find_leftovers(self, pids: Collection[int]) -> Leftovers:
        return Leftovers(leaked=sorted(set(os.listdir(SHM)) - self._existing_names))

    def remove_temporary_files(self, pids: Collection[int]) -> list[str]:
        """Export the files that are not temporary. Return the others, which disappear with the mount."""
        if not self._exports_files:
            return []
        names = self.find_leftovers(pids).leaked
        for name in names:
            if not TEMPORARY_NAME.fullmatch(name):
                shutil.move(os.path.join(SHM, name), f"/proc/self/fd/{self._outer_descriptor}")
        return list(filter(TEMPORARY_NAME.fullmatch, names))

    def fill_free_space(self) -> None:
        """The first call shrinks the file system, so that little memory is needed."""
        if self._filler_descriptor is None:
            self._filler_descriptor = os.open(SHM, os.O_TMPFILE | os.O_WRONLY)
            space = os.statvfs(SHM)
            size = (space.f_blocks - space.f_bfree) * space.f_frsize + _FILL_MARGIN_BYTES
            syscalls.mount("", SHM, syscalls.MS_REMOUNT | SHM_MOUNT_FLAGS, options=f"size={size}")
        with contextlib.suppress(OSError):  # ENOSPC ends the loop
            while True:
                os.write(self._filler_descriptor, bytes(1 << 16))

    def close(self) -> None:
        if self._filler_descriptor is not None:
            os.close(self._filler_descriptor)
        os.close(self._outer_descriptor)
        syscalls.unmount(SHM)

    def _bind_entry(self, entry: os.DirEntry[str]) -> None:
        source, target = Path(f"/proc/self/fd/{self._outer_descriptor}", entry.name), Path(entry.path)
        if entry.is_symlink():
            target.symlink_to(source.readlink())
            return
        if entry.is_dir():
            target.mkdir()
        else:
            target.touch()
        syscalls.mount(str(source), str(target), syscalls.MS_BIND | syscalls.MS_REC)
