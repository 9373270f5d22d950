"""Warm starts: one interpreter for each process of a plan imports some modules once, and is forked for each run.

The processes do not share an interpreter, because modules read variables such as RANK when they are imported.
"""

import contextlib
import logging
import marshal
import os
import select
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from copy import replace

from failstop.model.plan import Plan, ProcessSpec
from failstop.model.redaction import Redactor
from failstop.probe.failstop_probe import MARKS_VARIABLE, READY
from failstop.supervisor.errors import Aborted
from failstop.supervisor.faults.injection_queue import build_probe_config
from failstop.supervisor.linux import procfs
from failstop.supervisor.output.capture import OutputCapture
from failstop.supervisor.poller import EventPoller
from failstop.supervisor.sandbox import Sandbox
from failstop.supervisor.spawner import ProcessSpawner, StreamPair, get_working_directory
from failstop.supervisor.timing.clock import TICK_S

_MAX_RANK_0_LEAD_S = 0.02

_logger = logging.getLogger(__name__)


class ForkServer:
    def __init__(self, plan: Plan, scratch_directory: str, poller: EventPoller, sandbox: Sandbox) -> None:
        """Return when all interpreters have imported their modules. They print to the first run's output directory."""
        assert plan.preload
        self.pids: set[int] = set()
        self._poller, self._timeout_s = poller, plan.timeouts.startup_s
        self._connections: dict[str, socket.socket] = {}  # by stream prefix, like `_specs`
        pairs = zip(plan.processes, plan.preload.commands, strict=True)
        self._specs = {spec.stream_prefix: replace(spec, command=command) for spec, command in pairs}
        self._run_directory = os.path.join(scratch_directory, "run")
        self._snapshot_directory = os.path.join(scratch_directory, "imports")
        os.mkdir(self._run_directory)
        self._start_interpreters(plan, sandbox, " ".join(plan.preload.modules))
        os.rename(self._run_directory, self._snapshot_directory)

    @contextlib.contextmanager
    def restore_scratch_directory(self) -> Iterator[str]:
        """Yield a copy of the directory as the imports left it, at the same path: modules cache the cwd and TMPDIR."""
        parent = os.path.dirname(self._run_directory)
        with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as trash_directory:
            shutil.copytree(self._snapshot_directory, self._run_directory, symlinks=True)
            yield self._run_directory
            os.rename(self._run_directory, trash_directory)  # a file that cannot be deleted must not block the next run

    def spawn_processes(self, plan: Plan, channel_path: str, streams: Sequence[StreamPair]) -> list[int]:
        """The interpreters fork concurrently. Each fork then blocks on its own socket until it is released."""
        env = build_probe_config(plan) | {MARKS_VARIABLE: channel_path}
        with contextlib.ExitStack() as stack:
            pairs = zip(plan.processes, streams, strict=True)
            sockets = [stack.enter_context(self._request_fork(spec, pair, env)) for spec, pair in pairs]
            pids = [
                self._receive_pid(spec, fork_socket) for spec, fork_socket in zip(plan.processes, sockets, strict=True)
            ]
            sockets[0].send(READY)
            if len(sockets) > 1:
                _wait_until_blocked(pids[0])
            for fork_socket in sockets[1:]:
                fork_socket.send(READY)
        return pids

    def _start_interpreters(self, plan: Plan, sandbox: Sandbox, modules: str) -> None:
        spawner = ProcessSpawner(plan, self._run_directory, sandbox)
        redactor = Redactor(plan.processes[0].env, plan.processes[0].command)
        output = OutputCapture(plan, get_working_directory(plan, self._run_directory), redactor, self._poller.epoll)
        try:
            for prefix, spec in self._specs.items():
                self._connections[prefix], child_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
                streams = output.add_stream_pair(f"preload.{prefix}", spec.rank)
                with child_socket:
                    env = {"FAILSTOP_PRELOAD": f"{child_socket.fileno()} {modules}"}
                    self.pids.add(spawner.spawn_process(spec, env, streams, [child_socket.fileno()]))
            for connection in self._connections.values():
                if (reply := self._receive_reply(connection, output)) != READY:
                    raise Aborted(f"{modules} could not be preloaded: {reply.decode(errors='replace')}")
        finally:
            output.close()
        _logger.info("interpreters %s have preloaded %s", sorted(self.pids), modules)

    def _request_fork(self, spec: ProcessSpec, streams: StreamPair, extra_env: dict[str, str]) -> socket.socket:
        preloaded = self._specs[spec.stream_prefix]
        arguments, changed_env = spec.command[len(preloaded.command) :], dict(spec.env.items() - preloaded.env.items())
        request = marshal.dumps((arguments, changed_env | extra_env), 4)  # the probe can use only built-in modules
        fork_socket, child_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with child_socket:
            socket.send_fds(self._connections[spec.stream_prefix], [request], [child_socket.fileno(), *streams])
        return fork_socket

    def _receive_pid(self, spec: ProcessSpec, fork_socket: socket.socket) -> int:
        reply = self._receive_reply(self._connections[spec.stream_prefix], None)
        if reply != READY or not (reply := self._receive_reply(fork_socket, None)).isdigit():
            raise Aborted(f"a preloaded interpreter could not be forked: {reply.decode(errors='replace')}")
        return int(reply)

    def _receive_reply(self, connection: socket.socket, output: OutputCapture | None) -> bytes:
        """Return the message, or a description of why none came."""
        deadline, readable = time.monotonic() + self._timeout_s, select.poll()
        readable.register(connection, select.POLLIN)
        while not readable.poll(1000 * TICK_S):
            self._poller.wait_for_event(0)
            if output:
                output.measure_backlog()
                output.read_backlog(after_fault=False)
            if self._poller.is_interrupted:
                return b"it was interrupted"
            if time.monotonic() > deadline:
                return f"it did not answer in {self._timeout_s:g} s".encode()
        return connection.recv(4096) or b"the interpreter ended"


def _wait_until_blocked(pid: int) -> None:
    """Let rank 0 start its store first. A rank that finds no store sleeps for half a second before it retries."""
    deadline = time.monotonic() + _MAX_RANK_0_LEAD_S
    while (stat := procfs.read_stat(pid)) and stat.state == "R" and time.monotonic() < deadline:
        time.sleep(0.001)
