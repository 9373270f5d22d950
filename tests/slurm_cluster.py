"""A two-node Slurm cluster that outlives the runs on it, so that a test can see what they leave.

As a script, it starts the cluster, prints the path of its configuration, and stops it at the end of standard input.
"""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

from failstop.supervisor.cluster.private_slurm import PrivateSlurm
from failstop.supervisor.linux import namespaces, syscalls
from failstop.supervisor.linux.cleanup import kill_descendants
from failstop.supervisor.linux.private_shm import SHM_MOUNT_FLAGS
from failstop.supervisor.linux.shared_shm import SHM

AGENT = (sys.executable, "-m", "failstop", "agent", "--")
SRUN = ("srun", "--nodes=2")


@dataclass(frozen=True)
class Cluster:
    prefix: tuple  # of a command that runs in the cluster's namespaces

    def list_active_jobs(self):
        return subprocess.check_output([*self.prefix, "squeue", "--noheader", "--format=%i %T"], text=True).splitlines()


@contextlib.contextmanager
def start_cluster():
    # A signal to pytest's process group would kill the owner before it has stopped the daemons.
    with subprocess.Popen(
        [sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as owner:
        configuration = owner.stdout.readline().strip()
        assert configuration, "the cluster did not start"
        user_options = ("--user", "--preserve-credentials") if os.geteuid() else ()
        nsenter = ("nsenter", f"--target={owner.pid}", "--mount", "--net", "--uts", *user_options)
        # Entering a mount namespace resets the working directory.
        shell_command = f'exec {shlex.join(nsenter)} env --chdir="$PWD" "$@"'
        yield Cluster(("sh", "-c", shell_command, "sh", f"SLURM_CONF={configuration}"))


if __name__ == "__main__":
    syscalls.become_subreaper()
    namespaces.enter_namespaces(private_network=True)
    syscalls.mount("tmpfs", SHM, SHM_MOUNT_FLAGS, "tmpfs")  # a file of a concurrent test would leave shm-leak unchecked
    with tempfile.TemporaryDirectory(prefix="failstop-") as directory:
        try:
            print(PrivateSlurm(2, directory, time.sleep).env["SLURM_CONF"], flush=True)
            sys.stdin.read()
        finally:
            kill_descendants()
