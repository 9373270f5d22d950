"""A pool of supervisor servers. Each concurrent run has its own."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Sequence

from failstop.model.errors import RunCancelled
from failstop.model.needs import Need
from failstop.model.plan import Plan, Preload
from failstop.model.record import Record, StopReason
from failstop.model.text import get_signal_name
from failstop.supervisor.linux import cgroup, systemd
from failstop.supervisor.poller import INTERRUPT_SIGNAL
from failstop.supervisor.protocol import ROOT_LOGGER, Connection, LogMessage, RunRequest
lazy from failstop.supervisor.capabilities import get_unavailable_reason

_logger = logging.getLogger(__name__)


class _ServerProcess:
    def __init__(self, in_scope: bool, inherited_descriptors: Sequence[int]) -> None:
        self.in_scope = in_scope  # a delegated systemd scope, in which it can create cgroups
        self.preload: Preload | None = None  # the fork server that it keeps from its last run
        command = [sys.executable, "-P", "-m", "failstop.supervisor.server", str(os.getpid())]
        self._process = subprocess.Popen(
            systemd.wrap_in_scope(command) if in_scope else command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=inherited_descriptors,
            start_new_session=True,  # it has to survive Ctrl-C and a kill of this process group, to clean up
        )
        assert self._process.stdin
        assert self._process.stdout
        self._pipes = self._process.stdout, self._process.stdin
        self._connection = Connection(self._process.stdout.fileno(), self._process.stdin.fileno())
        _logger.debug("started supervisor server %d", self._process.pid)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def request_run(self, plan: Plan) -> Record:
        self.preload = plan.preload
        self._connection.send_message(RunRequest(plan, logging.getLogger(ROOT_LOGGER).getEffectiveLevel()))
        while isinstance(reply := self._connection.receive_reply(), LogMessage):
            reply.emit_locally()
        return reply.record

    def send_interrupt(self) -> None:
        self._process.send_signal(INTERRUPT_SIGNAL)

    def terminate(self) -> None:
        """Return when the server has killed its job and exited."""
        self._process.terminate()
        self._process.wait()

    def close(self) -> None:
        for pipe in self._pipes:  # first, because the server may be blocked in writing a record
            pipe.close()
        self.terminate()


class SupervisorPool:
    def __init__(self, inherited_descriptors: Sequence[int] = ()) -> None:
        self.is_closed = False
        self._inherited_descriptors = inherited_descriptors
        self._interrupt_signal: int | None = None
        self._reset_servers()

    def supervise_run(self, plan: Plan) -> Record:
        in_scope = plan.needs_cgroup and cgroup.needs_delegation()
        if in_scope and (reason := get_unavailable_reason(Need.CGROUP)):
            return Record.from_abort(plan.trigger, reason)
        server = self._acquire_server(plan.preload, in_scope)
        try:
            record = server.request_run(plan)
        except EOFError, BrokenPipeError:
            server.close()
            if self.is_closed and not self._interrupt_signal:
                raise RunCancelled from None
            record = Record.from_abort(plan.trigger, "the supervisor exited during the run")
        except BaseException:  # Ctrl-C, or pytest-timeout
            server.close()
            raise
        finally:
            self._busy.discard(server)
        self._idle.append(server)
        if self._interrupt_signal and record.ending is StopReason.ABORTED:
            record.problem = f"the run was interrupted by {get_signal_name(self._interrupt_signal)}"
        return record

    def interrupt_runs(self, signal_number: int) -> bool:
        """Stop the active runs with their evidence, and return whether there are any.

        It takes no lock, so a signal handler may call it.
        """
        self._interrupt_signal, self.is_closed = signal_number, True
        busy = list(self._busy)
        for server in busy:
            server.send_interrupt()
        return bool(busy)

    def close_fork_servers(self) -> None:
        with self._lock:
            for server in [server for server in self._idle if server.preload]:
                self._idle.remove(server)
                server.close()

    def close(self) -> None:
        """Kill the active jobs, stop all servers, and refuse further runs."""
        with self._lock:
            self.is_closed = True
        for server in list(self._busy):
            server.terminate()
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def _acquire_server(self, preload: Preload | None, in_scope: bool) -> _ServerProcess:
        if self._owner_pid != os.getpid():  # this is a fork, and the servers belong to its parent
            self._reset_servers()
        with self._lock:
            if self.is_closed:
                raise RunCancelled
            for dead in [server for server in self._idle if not server.is_alive]:
                self._idle.remove(dead)
                dead.close()
            if suitable := [server for server in reversed(self._idle) if server.in_scope == in_scope]:
                # Prefer one that has this fork server, and then one that has none to lose.
                server = max(suitable, key=lambda server: (server.preload == preload, server.preload is None))
                self._idle.remove(server)
            else:
                server = _ServerProcess(in_scope, self._inherited_descriptors)
            self._busy.add(server)
            if self._interrupt_signal:  # it arrived after the check above
                server.send_interrupt()
            return server

    def _reset_servers(self) -> None:
        self._owner_pid, self._lock = os.getpid(), threading.Lock()
        self._idle: list[_ServerProcess] = []
        self._busy: set[_ServerProcess] = set()
