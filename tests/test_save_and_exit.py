"""The injection points `save` and `exit`, and the totals of JobSpec.counts_events."""

import sys
from copy import replace

import pytest

from failstop import stock
from failstop.environments import build, locks
from failstop.model.errors import UsageError
from failstop.model.injection import parse_injection
from failstop.model.user_job import UserJob
from failstop.workflows.user_job import build_user_spec
from support import CHECKOUT, format_verdict, get_arm_python, read_log

HANDLER = "import atexit; atexit.register(print, 'atexit handler', flush=True)\n"
THREAD = """
import threading
def wait_for_main_thread():
    threading.main_thread().join()
    print("thread", flush=True)
threading.Thread(target=wait_for_main_thread).start()
"""
PROGRAM = "print('program', flush=True)\n"


def run_with_counts(session, command, **options):
    spec = build_user_spec(UserJob(command, **options), session.redactor)
    result = session.run_spec(replace(spec, job=replace(spec.job, counts_events=True)))
    assert format_verdict(result) == "held", read_log(result, "stderr")
    return result.record


@pytest.fixture(params=["current", pytest.param("3.6.15", marks=pytest.mark.runtimes)])
def python(request):
    if request.param == "current":
        return sys.executable
    return build.ensure_environment(locks.read_lock(stock.cpython(request.param), CHECKOUT)).python


@pytest.mark.parametrize("source", [HANDLER + PROGRAM, HANDLER + THREAD + PROGRAM + "raise SystemExit"])
def test_exit_point_precedes_threads_and_atexit_handlers(failstop, python, source):
    result = failstop.check([python, "-c", source], inject="kill:exit")
    assert read_log(result).split() == ["program"]


@pytest.mark.parametrize(("thread_source", "thread_lines"), [("", []), (THREAD, ["thread"])])
def test_raise_at_exit_fails_the_process_and_runs_its_shutdown(failstop, python, thread_source, thread_lines):
    result = failstop.check([python, "-c", HANDLER + thread_source + PROGRAM], inject="raise:exit", status=1)
    assert read_log(result).splitlines() == ["program", *thread_lines, "atexit handler"]
    assert "ignored" not in read_log(result, "stderr")


def test_exit_point_is_not_reached_by_a_subprocess_of_the_rank(failstop, script):
    command = script("""
        import multiprocessing
        subprocess.run([sys.executable, "-c", "pass"], check=True)
        child = multiprocessing.get_context("fork").Process()
        child.start(); child.join()
        print("child status", child.exitcode, flush=True)
    """)
    result = failstop.check(["sh", "-c", '"$@"; exit $?', "sh", *command], ranks=2, inject="kill:rank=1,exit")
    assert read_log(result, "rank1.stdout").strip() == "child status 0"
    assert [process.status for process in result.record.launched] == [0, 137]


def test_wrapper_that_hides_a_death_at_exit_is_a_false_success(failstop, script):
    result = failstop.run(["sh", "-c", '"$@"; true', "sh", *script("pass")], inject="kill:exit")
    assert "false-success" in result.findings


@pytest.mark.parametrize("fault", ["SIGTERM", "freeze"])
def test_fault_without_effect_at_exit_is_not_a_false_success(failstop, script, fault):
    command = script("signal.signal(signal.SIGTERM, lambda *_: None)")
    result = failstop.run(command, ranks=2, inject=f"{fault}:rank=1,exit", settle=0.2)
    assert result.outcome == "error"
    assert "after the program had ended" in result.summary


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("exit0:exit", "exit0 changes nothing"),
        ("kill:exit=2", "exit takes no value"),
        ("kill:save=0", "save counts from 1"),
        ("kill:save=", "save needs a value"),
        ("kill:worker=0,exit", "no worker exists"),
        ("kill:directory=data", "directory= applies only to the fault disk-full"),
    ],
)
def test_invalid_spec_names_its_cause(spec, message):
    with pytest.raises(UsageError, match=message):
        parse_injection(spec)


@pytest.mark.parametrize(
    ("setting", "job_directory", "expected"),
    [
        ("save", None, "/work"),
        ("save=2", "/output", "/output"),
        ("directory=logs", None, "/work/logs"),
        ("directory=logs", "/output", "/output/logs"),
        ("directory={output_directory}/logs/", "/output", "/output/logs"),
        ("line=a,b,directory=/data", "/output", "/data"),
    ],
)
def test_directory_of_disk_full(setting, job_directory, expected):
    assert parse_injection(f"disk-full:{setting}").resolve_directory(job_directory, "/work") == expected


@pytest.mark.parametrize("preload", [None, "json"])
def test_exits_are_counted_for_each_process(session, script, preload):
    command = script("""
        import multiprocessing
        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                child = multiprocessing.get_context(method).Process(name=method)
                child.start(); child.join()
    """)
    record = run_with_counts(session, command, preload=preload)
    counts = {process.title: process.counts for process in record.processes if not process.is_helper}
    assert counts == {"": {"exit": 1}, "fork": {"exit": 1}, "spawn": {"exit": 1}}


@pytest.mark.runtimes
def test_totals_are_exact_and_nested_saves_count_once(session, script, tmp_path):
    command = script(
        """
        import pickle, torch, torch.distributed as distributed, torch.distributed.checkpoint as checkpoint
        distributed.init_process_group("gloo")
        model = torch.nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters())
        pickle.dumps(model.weight)
        torch.save(model.state_dict(), "model.pt")
        checkpoint.save(model.state_dict(), checkpoint_id="first")
        checkpoint.async_save(model.state_dict(), checkpoint_id="second").result()
        for _ in range(137):
            optimizer.step()
        os._exit(0)
        """,
        python=get_arm_python("spawn[control]"),
    )
    record = run_with_counts(session, command, ranks=1, cwd=tmp_path)
    assert record.launched[0].counts == {"join": 1, "save": 3, "step": 137}


@pytest.mark.runtimes
def test_save_point_precedes_the_nth_save(failstop, script, tmp_path):
    source = "import torch\nfor index in (1, 2, 3): torch.save(index, f'{index}.pt')"
    failstop.check(script(source, python=get_arm_python("spawn[control]")), inject="raise:save=2", cwd=tmp_path)
    assert [path.name for path in tmp_path.glob("*.pt")] == ["1.pt"]


def test_directory_of_disk_full_cannot_name_an_unused_output_directory():
    with pytest.raises(UsageError, match="which the job does not use"):
        UserJob(["true"], inject="disk-full:directory={output_directory}")
