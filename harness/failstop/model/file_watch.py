"""What the supervisor observes of a job's system calls on its output directory."""

from enum import StrEnum

from msgspec import Struct

from failstop.model.frames import Stack

MAX_STATE_COUNT = 100_000
UNOBSERVED_CALL = "unobserved"  # the `call` of a change that was found by comparison; KILL never reaches it


class WatchMode(StrEnum):
    RECORD = "record"  # store every state of the directory that a SIGKILL of the whole job could leave
    RESTART = "restart"  # record what the job reads of the directory's initial state, and how much it writes
    KILL = "kill"  # kill every process of the job just before `FileWatch.kill_before` would take effect


class FileOperation(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A system call that changes the directory. Paths are relative to the directory."""

    call: str  # without variants such as "at" or "64": create, truncate, write, mkdir, rename, unlink, rmdir, link...
    path: str
    source: str = ""  # of a rename or a link
    rank: int | None = None
    path_pattern: str = ""  # `path` with "*" for each random part; empty if it has none
    occurrence: int = 1  # among the calls with this name and rank whose paths are equal apart from random parts
    stack: Stack = ()  # the writer's, if it is Python


class AccessKind(StrEnum):
    OVERWRITE = "overwrite"  # as EXISTENCE, but an absent path and a writable file are indistinguishable
    EXISTENCE = "existence"  # the type of the path, or that it is absent, and the target of a symbolic link
    SIZE = "size"  # that, the size of a file, and the order of the mtimes of such paths
    LISTING = "listing"  # the names and types in a directory
    CONTENT = "content"


class FileAccess(Struct, frozen=True):
    kind: AccessKind
    path: str


class FileWatch(Struct, frozen=True, kw_only=True):
    mode: WatchMode
    directory: str  # absolute, as the job sees it
    backing_directory: str | None = None  # is mounted over `directory`, for this run alone; it needs namespaces
    store_directory: str | None = None  # for RECORD
    max_state_count: int = MAX_STATE_COUNT  # for RECORD, which aborts the run at the next state
    kill_before: FileOperation | None = None  # for KILL


class FileActivity(Struct, kw_only=True, omit_defaults=True):
    # For RESTART: every observation that can depend on the initial state. None if the list would be incomplete.
    accesses: list[FileAccess] | None = None
    written_bytes: int = 0
    was_killed: bool = False  # for KILL: the job has reached the operation
    kill_stack: Stack = ()  # for KILL: the writer's stack at the operation, if it is Python
    refused_operation: FileOperation | None = None  # for the fault disk-full: the first call that got ENOSPC
    # Paused calls that a signal has cancelled. Each was restarted, or failed with an EINTR that may be ignored.
    interrupted_call_count: int = 0
    gaps: list[str] = []  # changes that were not observed call by call, such as "model.bin was written through mmap"
