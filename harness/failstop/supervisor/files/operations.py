"""Identifies each call that can change the directory, in a way that is equal between two runs of a job."""

import os
import re
import stat
from collections import Counter

from failstop.model.file_watch import FileOperation
from failstop.probe.failstop_probe import get_rank_from_env
from failstop.supervisor.files.calls import FileCall
from failstop.supervisor.files.paths import PathResolver, ResolvedPath
from failstop.supervisor.files.signatures import READING_KINDS, CallKind
from failstop.supervisor.linux import procfs
from failstop.supervisor.processes.tree import ProcessTree

_WILDCARD = "*"
_RANDOM_PART = re.compile(
    r"""
    [0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}                     # a UUID
    | tmp[a-z0-9_]{8}                                             # a name from Python's tempfile
    | (\d{4}-\d\d-\d\d|\d{8})[T_ -]\d\d([-:_]?\d\d){1,2}(\.\d+)?  # a date and a time
    | \d{4}-\d\d-\d\d | \d\d[-:]\d\d[-:]\d\d
    | [0-9a-f]{8,}(\.\d+)?                                        # a token, a Unix time or a thread's address
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NUMBER = re.compile(r"\d+")
_MKDTEMP_MODE = 0o700

type OperationKey = tuple[str, int | None, str]


def get_operation_key(operation: FileOperation) -> OperationKey:
    return operation.call, operation.rank, operation.path_pattern or operation.path


class OperationCounter:
    """Counts the calls, whether they succeed or not. It is not thread-safe."""

    def __init__(self, resolver: PathResolver, tree: ProcessTree) -> None:
        self._resolver, self._tree = resolver, tree
        self._counts: Counter[OperationKey] = Counter()
        self._name_patterns: dict[str, str] = {}  # a name keeps its pattern when another process uses it

    def describe_call(self, call: FileCall) -> FileOperation | None:
        """Return None if `call` cannot change the directory."""
        if not call.paths or not (name := self._get_call_name(call)):
            return None
        ancestry = _list_ancestry(call.notification.tid)
        path = _format_path(call.target, self._resolver)
        if _creates_unique_name(call):
            self._name_patterns[path.rpartition("/")[2]] = _WILDCARD
        pattern = "/".join(self._get_name_pattern(component, ancestry) for component in path.split("/"))
        rank = self._find_rank(ancestry)
        return FileOperation(
            call=name,
            path=path,
            source=_format_path(call.source, self._resolver) if call.source else "",
            rank=rank,
            path_pattern="" if pattern == path else pattern,
            occurrence=self._counts[name, rank, pattern] + 1,
        )

    def count_operation(self, operation: FileOperation) -> None:
        """Call it only after the call was continued: one that a signal has cancelled is notified again."""
        self._counts[get_operation_key(operation)] += 1

    def _get_call_name(self, call: FileCall) -> str | None:
        if call.kind in READING_KINDS:
            return None
        if call.kind is CallKind.MMAP:  # mprotect can make a mapping writable later, if its descriptor was
            return str(call.kind) if call.read_descriptor_info().flags & os.O_ACCMODE == os.O_RDWR else None
        if call.kind not in (CallKind.OPEN, CallKind.WRITE):
            return str(call.kind)
        if not (status := self._resolver.read_status(call.paths[0])):
            return "create" if call.kind is CallKind.OPEN and call.flags & os.O_CREAT else None
        if not stat.S_ISREG(status.st_mode):
            return None
        if call.kind is CallKind.WRITE:
            return str(call.kind)
        return str(CallKind.TRUNCATE) if call.flags & os.O_TRUNC else None

    def _get_name_pattern(self, name: str, ancestry: list[int]) -> str:
        if name not in self._name_patterns:
            pattern = _RANDOM_PART.sub(_WILDCARD, name)
            self._name_patterns[name] = _NUMBER.sub(
                lambda match: _WILDCARD if match[0] in map(str, ancestry) else match[0], pattern
            )
        return self._name_patterns[name]

    def _find_rank(self, ancestry: list[int]) -> int | None:
        """The environment covers the time before the main thread has seen a process, which varies between runs."""
        for pid in ancestry:
            if (member := self._tree.members.get(pid)) and member.process.rank is not None:
                return member.process.rank
        return get_rank_from_env(procfs.read_environment(ancestry[0]))


def _list_ancestry(tid: int) -> list[int]:
    """Return `tid`, the pid of its process, and the pids of that process's ancestors within the job."""
    ancestry = [tid, procfs.read_thread_group_id(tid)]
    while (parent := procfs.read_parent_pid(ancestry[-1])) not in (0, os.getpid()):
        ancestry.append(parent)
    return ancestry


def _creates_unique_name(call: FileCall) -> bool:
    """mkstemp and mkdtemp are recognised by their calls, since their names can look like any other."""
    if call.kind is CallKind.MKDIR:
        return call.get_argument(call.signature.mode) & 0o777 == _MKDTEMP_MODE
    return call.kind is CallKind.OPEN and bool(call.flags & os.O_EXCL)


def _format_path(path: ResolvedPath, resolver: PathResolver) -> str:
    """A path outside the directory begins with ".."."""
    if path.relative is None:
        return os.path.relpath(path.absolute or "/", resolver.directory)
    return path.relative or "."
