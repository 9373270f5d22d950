"""Crashes behind shells and wrappers, and which process is which rank."""

import shlex
import sys

import pytest

from failstop.model.record import Process
from failstop.probe.failstop_probe import INHERITED_VARIABLE, get_rank_from_env
from failstop.supervisor.processes.crashes import WrappedProgram, find_first_crash
from failstop.supervisor.processes.ranks import ProcessIdentity
from support import KERNEL_VERSION, format_verdict

# The sleeps set relative lifetimes, by which the supervisor tells a workload from a preliminary check.
PROGRAMS = {
    "crash": "raise RuntimeError('crashed')",
    "crash_on_rank_1": "sys.exit(3 if os.environ['RANK'] == '1' else 0)",
    "kill": "os.kill(os.getpid(), signal.SIGKILL)",
    "succeed": "pass",
    "train": "time.sleep(1)",
    "serve": "signal.pause()",
    "crash_once": "os.path.exists('tried') or (open('tried', 'w'), sys.exit(1))",
    "wrap": "subprocess.call(sys.argv[1:])",
    "train_and_crash": "time.sleep(1); sys.exit(1)",
}


@pytest.mark.parametrize(
    ("line", "ranks", "expected"),
    [
        ("{crash_on_rank_1} 2>&1 | tee /dev/null", 2, "violated false-success"),
        ("{crash} | cat", None, "violated false-success"),
        ("{kill} | cat", None, "violated false-success"),
        ("{train}; {crash}; true", None, "violated false-success"),
        ("{train_and_crash}; {succeed}", None, "violated false-success"),
        ("(timeout 60 env A=1 {crash}; true) | cat", None, "violated false-success"),
        ("exec {wrap} {train_and_crash}", None, "violated false-success"),
        ("sh -c 'sleep 1; exit 3' | cat", 2, "violated false-success"),
        ("RANK=0 {train} & RANK=1 sh -c '{succeed}; exit 3' & wait", None, "violated false-success"),
        ("{crash}; sleep 600", None, "violated hang"),
        ("until {crash_once}; do :; done", None, "held"),
        ("{crash} || true; {train}; true", None, "held"),
        ("{crash} || true; exec {train}", None, "held"),
        ("{train_and_crash}; exec {succeed}", None, "violated false-success"),
        ("{train} | cat; grep -q absent /dev/null || true", 2, "held"),
        ("{serve} & {train}; kill $!; wait", None, "held"),
        ("{serve} & {train}; kill -9 $!; wait", None, "held"),
        ("yes | {train}", None, "held"),
    ],
)
def test_a_crash_is_seen_through_wrappers(failstop, script, tmp_path, line, ranks, expected):
    commands = {name: shlex.join(script(source)) for name, source in PROGRAMS.items()}
    within = 0.3 if expected == "violated hang" else 60
    result = failstop.run(["sh", "-c", line.format(**commands)], ranks=ranks, cwd=tmp_path, within=within)
    if KERNEL_VERSION >= (6, 15) or "exit-status" not in result.unchecked:
        assert format_verdict(result) == expected, result.summary


@pytest.mark.parametrize(("lifetime_s", "is_crash"), [(4, False), (6, True)])
def test_a_failed_subprocess_is_a_crash_only_if_it_ran_for_most_of_the_job(lifetime_s, is_crash):
    parent = Process(pid=1, started_s=0, ended_s=10, status=0)
    child = Process(pid=2, parent=1, started_s=0, ended_s=lifetime_s, status=128)
    wrapped = WrappedProgram(
        program=ProcessIdentity.from_process(child, ["git", "describe"], {}, image="git", now=0),
        wrapper=ProcessIdentity.from_process(parent, ["python", "train.py"], {}, image="python", now=0),
    )
    assert find_first_crash([parent, child], [wrapped], {}, now=10) is (child if is_crash else None)


SLURM = {"SLURM_PROCID": "0", "SLURM_STEP_ID": "0"}


@pytest.mark.parametrize(
    ("inherited", "added", "spawn_index", "expected"),
    [
        (SLURM, {}, 1, 1),
        ({"RANK": "0"}, {}, 1, 1),
        ({"PMIX_RANK": "0"}, {"PMI_RANK": "1"}, None, 1),
        ({"RANK": "0"}, {"LOCAL_RANK": "1"}, None, 1),
        ({"RANK": "1"}, {"LOCAL_RANK": "0", "TORCHELASTIC_RUN_ID": "a"}, None, 1),
        ({"SLURM_PROCID": "3"}, {}, None, 3),
        (SLURM, {"SLURM_PROCID": "5", "SLURM_STEP_ID": "1", "LOCAL_RANK": "1"}, None, 5),
        ({}, {"LOCAL_RANK": "1", "NODE_RANK": "2", "LOCAL_WORLD_SIZE": "4"}, None, 9),
        ({}, {"LOCAL_RANK": "1", "NODE_RANK": "2"}, None, None),
    ],
)
def test_the_rank_is_the_global_one_that_the_job_set(inherited, added, spawn_index, expected):
    env = inherited | added | {INHERITED_VARIABLE: "\t".join(f"{name}={value}" for name, value in inherited.items())}
    assert get_rank_from_env(env, spawn_index) == expected


@pytest.mark.parametrize("variable", ["RANK", "SLURM_PROCID", "PMIX_RANK"])
def test_an_inherited_variable_does_not_hide_a_rank(failstop, script, variable):
    job = script("""
        def work(): pass
        if sys.argv[1:]: work(); sys.exit()
        command = [sys.executable, __file__, "rank"]
        ranks = [subprocess.Popen(command, env=os.environ | {"LOCAL_RANK": rank}) for rank in "01"]
        sys.exit(f"statuses {[rank.wait() for rank in ranks]}")
    """)
    failstop.check(job, inject="kill:rank=1,call=work", error=r"statuses \[0, -9\]", env={variable: "0"})


@pytest.mark.parametrize(("path", "expected"), [("src", "error"), ("src:$PYTHONPATH", "held")])
def test_a_wrapper_that_replaces_pythonpath_fails_immediately(failstop, script, path, expected):
    job = script("def work(): pass\nwork(); time.sleep(600)")[1]
    result = failstop.run(["sh", "-c", f"PYTHONPATH={path} {sys.executable} {job}; exit"], inject="raise:call=work")
    assert result.outcome == expected, result.summary
    if expected == "error":
        assert "PYTHONPATH was replaced" in result.summary
    else:
        assert "PYTHONPATH was replaced" not in result.summary


@pytest.mark.parametrize(("ranks", "own_rank"), [((0, 1), None), ((1, 0), None), ((1, 2), 0)])
def test_a_script_that_starts_copies_of_itself(failstop, script, ranks, own_rank):
    job = script(f"""
        if "RANK" not in os.environ:
            for rank in {ranks}: subprocess.run(sys.orig_argv, env=os.environ | {{"RANK": str(rank)}})
    """)
    assert [process.rank for process in failstop.check(job).record.processes] == [own_rank, *ranks]
