"""IPC with the probe. It appends messages to a named pipe, and reads replies from symbolic links beside the pipe."""

import contextlib
import os
import select
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from failstop.model.record import Fault
from failstop.probe.failstop_probe import ACKNOWLEDGEMENT_SUFFIX, FAULT_SUFFIX, RESUME, SNAPSHOT_SUFFIX

PIPE_NAME = "marks"


class MessageKind(StrEnum):
    FAULT = "fault"  # the job marks its own fault
    MISSED = "missed"  # the job could not set up its fault; the note says why
    START = "start"  # a Python process has started, and waits for an acknowledgement
    READY = "ready"  # the injection module is configured
    DEFERRED = "deferred"  # Python would discard the requested fault now, so the probe needs the signal again
    SPAWNED = "spawned"  # torch's spawn has started the process, and `rank` is its index
    JOIN = "join"  # the process is about to join a process group
    WORKER = "worker"  # the note is the index of a DataLoader worker
    DATA_LOADER = "data-loader"  # the process has imported a DataLoader, so `worker=N` means its workers
    COUNT = "count"  # the note is "COUNTER COUNT"
    REACHED = "reached"  # like COUNT, at an injection point; the process waits for a reply
    INJECTED = "injected"  # an in-process fault is about to happen
    IMPORT = "import"  # the note is "MODULE PATH"
    USED = "used"  # the note is "DEVICE BACKEND"
    CHUNK = "chunk"  # the note is "THREAD TEXT", and TEXT continues in the thread's next message
    REPORT = "report"  # like CHUNK, for the end of the text; `read_messages` returns the whole text as the note
    OTHER = "other"  # the job has called mark() with a kind of its own


@dataclass(frozen=True)
class ProbeMessage:
    kind: MessageKind
    pid: int
    rank: int | None
    at_s: float
    note: str

    def to_fault(self) -> Fault:
        return Fault(self.at_s, self.pid, self.rank, self.note)


class ProbeChannel:
    def __init__(self, directory: str, epoll: select.epoll, origin: float) -> None:
        """`origin` is the CLOCK_MONOTONIC time at which `at_s` is 0."""
        self.path, self._origin = os.path.join(directory, PIPE_NAME), origin
        os.mkfifo(self.path)
        self._pipe = os.open(self.path, os.O_RDWR | os.O_NONBLOCK)
        self._chunks: dict[tuple[int, str, float], str] = {}  # by pid, thread and time
        epoll.register(self._pipe, select.EPOLLIN)

    def read_messages(self) -> list[ProbeMessage]:
        try:
            data = os.read(self._pipe, 1 << 20)  # more than the pipe's capacity, so no message is split
        except BlockingIOError:
            return []
        return list(self._join_chunks(map(self._parse_message, data.decode().split("\n")[:-1])))

    def request_fault(self, pid: int, kind: str, argument: str) -> None:
        self._write_link(f".{pid}", f"{kind} {argument}")

    def resume_process(self, pid: int) -> None:
        self._write_link(f".{pid}", RESUME)

    def has_unread_reply(self, pid: int) -> bool:
        return os.path.lexists(f"{self.path}.{pid}")

    def acknowledge_start(self, pid: int) -> None:
        self._write_link(f".{pid}{ACKNOWLEDGEMENT_SUFFIX}", RESUME)

    def request_snapshot(self, pid: int) -> bool:
        """Return whether the process has a thread that waits for such requests."""
        try:
            descriptor = os.open(f"{self.path}.{pid}{SNAPSHOT_SUFFIX}", os.O_WRONLY | os.O_NONBLOCK)
        except OSError:  # there is no pipe, or it has no reader
            return False
        with contextlib.suppress(BrokenPipeError):
            os.write(descriptor, b"?")
        os.close(descriptor)
        return True

    def announce_fault(self) -> None:
        self._write_link(FAULT_SUFFIX, "yes")

    def close(self) -> None:
        os.close(self._pipe)

    def _join_chunks(self, messages: Iterable[ProbeMessage]) -> Iterator[ProbeMessage]:
        for message in messages:
            if message.kind not in (MessageKind.CHUNK, MessageKind.REPORT):
                yield message
                continue
            thread, _, chunk = message.note.partition(" ")
            key = message.pid, thread, message.at_s
            text = self._chunks.pop(key, "") + chunk
            if message.kind is MessageKind.CHUNK:
                self._chunks[key] = text
            else:
                yield replace(message, note=text)

    def _parse_message(self, line: str) -> ProbeMessage:
        kind_text, pid, rank, timestamp, note = line.split("\t")
        kind = MessageKind(kind_text) if kind_text in MessageKind else MessageKind.OTHER
        return ProbeMessage(kind, int(pid), int(rank) if rank else None, float(timestamp) - self._origin, note)

    def _write_link(self, suffix: str, content: str) -> None:
        """Unlike a file, a symbolic link is created atomically with its content."""
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path + suffix)
        os.symlink(content, self.path + suffix)
