"""Samples the ports of the job's TCP sockets. A socket that exists for less than a tick may be missed."""

import contextlib
import os
from typing import override

from failstop.model.record import Ports
from failstop.supervisor.collectors.base import Collector
from failstop.supervisor.linux import procfs
from failstop.supervisor.processes.tree import Usage


class PortCollector(Collector):
    check = "ports"

    @override
    def start_sampling(self) -> None:
        self.record.ports = Ports() if self.context.plan.job.samples_ports else None

    @override
    def take_sample(self, now: float, usage: Usage) -> None:
        if not (ports := self.record.ports):
            return
        links = {link for process in self.record.alive for link in _list_socket_links(process.pid)}
        for table in ("tcp", "tcp6") if links else ():
            for line in procfs.read_file(f"/proc/self/net/{table}").decode().splitlines()[1:]:
                fields = line.split()  # as in proc_net(5)
                if f"socket:[{fields[9]}]" in links:
                    ports.local.add(_parse_port(fields[1]))
                    ports.remote.add(_parse_port(fields[2]))
        ports.remote.discard(0)  # of a listening socket


def _list_socket_links(pid: int) -> list[str]:
    links = []
    for descriptor in procfs.list_descriptors(pid):
        with contextlib.suppress(OSError):  # it has just been closed
            links.append(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return [link for link in links if link.startswith("socket:")]


def _parse_port(address: str) -> int:
    return int(address.rpartition(":")[2], 16)
