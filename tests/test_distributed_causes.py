"""Root causes and launchers' attributions on real torch, with gloo."""

import re

import pytest

from failstop.model.events import BlameReported
from support import format_verdict, get_arm_python

pytestmark = [pytest.mark.runtimes, pytest.mark.timeout(3600)]

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
TORCH, OLD_TORCH = "ipex_spawn_kill[fixed]", "elastic_deadlock[fixed]"
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]
JOIN = 'import torch, torch.distributed as dist; dist.init_process_group("gloo"); rank = dist.get_rank()'
# Rank 1 leaves the group with its exception, and then outlives rank 0.
SLOW_FAILURE = f"""
    {JOIN}
    def train_step():
        if rank == 1 and "--natural" in sys.argv: raise ValueError("bad batch")
        dist.all_reduce(torch.ones(1))
    try: train_step()
    finally:
        if rank == 1: dist.destroy_process_group(); signal.pause()
"""


@pytest.fixture
def run_hang(failstop, script):
    """Runs ranks whose line 4 is `statements`. They get there together."""

    def run(statements, ranks=2, arm=TORCH):
        source = f"{JOIN}; other = dist.new_group()\ndist.barrier(); print('READY')\n{statements}"
        result = failstop.run(
            script(source, get_arm_python(arm)), ranks=ranks, fault_line="READY", within=2, env=LOOPBACK
        )
        assert format_verdict(result) == "violated hang", result.summary
        return result.root_cause

    return run


@pytest.fixture
def run_torchrun(failstop, script):
    def run(source, *arguments, **options):
        python, path = script(source, get_arm_python(TORCH))
        return failstop.run([python, *TORCHRUN, path, *arguments], env=LOOPBACK, **options)

    return run


def test_torchrun_blames_the_peer_of_an_injected_rank(run_torchrun):
    options = {"inject": "raise:rank=1,call=train_step", "error": "Connection (closed|reset) by peer"}
    result = run_torchrun(SLOW_FAILURE, **options)
    assert result.details == ["wrong-error: torchrun names rank 0 as the cause, but rank 1 failed first"]
    assert format_verdict(run_torchrun(SLOW_FAILURE, blame=False, **options)) == "held"


def test_torchrun_blames_the_peer_of_a_rank_that_failed_by_itself(run_torchrun):
    result = run_torchrun(SLOW_FAILURE, "--natural")
    assert sorted(result.findings) == ["wrong-error", "wrong-status"]
    assert (result.root_cause.rank, result.root_cause.exception) == (1, "ValueError: bad batch")


def test_either_rank_may_be_blamed_when_both_fail_for_a_reason_of_their_own(run_torchrun):
    """Rank 1 raises first, and rank 0 exits first."""
    source = """
        import atexit
        def wait_for_signal(): open(sys.argv[0] + ".raised", "w").close(); signal.pause()
        if os.environ["RANK"] == "1": atexit.register(wait_for_signal)
        while os.environ["RANK"] == "0" and not os.path.exists(sys.argv[0] + ".raised"): time.sleep(0.01)
        raise ValueError("bad configuration")
    """
    result = run_torchrun(source)
    assert (result.findings, result.root_cause.rank) == (["wrong-status"], 1)


def test_spawn_blames_the_peer_of_a_frozen_rank(failstop, script):
    source = """
        import datetime, torch, torch.distributed as dist
        def step(): dist.barrier(dist.new_group(timeout=datetime.timedelta(seconds=1)))
        def train(rank):
            dist.init_process_group("gloo", f"file://{sys.argv[0]}.store", rank=rank, world_size=2)
            step()
        if __name__ == "__main__":
            context = torch.multiprocessing.spawn(train, nprocs=2, join=False)
            context.processes[1].terminate = context.processes[1].kill  # or spawn waits for 30 s
            while not context.join(): pass
    """
    result = failstop.run(script(source, get_arm_python(TORCH)), inject="freeze:rank=1,call=step", env=LOOPBACK)
    assert result.details == [
        "wrong-error: torch.multiprocessing.spawn names rank 0 as the cause, but rank 1 failed first"
    ]


def test_a_timeout_names_the_rank_that_was_elsewhere_although_it_was_then_killed(run_torchrun):
    source = f"""
        {JOIN}
        import datetime; group = dist.new_group(timeout=datetime.timedelta(seconds=3))
        def save_checkpoint(): signal.pause()
        if rank == 1: save_checkpoint()
        dist.all_reduce(torch.ones(4), group=group)
    """
    cause = run_torchrun(source).root_cause
    assert (cause.kind, cause.rank) == ("missing-rank", 1)
    assert cause.description == (
        "rank 0 timed out in all_reduce (Float[4], #1 of group 1) at job.py:6;"
        " rank 1 had not entered it, and was in save_checkpoint at job.py:4"
    )


@pytest.mark.needs("ptrace")
def test_different_operations_name_the_rank_that_differs(run_hang):
    cause = run_hang("dist.broadcast(torch.ones(2), 0) if rank == 2 else dist.barrier()", ranks=3)
    assert (cause.kind, cause.rank) == ("collective-mismatch", 2)
    assert "ranks 0, 1 are in barrier (#2 of the default group) at job.py:4" in cause.description
    assert "rank 2 is in broadcast (Float[2], #2 of the default group) at job.py:4" in cause.description


@pytest.mark.needs("ptrace")
def test_different_groups(run_hang):
    cause = run_hang("dist.all_reduce(torch.ones(2), group=other if rank else None)")
    assert (cause.kind, cause.rank) == ("collective-mismatch", None)
    assert "rank 1 is in all_reduce (Float[2], #1 of group 1)" in cause.description


@pytest.mark.needs("ptrace")
def test_a_collective_in_a_background_thread(run_hang):
    cause = run_hang(
        "def report(): dist.all_reduce(torch.ones(1))\n"
        "if rank == 0: threading.Thread(target=report, name='metrics', daemon=True).start()\n"
        "signal.pause()"
    )
    assert (cause.kind, cause.rank) == ("missing-rank", 1)
    assert re.match(r"rank 0 is in all_reduce .* at job.py:4 \(report\), in the thread metrics;", cause.description)


@pytest.mark.needs("ptrace")
def test_stacks_show_a_missing_rank_where_torch_has_no_flight_recorder(run_hang):
    cause = run_hang("signal.pause() if rank else dist.all_reduce(torch.ones(1))", arm=OLD_TORCH)
    assert (cause.kind, cause.rank) == ("missing-rank", 1)
    assert cause.description.startswith("rank 0 is in all_reduce at job.py:4; rank 1 has not entered it")


@pytest.mark.needs("ptrace")
def test_ranks_that_keep_exchanging_are_not_blamed(run_hang):
    assert run_hang("while True: dist.all_reduce(torch.ones(1)); time.sleep(0.01 * rank)").kind == "unknown"


@pytest.mark.needs("ptrace")
def test_an_exception_that_is_held_up_by_a_barrier_in_finally(run_hang):
    cause = run_hang("try: int('x') if rank else dist.all_reduce(torch.ones(1))\nfinally: dist.barrier(other)")
    assert (cause.kind, cause.rank, cause.frame.line) == ("exception", 1, 4)
    assert cause.description.startswith('rank 1 raised "ValueError: ')


def test_an_exception_precedes_the_timeouts_that_its_cleanup_causes(failstop, script):
    source = f"""
        {JOIN}; import datetime
        first, second = (dist.new_group(timeout=datetime.timedelta(seconds=seconds)) for seconds in (3, 6))
        if rank == 0: dist.all_reduce(torch.ones(1), group=first)
        try: int("x")
        finally: dist.barrier(second)
    """
    cause = failstop.run(script(source, get_arm_python(TORCH)), ranks=2, env=LOOPBACK).root_cause
    assert (cause.rank, cause.exception) == (1, "ValueError: invalid literal for int() with base 10: 'x'")


def test_gloos_abort_on_different_sizes_blames_no_rank(run_torchrun):
    result = run_torchrun(f"{JOIN}; dist.broadcast(torch.ones(4 if rank else 64), 0); dist.barrier()")
    assert (result.findings, result.root_cause.kind, result.root_cause.rank) == (
        ["wrong-status"],
        "collective-mismatch",
        None,
    )
    assert re.search("different sizes .* rank 1 died of SIGABRT .*size doesn't match", result.summary)


def test_ranks_that_their_pool_terminates_after_their_work_have_not_crashed(failstop, script):
    source = """
        import multiprocessing, torch.distributed as dist
        def train(rank): dist.init_process_group("gloo", f"file://{sys.argv[0]}.store", rank=rank, world_size=1)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(train, (0,)); pool.apply_async(signal.pause); pool.apply_async(int).wait(0.5)
    """
    result = failstop.run(script(source, get_arm_python(TORCH)), env=LOOPBACK)
    assert [process.status for process in result.record.processes if process.rank == 0] == [-15]
    assert (format_verdict(result), result.root_cause) == ("held", None)


def test_a_failure_after_a_restart_is_not_compared_with_the_injection(failstop, script):
    source = """
        def work(): signal.pause()
        if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0": work()
        if os.environ["RANK"] == "0": raise FileNotFoundError("no checkpoint")
    """
    python, path = script(source, get_arm_python(TORCH))
    result = failstop.run([python, *TORCHRUN, "--max-restarts=1", path], inject="kill:rank=1,call=work", env=LOOPBACK)
    assert [event.rank for event in result.record.list_events(BlameReported)] == [0]
    assert format_verdict(result) == "held"


@pytest.mark.needs("ptrace")
def test_a_lock_of_the_filelock_library(run_hang):
    cause = run_hang(
        "import filelock; lock = filelock.FileLock(sys.argv[0] + '.lock')\n"
        "if rank == 0: lock.acquire()\n"
        "dist.barrier(); lock.acquire(); dist.barrier()"
    )
    assert (cause.kind, cause.rank) == ("file-lock", 0)
    assert re.match(r"rank 1 waits .* which rank 0 holds; rank 0 is still in barrier", cause.description)
