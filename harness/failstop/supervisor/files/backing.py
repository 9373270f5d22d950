"""Mounts a run's backing directory over the watched one, and hides the differences that a mount point makes."""

import errno
import os

from failstop.crash_states.journal import ROOT_PATH
from failstop.model.errors import CannotJudge
from failstop.supervisor.files.calls import AT_SYMLINK_FOLLOW, FileCall
from failstop.supervisor.files.paths import ResolvedPath
from failstop.supervisor.files.signatures import CallKind
from failstop.supervisor.linux import syscalls


class BackingMount:
    def __init__(self, backing_directory: str, directory: str) -> None:
        self._backing_directory, self._directory = backing_directory, directory
        self._is_removed = False
        syscalls.mount(backing_directory, directory, syscalls.MS_BIND)

    def emulate_call(self, call: FileCall) -> int | None:
        """Return the errno of a call that would fail only because of the mount, 0 for success, or None for others."""
        if call.kind is CallKind.RENAME and ROOT_PATH in call.paths:
            raise CannotJudge(f"the job renames {self._directory} itself; let it use a subdirectory instead")
        if call.target.relative == ROOT_PATH:
            return self._emulate_root_call(call.kind)
        is_anonymous = call.source and call.source.is_unlinked  # such as a file of O_TMPFILE
        if call.source and len(call.paths) == 1 and not is_anonymous:  # it would fail with EXDEV
            source, target = self._get_unmounted_path(call.source), self._get_unmounted_path(call.target)
            try:
                if call.kind is CallKind.RENAME:
                    syscalls.rename_path(source, target, call.flags)
                else:
                    os.link(source, target, follow_symlinks=bool(call.flags & AT_SYMLINK_FOLLOW))
            except OSError as error:
                return error.errno
            return 0
        return None

    def close(self) -> None:
        syscalls.unmount(self._directory)

    def _emulate_root_call(self, kind: CallKind) -> int | None:
        """A job may clear its output directory by removing and recreating it, but a mount point cannot be removed."""
        if kind is CallKind.RMDIR:
            self._is_removed = not os.listdir(self._directory)
            return 0 if self._is_removed else errno.ENOTEMPTY
        if kind is CallKind.MKDIR and self._is_removed:
            self._is_removed = False
            return 0
        return None

    def _get_unmounted_path(self, path: ResolvedPath) -> str:
        return path.absolute if path.relative is None else os.path.join(self._backing_directory, path.relative)
