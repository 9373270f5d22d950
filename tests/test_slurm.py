"""Jobs on a real two-node Slurm cluster."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile

import pytest

from slurm_cluster import AGENT, SRUN
from support import CONFINE, ReadyPipe, create_tag, find_pids_by_tag, get_arm_python, wait_until

pytestmark = pytest.mark.needs("slurm")

KILLING_SRUN = (*SRUN, "--kill-on-bad-exit")
# The ranks meet in a directory, so that each has started before any takes a step.
LOOP = """
    rank, count = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
    def step(index):
        time.sleep(0.02)
    {setup}
    open(f"started{{rank}}", "w").close()
    while not all(os.path.exists(f"started{{other}}") for other in range(count)):
        time.sleep(0.01)
    print("ready", rank, flush=True)
    for index in range(30000):
        step(index)
"""


@pytest.fixture
def loop(script):
    return lambda setup="": script(LOOP.format(setup=setup))


def get_ranks(run):
    return {process["rank"]: process for process in run["record"]["processes"] if "rank" in process}


def test_a_healthy_job_holds_with_nothing_unchecked(run_on_cluster, script):
    run = run_on_cluster("--proof=^done 1$", "--", *SRUN, *AGENT, *script("print('done', os.environ['SLURM_PROCID'])"))
    assert (run["verdict"], run["unchecked"]) == ("held", [])
    assert {rank: process["host"] for rank, process in get_ranks(run).items()} == {0: "node0", 1: "node1"}


def test_a_hang_has_the_cause_on_one_node_and_the_stack_on_the_other(run_on_cluster, loop):
    tag = create_tag()
    run = run_on_cluster("--inject=kill:rank=1,call=step,nth=3", "--within=1", "--", *SRUN, *AGENT, *loop(), tag)
    assert run["verdict"] == "violated hang"
    assert {"rank": 1, "host": "node1", "kind": "signal"}.items() <= run["root_cause"].items()
    assert "rank 0 is still in step at job.py:4" in run["summary"]
    assert "task 0" not in run["record"]["streams"][1]["tail"], "the cleanup is in the job's output"
    assert find_pids_by_tag(tag) == []


@pytest.mark.parametrize("injection", ["kill:rank=1,call=step", "raise:rank=1,line=ready", "segv:rank=1,after=0.01"])
def test_kill_on_bad_exit_holds(run_on_cluster, loop, injection):
    run = run_on_cluster(f"--inject={injection}", "--", *KILLING_SRUN, *AGENT, *loop())
    assert (run["verdict"], run["root_cause"]["rank"], run["unchecked"]) == ("held", 1, [])
    assert "after" in injection or get_ranks(run)[0]["status"] == -signal.SIGTERM  # node 0 may not have started yet


def test_an_injection_that_both_nodes_reach_fires_once_and_the_next_follows(run_on_cluster, loop):
    injections = ["--inject=SIGWINCH:call=step", "--inject=kill:rank=0,call=step,nth=5"]
    run = run_on_cluster(*injections, "--", *KILLING_SRUN, *AGENT, *loop())
    sent = [event["signal"] for event in run["record"]["events"] if event["type"] == "signal-sent"]
    assert (run["verdict"], sent) == ("held", [signal.SIGWINCH, signal.SIGKILL])


def test_a_task_that_starts_ranks_is_no_rank_itself(run_on_cluster, script):
    """Rank 1 is on node 0, although task 1 is on node 1."""
    launcher = 'for index in 0 1; do RANK=$((SLURM_NODEID * 2 + index)) "$@" & done; wait'
    job = script("""
        import glob
        open(f"started{os.environ['RANK']}", "w").close()
        while len(glob.glob("started*")) < 4:
            time.sleep(0.01)
        if os.environ["RANK"] == "1":
            print("ready")
            time.sleep(600)
    """)
    run = run_on_cluster("--inject=kill:rank=1,line=ready", "--", *SRUN, *AGENT, "sh", "-c", launcher, "sh", *job)
    hosts = sorted((process["rank"], process["host"]) for process in run["record"]["processes"] if "rank" in process)
    assert hosts == [(0, "node0"), (1, "node0"), (2, "node1"), (3, "node1")]
    assert (run["findings"][0], run["root_cause"]["host"]) == ("false-success", "node0")


def test_graceful_reaches_every_rank(run_on_cluster, loop):
    job = loop("signal.signal(signal.SIGTERM, lambda *_: (print('saved', rank), sys.exit(0)))")
    options = ["--inject=SIGTERM:rank=all,call=step", "--graceful", *(f"--proof=saved {rank}" for rank in range(4))]
    assert run_on_cluster(*options, "--", *SRUN, "--ntasks=4", *AGENT, *job)["verdict"] == "held"


def test_output_before_a_remote_fault_does_not_count(run_on_cluster, script):
    job = script("""
        def step(): pass
        print("the cause")
        step()
    """)
    run = run_on_cluster("--inject=kill:call=step", "--error=the cause", "--", "srun", *AGENT, *job)
    assert run["verdict"] == "violated wrong-error"


def test_a_full_disk_reaches_a_remote_rank(run_on_cluster, script):
    job = script("""
        def save():
            with open("checkpoint", "w") as file:
                file.write("data")
        if os.environ["SLURM_PROCID"] == "1":
            save()
    """)
    run = run_on_cluster("--inject=disk-full:rank=1,call=save", "--", *SRUN, *AGENT, *job)
    assert (run["verdict"], "No space left" in run["summary"]) == ("held", True)


@pytest.mark.needs("cgroup")
def test_a_fault_that_no_agent_can_inject_is_refused(run_on_cluster):
    run = run_on_cluster("--inject=oom:rank=1", "--", *SRUN, *AGENT, "sleep", "600")
    assert (run["outcome"], run["summary"].startswith("oom works only on this machine")) == ("error", True)


@pytest.mark.skipif(not os.path.exists("/proc/self/ns/time"), reason="the kernel has no time namespaces")
def test_clocks_and_pids_of_different_machines_are_reconciled(run_on_cluster, script):
    """Node 1's clock is a day ahead, and both nodes have the same pids. Rank 0 fails because rank 1 has."""
    job = script("""
        if os.environ["SLURM_PROCID"] == "1":
            import atexit
            atexit.register(open, "failed", "w")
            raise ValueError("first")
        while not os.path.exists("failed"):
            time.sleep(0.01)
        time.sleep(0.5)
        raise ValueError("second")
    """)
    user_option = "--map-current-user" if os.geteuid() else ""
    unshare = f'unshare {user_option} --time --monotonic=$((SLURM_NODEID * 86400)) --pid --fork --mount-proc "$@"'
    run = run_on_cluster("--", *SRUN, "sh", "-c", unshare, "sh", *AGENT, *job)
    assert (run["verdict"], run["root_cause"]["exception"]) == ("violated wrong-status", "ValueError: first")
    assert 0.5 < run["latency_s"] < run["record"]["verdict_s"]
    assert len({process["pid"] % 10_000_000 for process in get_ranks(run).values()}) == 1


def test_a_step_that_slurm_kills_is_judged_and_says_what_was_not_seen(run_on_cluster, loop):
    """srun answers SIGTERM with SIGKILL for the whole step, and reports only that.

    proctrack/linuxproc kills children before their parents, so a running agent can finish its checks between the two
    signals. Rank 0 therefore stops its agent before any rank takes a step.
    """
    job = loop("if rank == 0: os.kill(os.getppid(), signal.SIGSTOP)")
    run = run_on_cluster("--inject=SIGTERM:launcher,rank=1,call=step", "--", *SRUN, *AGENT, *job)
    assert (run["verdict"], run["unchecked"]) == ("violated wrong-error", ["orphans", "shm-leak"])


def test_agents_that_are_killed_after_the_fault_give_no_pass(run_on_cluster, loop):
    """Without its agent's loss this job would hang. With it, srun exits and reports a SIGKILL."""
    job = loop("signal.signal(signal.SIGUSR1, lambda *_: os.kill(os.getppid(), signal.SIGKILL))")
    run = run_on_cluster("--inject=SIGUSR1:rank=1,call=step", "--error=Killed", "--", *KILLING_SRUN, *AGENT, *job)
    assert run["outcome"] == "error"
    assert run["summary"].startswith("the agent on node1 was lost")


def test_an_agent_that_cannot_connect_does_not_count_against_the_job(run_on_cluster):
    run = run_on_cluster("--", "srun", "env", "FAILSTOP_CONTROLLER_KEY=invalid", *AGENT, "true")
    assert (run["outcome"], "FAILSTOP_CONTROLLER_KEY" in run["summary"]) == ("error", True)


@pytest.mark.parametrize("agent", [AGENT, ()], ids=["agent", "plain"])
def test_nothing_stays_when_failstop_is_killed(cluster, script, tmp_path, agent):
    tag, ready = create_tag(), ReadyPipe(tmp_path / "ready")
    job = script("""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if os.environ["SLURM_PROCID"] == "1":
            open("ready", "w").write("ready")
        time.sleep(600)
    """)
    command = [*cluster.prefix, sys.executable, "-m", "failstop", "run", "--", *SRUN, *agent, *job, tag]
    with subprocess.Popen(command, cwd=tmp_path) as failstop:
        ready.wait()
        failstop.kill()
    assert wait_until(lambda: not (find_pids_by_tag(tag) or cluster.list_active_jobs()), 60)


@pytest.mark.parametrize(
    "launcher", [SRUN, ("salloc", "--nodes=2", "srun"), ("sbatch", "--wrap")], ids=lambda words: words[0]
)
def test_a_job_with_no_agent_is_cancelled_and_unchecked(run_on_cluster, launcher):
    tag = create_tag()
    job = ["sh", "-c", "echo ready; sleep 600; exit", tag]
    arguments = [shlex.join(job)] if "--wrap" in launcher else job
    run = run_on_cluster("--fault-line=^ready", "--within=0.2", "--", *launcher, *arguments)
    assert (run["verdict"], run["unchecked"]) == ("violated hang", ["remote-processes"])
    assert find_pids_by_tag(tag) == []


def test_only_its_own_step_is_cancelled_inside_an_allocation(cluster, tmp_path):
    check = shlex.join([sys.executable, "-m", "failstop", "run", "--fault-line=^ready", "--within=0.2", "--"])
    batch = f"{check} srun sh -c 'echo ready; sleep 600'; srun echo the allocation is intact"
    completed = subprocess.run(
        [*cluster.prefix, "salloc", "sh", "-c", batch], cwd=tmp_path, capture_output=True, text=True
    )
    assert "violated (hang)" in completed.stdout
    assert completed.stdout.endswith("the allocation is intact\n")


def test_a_batch_script_is_watched_with_its_output_and_status(run_on_cluster, loop, tmp_path):
    (tmp_path / "out.log").write_text("ready 1\nfrom an earlier run\n")
    os.utime(tmp_path / "out.log", (0, 0))
    line = shlex.join([*KILLING_SRUN, *AGENT, *loop()])
    (tmp_path / "job.sbatch").write_text(f"#!/bin/sh\n#SBATCH --nodes=2 --output=out.log\n{line} || exit 42\n")
    run = run_on_cluster("--inject=raise:rank=1,line=ready 1", "--status=42", "--", "sbatch", "job.sbatch")
    assert (run["verdict"], run["root_cause"]["rank"], run["unchecked"]) == ("held", 1, [])
    assert "earlier run" not in run["record"]["streams"][0]["tail"]


def test_a_script_that_only_submits_a_job_does_not_pass(run_on_cluster):
    run = run_on_cluster("--", "sh", "-c", "sbatch --wrap 'sleep 600'; exit")
    assert (run["outcome"], "exited before its Slurm job" in run["summary"]) == ("error", True)


def test_a_sweep_reaches_both_nodes(cluster, cli, script, tmp_path):
    job = script("""
        for index in range(60):
            print("step", index, flush=True)
            time.sleep(0.05)
    """)
    options = ["--fault=kill", "--fault=oom", "--progress=step 5", "-n2", "--json=sweep.json"]
    completed = cli("sweep", *options, "--", *KILLING_SRUN, *AGENT, *job, prefix=cluster.prefix)
    runs = json.loads((tmp_path / "sweep.json").read_text())["runs"]
    hosts = {run["id"].split("/")[2]: (run["outcome"], run["root_cause"]["host"]) for run in runs}
    assert hosts == {"rank0": ("held", "node0"), "rank1": ("held", "node1"), "launcher": ("held", None)}
    assert "oom: an agent cannot inject it" in completed.stdout + completed.stderr


def test_an_ordinary_user_can_have_a_private_cluster():
    job = "import os, time; time.sleep(600) if os.environ['SLURM_PROCID'] == '0' else 1 / 0"
    command = ["failstop", "run", "--slurm-nodes=2", "--", *KILLING_SRUN, *AGENT, sys.executable, "-c", job]
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o777)
        env = {**os.environ, "HOME": home, "PYTHONDONTWRITEBYTECODE": "1"}
        completed = subprocess.run(
            [*CONFINE, sys.executable, "-m", *command], cwd=home, env=env, capture_output=True, text=True
        )
    assert completed.stdout.startswith('rank 1 raised "ZeroDivisionError'), completed.stdout + completed.stderr


@pytest.mark.runtimes
def test_agents_work_under_mpiexec(run_on_cluster, script):
    """MPICH starts its proxies through Slurm here, as it would through ssh. MPI_Init needs an inherited socket."""
    python = get_arm_python("meep_1180[fixed]")
    job = script(
        """
        from mpi4py import MPI
        def step():
            MPI.COMM_WORLD.Barrier()
        while True:
            step()
        """,
        python,
    )
    mpiexec = ["salloc", "--nodes=2", python.with_name("mpiexec"), "-launcher", "slurm", "-n", "2"]
    options = ["--inject=raise:rank=1,call=step,nth=3", "--within=2", "--startup=60"]
    run = run_on_cluster(*options, "--", *mpiexec, *AGENT, *job)
    assert (run["verdict"], run["root_cause"]["rank"], len(run["record"]["agents"])) == ("violated hang", 1, 2)
    assert "rank 0 is still in step" in run["summary"]
