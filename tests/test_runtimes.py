"""Unmodified jobs under real launchers."""

import re
import shlex

import pytest

from support import CHECKOUT, format_verdict, get_arm_python, read_log

pytestmark = [pytest.mark.runtimes, pytest.mark.timeout(3600)]

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
TORCH, OLD_TORCH = "ipex_spawn_kill[fixed]", "elastic_deadlock[fixed]"
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]
DDP = CHECKOUT / "examples" / "ddp.py"

SPAWN = """
    import tempfile, torch, torch.distributed as dist
    def train(rank, store):
        dist.init_process_group("gloo", init_method="file://" + store, rank=rank, world_size=2)
        optimizer = torch.optim.Adam([torch.nn.Parameter(torch.ones(1))])
        dist.barrier()
        for step in range(1, 6):
            optimizer.step()
            os.write(1, f"rank {rank} took step {step}\\n".encode())
        signal.pause()
    if __name__ == "__main__":
        torch.multiprocessing.spawn(train, (sys.argv[0] + ".store",), nprocs=2)
"""


def get_target(result):
    return next(process for process in result.record.processes if process.pid == result.record.fault.pid)


@pytest.mark.parametrize("arm", [TORCH, OLD_TORCH])
def test_a_rank_under_spawn_at_a_step(failstop, script, arm):
    result = failstop.check(script(SPAWN, get_arm_python(arm)), inject="kill:rank=1,step=3", env=LOOPBACK)
    assert re.findall(r"rank 1 took step (\d)", read_log(result)) == ["1", "2"]
    assert "process 1 terminated with signal SIGKILL" in read_log(result, "stderr")


@pytest.mark.needs("ptrace")
def test_spawned_ranks_are_numbered_without_an_injection(failstop, script):
    job = script(
        SPAWN.replace("    signal.pause()", "    dist.barrier(); print('FAULT'); signal.pause()"), get_arm_python(TORCH)
    )
    result = failstop.run(job, fault_line="FAULT", within=1, env=LOOPBACK)
    assert result.summary.endswith("ranks 0, 1 are still in train at job.py:10")


def test_a_rank_under_torchrun_before_it_joins(failstop):
    result = failstop.check([get_arm_python(TORCH), *TORCHRUN, DDP], inject="segv:rank=1,join", env=LOOPBACK)
    assert get_target(result).rank == 1
    assert read_log(result) == ""


def test_ranks_outlive_a_torchrun_that_is_killed(failstop, script):
    python, path = script("def wait(): signal.pause()\nwait()", get_arm_python(TORCH))
    result = failstop.run([python, *TORCHRUN, path], inject="kill:launcher,rank=1,call=wait", settle=1)
    assert format_verdict(result) == "violated orphans"
    assert sorted(process.rank for process in result.record.alive) == [0, 1]


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_under_lightning(failstop, rank):
    job = [get_arm_python("elastic_deadlock[current]"), CHECKOUT / "cases/nested_loop_ddp/early_death.py"]
    result = failstop.check(job, inject=f"raise:rank={rank},step=2", env=LOOPBACK)
    assert get_target(result).rank == rank
    assert (get_target(result).parent is None) == (rank == 0)


@pytest.mark.parametrize(
    ("arm", "loader", "injection"),
    [
        (TORCH, "torch.utils.data", "kill:worker=1,call=__getitem__,nth=2"),
        (TORCH, "torch.utils.data", "raise:worker=1,call=Slow.__getitem__"),
        (TORCH, "torch.utils.data", "segv:worker=1,step=2"),
        ("dataloader_segfault[fixed]", "paddle.io", "segv:worker=1,step=2"),
    ],
)
def test_a_dataloader_worker(failstop, script, arm, loader, injection):
    framework = loader.partition(".")[0]
    optimizer = {
        "torch": "torch.optim.SGD(torch.nn.Linear(1, 1).parameters())",
        "paddle": "paddle.optimizer.SGD(parameters=paddle.nn.Linear(1, 1).parameters())",
    }
    job = f"""
        import multiprocessing, numpy, {loader}
        multiprocessing.set_start_method("fork")
        class Slow:
            def __len__(self): return 100000
            def __getitem__(self, index): time.sleep(0.01); return numpy.ones(1, "float32")
        optimizer = {optimizer[framework]}
        for batch in {loader}.DataLoader(Slow(), num_workers=2): optimizer.step()
    """
    result = failstop.run(script(job, get_arm_python(arm)), inject=injection)
    assert get_target(result).worker == 1
    assert not {"hang", "false-success", "wrong-error"} & set(result.findings), result.details


# MPI_Init makes a segment on rank 0, and unlinks it when all have joined. So the order of the ranks decides a leak.
RANK_0_IS_LATE = "if os.environ['PMI_RANK'] == '0': signal.pause()"
RANK_0_IS_FIRST = """
import glob
before = set(glob.glob('/dev/shm/mpich*'))
open(sys.argv[0] + os.environ['PMI_RANK'], 'w').close()
while not os.path.exists(sys.argv[0] + '1'): time.sleep(0.01)
while os.environ['PMI_RANK'] == '1' and set(glob.glob('/dev/shm/mpich*')) <= before: time.sleep(0.01)
"""


@pytest.mark.parametrize(
    ("flags", "prologue", "injection", "expected_findings"),
    [
        ([], "", "raise:rank=1,call=work", ["hang"]),
        (["-m", "mpi4py"], "", "raise:rank=1,call=work", []),
        ([], RANK_0_IS_LATE, "kill:rank=1,join", ["wrong-error"]),  # mpiexec blames rank 0
        pytest.param(
            [], RANK_0_IS_FIRST, "kill:rank=1,join", ["wrong-error", "shm-leak"], marks=pytest.mark.needs("namespaces")
        ),
    ],
    ids=["finalize", "abort", "rank 0 is late", "rank 0 is first"],
)
def test_a_rank_under_mpi(failstop, script, flags, prologue, injection, expected_findings):
    python = get_arm_python("meep_1180[fixed]")
    _, path = script(f"{prologue}\nfrom mpi4py import MPI\ndef work(): MPI.COMM_WORLD.Barrier()\nwork()")
    job = [python.with_name("mpiexec"), "-launcher", "fork", "-hosts", "127.0.0.1", "-n", "2", python, *flags, path]
    result = failstop.run(job, inject=injection, within=5)
    assert result.findings == expected_findings
    assert get_target(result).rank == 1


def test_the_probe_runs_on_python_3_6(failstop, script):
    job = script("def each(): yield 1; yield 2\nprint(*each()); print(*each())", get_arm_python("opencv_fork[fixed]"))
    assert read_log(failstop.check(job, inject="raise:call=each,nth=2")) == "1 2\n"


@pytest.mark.needs("ptrace")
@pytest.mark.parametrize(
    ("subcommand", "expected_statuses"),
    [
        ("run", [0, 1]),
        pytest.param("sweep", [1, 0], marks=pytest.mark.slow),
        pytest.param("resume", [1, 0], marks=pytest.mark.slow),
    ],
)
def test_the_commands_of_the_tutorial(cli, tmp_path, monkeypatch, subcommand, expected_statuses):
    tutorial = (CHECKOUT / "docs" / "tutorial.md").read_text()
    commands = [shlex.split(line)[1:] for line in re.findall(rf"^failstop {subcommand} .*", tutorial, re.MULTILINE)]
    (tmp_path / "examples").symlink_to(DDP.parent)
    monkeypatch.setenv("PATH", str(get_arm_python(TORCH).parent), prepend=":")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    runs = [cli(*command) for command in commands]
    assert [run.returncode for run in runs] == expected_statuses, [run.stdout for run in runs]
    if subcommand != "sweep":
        first_line = runs[expected_statuses.index(1)].stdout.partition("\n")[0]
        assert re.sub(r"\d+\.\d s", "", first_line) in re.sub(r"\d+\.\d s", "", tutorial)


@pytest.mark.parametrize(
    ("device", "job", "expected_message"),
    [
        ("cpu", DDP, "CPU, gloo"),
        ("cuda", DDP, "ran on CPU, gloo, not on CUDA, nccl"),
        ("xpu", "/dev/null", "no rank was seen to use XPU, xccl"),
    ],
)
def test_a_silent_fallback_to_the_cpu_is_an_error(failstop, device, job, expected_message):
    result = failstop.run([get_arm_python(TORCH), job, "--fixed"], ranks=2, device=device, env=LOOPBACK)
    assert result.outcome == ("held" if device == "cpu" else "error"), result.summary
    assert expected_message in result.summary + result.scope


def test_a_workers_calls_count_from_the_start_of_its_loop(failstop, script):
    """Before that, the fork has already called os.environ's method of the same name."""
    job = "import torch\nlist(torch.utils.data.DataLoader(range(4), num_workers=1, multiprocessing_context='fork'))"
    result = failstop.run(script(job, get_arm_python(TORCH)), inject="kill:worker=0,call=__getitem__")
    assert result.record.fault.note == "worker 0 was sent SIGKILL"
