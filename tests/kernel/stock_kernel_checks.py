"""Checks that depend on the kernel's version and options. guest.sh runs them on Linux 6.1 with cgroup v2 and Yama."""

import os
import sys
from pathlib import Path

from failstop.model import Need
from failstop.supervisor import capabilities
from failstop.supervisor.linux import resources, syscalls

SLOW_MACHINE = {"within": 120}  # the guest is emulated


def test_the_kernel_lacks_pidfd_statuses_and_has_cgroup_v2_and_yama():
    assert not syscalls.has_pidfd_wait_status()
    assert Path("/sys/fs/cgroup/cgroup.controllers").exists()
    assert Path("/proc/sys/kernel/yama/ptrace_scope").read_text() == "1\n"


def test_a_real_oom_kill(failstop):
    assert capabilities.get_unavailable_reason(Need.CGROUP) is None
    job = [sys.executable, "-c", "import time\ndef train(): time.sleep(600)\ntrain()"]
    result = failstop.check(job, inject="oom:call=train", **SLOW_MACHINE)
    assert result.record.oom_kills == 1
    assert result.record.launched[0].status == -9
    assert not list(Path("/sys/fs/cgroup").rglob("failstop-*"))


def test_stacks_of_a_launchers_child(failstop):
    assert capabilities.get_unavailable_reason(Need.PTRACE) is None
    script = "import time\ndef wait_for_peer(): print('FAULT'); time.sleep(600)\nwait_for_peer()"
    result = failstop.run(["sh", "-c", '"$0" -c "$1"; exit', sys.executable, script], fault_line="FAULT", within=1)
    assert result.findings == ["hang"]
    assert [process.stack[0].function for process in result.record.alive if process.stack] == ["wait_for_peer"]


def test_a_rank_that_its_launcher_reaps_immediately_never_passes_silently(failstop):
    rank = '"$0" -c ""; exit $((RANK * 3))'  # Python blocks at its start until the supervisor has sampled the job
    launcher = 'for rank in 0 1; do RANK=$rank sh -c "$1" "$0" & done; wait'
    result = failstop.run(["sh", "-c", launcher, sys.executable, rank], **SLOW_MACHINE)
    if os.geteuid() == 0:
        assert result.findings == ["false-success"], result.summary
        assert "rank 1 exited with status 3" in result.details[0]
    else:
        assert result.findings == ["false-success"] or "exit-status" in result.unchecked


def test_a_signal_reaches_a_launchers_rank_and_its_orphans_are_found(failstop):
    launcher = "for rank in 0 1; do RANK=$rank sh -c 'sleep 600' & done; wait $!"
    result = failstop.run(["sh", "-c", launcher], inject="kill:rank=1,after=3", settle=0.5, **SLOW_MACHINE)
    assert result.findings == ["orphans"], result.summary
    assert result.record.launched[0].status == 137


def test_a_file_left_in_dev_shm_is_kept_and_never_passes_silently(failstop):
    path = Path(f"/dev/shm/checkpoint-{os.getpid()}")
    result = failstop.run(["touch", path], **SLOW_MACHINE)
    assert path.exists()
    assert "shm-leak" in (result.findings if os.geteuid() == 0 else result.unchecked)


def test_container_limits_apply():
    assert resources.count_cpus() == 1
    assert resources.read_total_memory() == 1 << 30
    assert 0 < resources.read_available_memory() < 1 << 30
