"""Starts a planned job for a plain test, injects its fault, and sends the test SIGUSR1 when the fault happens.

It gives the job the namespaces that it has under failstop. It judges nothing, and does not capture the job's output.
"""

import os
import pickle
import select
import signal
import sys

from failstop.model.redaction import Redactor
from failstop.supervisor.event_log import EventLog
from failstop.supervisor.faults.actions import FaultContext
from failstop.supervisor.faults.detector import FaultDetector
from failstop.supervisor.faults.injection_queue import InjectionQueue
from failstop.supervisor.faults.probe_channel import ProbeChannel
from failstop.supervisor.linux import namespaces, syscalls
from failstop.supervisor.linux.cleanup import kill_descendants
from failstop.supervisor.linux.private_shm import PrivateShm
from failstop.supervisor.linux.veth import VethPair
from failstop.supervisor.processes.tree import ProcessTree
from failstop.supervisor.sandbox import Sandbox
from failstop.supervisor.spawner import ProcessSpawner

POLL_INTERVAL_S = 0.02


def main(plan, scratch_directory, cgroup):
    assert not plan.needs_unbuffered_output, "this script cannot wait for a line of output"
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:  # nohup and & would have the job ignore them
        signal.signal(number, signal.SIG_DFL)
    syscalls.become_subreaper()
    shm = None
    if not namespaces.get_isolation_error(private_network=True):
        namespaces.enter_namespaces(private_network=True)
        shm = PrivateShm(exports_files=False)
    sandbox = Sandbox(cgroup, shm, VethPair() if plan.needs_veth else None)
    epoll, events = select.epoll(), EventLog()
    tree, channel = ProcessTree(Redactor({}), set(), epoll, None), ProbeChannel(scratch_directory, epoll, events.origin)
    injections = InjectionQueue(plan.injections, FaultContext(tree, channel, sandbox, events))
    detector, has_reported_fault = FaultDetector(plan, tree, cgroup), False
    streams = [(1, 2)] * len(plan.processes)
    pids = ProcessSpawner(plan, scratch_directory, sandbox).spawn_processes(plan, channel.path, streams)
    for spec, pid in zip(plan.processes, pids, strict=True):
        tree.add_launched(pid, spec, 0).excused = plan.only_rank not in (None, spec.rank)

    while not all(process.ended_s is not None or process.excused for process in tree.launched):
        epoll.poll(POLL_INTERVAL_S)
        now = events.get_elapsed_seconds()
        for pid, status in tree.reap_children(now):
            tree.record_exit(pid, status, now)
        for message in channel.read_messages():
            tree.handle_message(message, now)
            injections.handle_message(message)
            detector.handle_message(message)
        if target := injections.find_due_target(now, trigger_line_seen=False):
            injections.inject_fault(target)
        detector.mark_fault(injections.final_fault)
        injections.resume_waiting_processes()
        if not has_reported_fault and detector.find_fault(now, fault_line_seen=False):
            has_reported_fault = True
            os.kill(os.getppid(), signal.SIGUSR1)
    if any(process.excused for process in tree.launched):
        kill_descendants()  # otherwise the processes that need not exit would keep the test's pipes open


if __name__ == "__main__":
    main(*pickle.load(sys.stdin.buffer))
