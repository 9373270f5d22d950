"""The probe's reports must not change what a job sees or does."""

import subprocess
import sys

import pytest

from support import get_arm_python, read_log, reset_signals

OLD_PYTHONS = ["cpython_3111[reported]", "cpython_3111[fixed]", "cpython_115634[fixed]"]  # 3.6, 3.8 and 3.13
INTROSPECTION_JOB = """
    import multiprocessing, pickle, traceback
    def handle_signal(number, frame): print("handled", number, frame is not None)
    print(sys.excepthook is sys.__excepthook__, threading.active_count(), len(os.listdir("/proc/self/task")))
    print(signal.signal(signal.SIGTERM, handle_signal), signal.getsignal(signal.SIGTERM) is handle_signal)
    print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    class Killer: kill = os.kill
    Killer().kill(os.getpid(), signal.SIGTERM)
    print(signal.signal(signal.SIGTERM, signal.SIG_IGN) is handle_signal)
    print(pickle.loads(pickle.dumps(os.kill)) is os.kill)
    class Unprintable(Exception):
        def __str__(self): raise KeyError
    def fail(): raise Unprintable
    sys.stdout.flush()
    for worker_type in threading.Thread, multiprocessing.get_context("fork").Process:
        worker = worker_type(target=fail, name="worker"); worker.start(); worker.join()
    try: fail()
    except Unprintable: traceback.print_exc()
    import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
    try: os.kill(2 ** 22 + 1, signal.SIGTERM)
    except ProcessLookupError: print("no such process")
    raise OSError("with no descriptor left")
"""


@pytest.mark.parametrize("arm", [None, *(pytest.param(arm, marks=pytest.mark.runtimes) for arm in OLD_PYTHONS)])
def test_a_job_has_the_same_output_and_status_as_without_failstop(failstop, script, arm):
    job = script(INTROSPECTION_JOB, get_arm_python(arm) if arm else sys.executable)
    plain = subprocess.run(job, capture_output=True, text=True, preexec_fn=reset_signals)
    result = failstop.run(job)
    assert "no such process" in plain.stdout
    assert (result.record.launched[0].status, read_log(result)) == (plain.returncode, plain.stdout)
    assert read_log(result, "stderr") == plain.stderr


@pytest.mark.runtimes
@pytest.mark.parametrize("arm", OLD_PYTHONS)
def test_old_interpreters_report_their_exceptions(failstop, script, arm):
    job = script("def train(): raise ValueError('épée\\t' * 3000)\ntrain()", get_arm_python(arm))
    cause = failstop.run(job).root_cause
    assert cause.exception.startswith("ValueError: épée\tépée")
    assert (cause.frame.function, cause.frame.line) == ("train", 2)


def test_a_job_that_logs_many_exceptions_keeps_its_last_one(failstop, script):
    job = script("""
        import traceback
        for index in range(2000):
            try: exec(compile("1 / 0", f"file{index}", "exec"))
            except ZeroDivisionError: traceback.format_exc()
        raise ValueError("last")
    """)
    result = failstop.run(job)
    assert result.root_cause.exception == "ValueError: last"
    assert len(result.record.events) < 100


@pytest.mark.runtimes
@pytest.mark.timeout(3600)
def test_a_training_step_runs_no_code_of_the_probe(failstop, script):
    source = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
        optimizer, files = torch.optim.Adam(model.parameters()), set()
        for step, batch in enumerate(torch.utils.data.DataLoader(torch.ones(5, 4))):
            model(batch).sum().backward(); optimizer.step(); dist.all_reduce(batch)
            if step == 0: sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
        sys.setprofile(None); print(*files, sep="\\n", flush=True); os._exit(0)
    """
    job = script(source, get_arm_python("ipex_spawn_kill[fixed]"))
    files = read_log(failstop.check(job, ranks=1, env={"GLOO_SOCKET_IFNAME": "lo"}), "rank0.stdout")
    assert "torch/optim/adam.py" in files
    assert "failstop_" not in files.replace(job[1], "")
