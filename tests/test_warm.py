"""--preload: a warm start must have the same result as a cold start."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import ReadyPipe, create_tag, find_pids_by_tag, format_verdict, get_arm_python, read_log, wait_until

HEAVY = """
import atexit, ctypes, os, random
with open(__file__ + ".imports", "a") as imports: imports.write(".")
RANK = os.environ.get("RANK")
atexit.register(print, "the module's atexit")
libc = ctypes.CDLL(None)
libc.strdup.restype = ctypes.c_void_p
libc["__cxa_atexit"](libc.puts, ctypes.c_void_p(libc.strdup(b"a static destructor")), None)
"""
BLOCKING_MODULE = "import signal; signal.pause()"
LEAK = "open(f'/dev/shm/torch_{os.getpid()}_1_0', 'x').close()"
ENDINGS = {
    "traceback": "def f(): raise KeyError('lost')\nf()",
    "status": "sys.exit(3)",
    "signal": "os.kill(os.getpid(), signal.SIGSEGV)",
    "interrupt": "raise KeyboardInterrupt",
    "thread": "threading.Thread(target=lambda: (threading.main_thread().join(), print('thread'))).start()",
    "destructor": "class A:\n    def __del__(self): print('destructor')\nheavy.kept = A(); a = A(); a.cycle = a",
    "environment": "print(sys.argv, sys.path, __name__, __file__, os.getsid(0) == os.getpid(), sys.stdin.read(),"
    " os.listdir('/proc/self/fd'), sorted(set(os.environ) - {'PYTHONPATH'}), sys.stdout.line_buffering)",
    "hang at exit": "import atexit; atexit.register(signal.pause)",
    "orphan": "os.fork() or signal.pause()",
    "shm": LEAK,
}


@pytest.fixture(autouse=True)
def heavy(tmp_path):
    (tmp_path / "heavy.py").write_text(HEAVY)


def get_observed_behavior(result):
    return {
        "verdict": format_verdict(result),
        "status": result.record.launched[0].status,
        "stdout": read_log(result),
        "stderr": read_log(result, "stderr"),
    }


@pytest.mark.parametrize(
    "ending", [pytest.param(name, marks=pytest.mark.needs("namespaces")) if name == "shm" else name for name in ENDINGS]
)
def test_a_warm_job_ends_as_a_cold_one(failstop, script, ending):
    job = script(f"import heavy\n{ENDINGS[ending]}")
    timeout = 2 if ending == "hang at exit" else 60
    cold, warm = (failstop.run(job, timeout=timeout, settle=0.3, preload=modules) for modules in ([], ["heavy"]))
    assert get_observed_behavior(warm) == get_observed_behavior(cold)
    if ending in ("signal", "interrupt", "hang at exit"):
        assert "a static destructor" not in read_log(warm)
    else:
        assert "a static destructor" in read_log(warm)
    assert cold.record.preloaded == ()
    assert warm.record.preloaded == ("heavy",)


def test_each_rank_imports_once_and_no_run_sees_another(cli, script, tmp_path):
    job = script("""
        import heavy, random
        print(heavy.RANK, os.environ["MASTER_PORT"], random.random(), hasattr(heavy, "touched"))
        heavy.touched = True
    """)
    completed = cli("run", "--ranks=2", "--repeat=20", "--preload=heavy", "--json=out.json", "--", *job)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    directories = [Path(run["folder"]) for run in json.loads((tmp_path / "out.json").read_text())["runs"]]
    rows = [
        (directory / f"rank{rank}.stdout.log").read_text().split()[:4] for directory in directories for rank in (0, 1)
    ]
    ranks, ports, random_values, touched = zip(*rows, strict=True)
    assert ranks == ("0", "1") * 20
    assert set(touched) == {"False"}
    assert len(set(random_values)) == 40
    assert ports[::2] == ports[1::2]
    assert len(set(ports)) > 1
    assert (tmp_path / "heavy.py.imports").read_text() == ".."


@pytest.mark.needs("namespaces")
def test_every_run_of_a_series_is_injected_and_cleaned_up_after(cli, script, tmp_path):
    job = script(f"""
        def step(): pass
        {LEAK}
        os.fork() or signal.pause()
        step()
    """)
    options = ("--inject=raise:call=step", "--repeat=3", "--settle=0.2", "--preload=heavy", "--json=out.json")
    cli("run", *options, "--", *job)
    runs = json.loads((tmp_path / "out.json").read_text())["runs"]
    assert [(run["findings"], len(run["record"]["processes"])) for run in runs] == [(["orphans", "shm-leak"], 2)] * 3
    assert "--preload=heavy" in runs[0]["repeat"]


def test_a_subprocess_of_a_warm_job_starts_cold(failstop, script):
    job = script("subprocess.run([sys.executable, '-c', 'import sys; print(\"heavy\" in sys.modules)'])")
    assert read_log(failstop.check(job, preload=["heavy"])).startswith("False\n")


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("import absent", "No module named 'absent'"),
        ("import os; os._exit(0)", "the interpreter ended"),
        (BLOCKING_MODULE, "did not answer in 3 s"),
        ("import signal, threading; threading.Thread(target=signal.pause).start()", "started a thread"),
        ("import os, signal; os.fork() or signal.pause()", "started a process"),
    ],
)
def test_a_module_that_cannot_be_preloaded_is_an_error_and_the_job_does_not_run(
    failstop, script, tmp_path, source, expected_message
):
    (tmp_path / "heavy.py").write_text(source)
    tag = create_tag()
    startup = 3 if source == BLOCKING_MODULE else 60
    result = failstop.run([*script("open('ran', 'w')"), tag], preload=["heavy"], startup=startup, cwd=tmp_path)
    assert format_verdict(result) == "error", result.summary
    assert expected_message in result.summary
    assert find_pids_by_tag(tag) == []
    assert not (tmp_path / "ran").exists()


def test_no_interpreter_outlives_its_series_or_a_killed_failstop(failstop, script, tmp_path):
    tag = create_tag()
    failstop.check([*script("pass"), tag], preload=["heavy"], repeat=2)
    assert not find_pids_by_tag(tag)

    ready_pipe = ReadyPipe(tmp_path / "ready")
    job = [*script(f"open({str(ready_pipe.path)!r}, 'w').write('.'); signal.pause()"), tag]
    with subprocess.Popen(
        [sys.executable, "-m", "failstop", "run", "--preload=heavy", "--", *job], cwd=tmp_path
    ) as process:
        ready_pipe.wait()
        process.kill()
    assert wait_until(lambda: not find_pids_by_tag(tag), 30), find_pids_by_tag(tag)


@pytest.mark.runtimes
def test_torch_and_numpy_are_reseeded_in_each_run(cli, script, tmp_path):
    job = script(
        "import numpy, torch; print(numpy.random.rand(), torch.rand(1).item())", get_arm_python("spawn[control]")
    )
    completed = cli("run", "--repeat=3", "--preload=torch", "--preload=numpy.random", "--", *job)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    assert len({value for path in tmp_path.glob("*/*/*/stdout.log") for value in path.read_text().split()}) == 6
