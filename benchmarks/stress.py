"""Counts wrong verdicts among many small jobs with known answers, on a machine with too few CPUs.

    python benchmarks/stress.py [--runs 1000] [--load 4] [--at-once 8]

It exits 1 on any wrong verdict. A run that was not judged is not wrong, but is counted and shown.
"""

import argparse
import os
import random
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from failstop.model.results import Outcome
from failstop.model.user_job import UserJob
from failstop.reports import evidence
from failstop.runner.config import SessionConfig
from failstop.runner.session import Session
from failstop.workflows.user_job import build_user_spec

# Half of its deadline in CPU time. Under load that takes several deadlines of wall time.
COMPUTE = "t = time.thread_time() + 0.15\nwhile time.thread_time() < t: pass\n"
WORK = f"import sys, time; print('FAULT')\n{COMPUTE}"
CHAIN = "import os, signal; print('FAULT')\nfor _ in range(20000): os.fork() and os._exit(1)\nsignal.pause()"
FAULT = {"fault_line": "^FAULT", "within": 0.3, "settle": 0.3}


def build_python_command(code):
    return [sys.executable, "-c", code]


def build_shell_command(code):
    return ["sh", "-c", code]


def build_piped_command(code):
    return build_shell_command(f"{shlex.join(build_python_command(code))} 2>&1 | cat")


POLLING = """
import os, threading, time
def poll():
    while True: time.sleep(0.01)
for _ in range(50): threading.Thread(target=poll, daemon=True).start()
print("FAULT")
"""
# A launcher whose rank is killed at `work`. Its standard output is block-buffered unless failstop prevents that.
LAUNCHER = "import os\ndef work(): pass\n{}\nos.fork() or work()\nos.wait()\n{}"
RECOVERY = {
    "inject": "kill:call=work",
    "recovers": True,
    "proof": "saved",
    "within": 1,
    "env": {"PYTHONUNBUFFERED": ""},
}
FALSE_SUCCESS, HANG = "violated (false-success)", "violated (hang)"

JOBS = {
    "fails at once": (UserJob(build_shell_command("echo FAULT; echo boom >&2; exit 1"), error="boom", **FAULT), "held"),
    "works, then fails": (UserJob(build_python_command(WORK + "sys.exit(1)"), **FAULT), "held"),
    "four ranks work, then fail": (UserJob(build_python_command(WORK + "sys.exit(1)"), ranks=4, **FAULT), "held"),
    "runs 100 commands, then fails": (
        UserJob(build_shell_command("echo FAULT; seq 100 | xargs -n1 true; exit 1"), **FAULT),
        "held",
    ),
    "is killed at a call": (
        UserJob(build_python_command("def f(): pass\nf()"), inject="kill:call=f", within=0.3),
        "held",
    ),
    "works to completion": (UserJob(build_python_command(WORK), timeout=0.4), "held"),
    "sleeps for ever": (UserJob(build_shell_command("echo FAULT; exec sleep 600"), **FAULT), HANG),
    "spins for ever": (UserJob(build_shell_command("echo FAULT; while :; do :; done"), **FAULT), HANG),
    "two ranks spin for ever": (
        UserJob(build_shell_command("echo FAULT; while :; do :; done"), ranks=2, **FAULT),
        HANG,
    ),
    "exits 0": (UserJob(build_shell_command("echo FAULT"), **FAULT), FALSE_SUCCESS),
    "loses its error": (
        UserJob(build_shell_command("echo boom; echo FAULT; exit 1"), error="boom", **FAULT),
        "violated (wrong-error)",
    ),
    "leaves a daemon": (
        UserJob(build_shell_command("setsid sleep 600 & echo FAULT; exit 1"), **FAULT),
        "violated (orphans)",
    ),
    "leaves a chain of forks": (UserJob(build_python_command(CHAIN), **FAULT), "violated (orphans)"),
    "buffered: proof before": (
        UserJob(build_python_command(LAUNCHER.format("print('saved')", "")), **RECOVERY),
        FALSE_SUCCESS,
    ),
    "buffered: proof after": (UserJob(build_python_command(LAUNCHER.format("", "print('saved')")), **RECOVERY), "held"),
    "piped: proof before": (
        UserJob(build_piped_command(LAUNCHER.format("print('saved')", "")), **RECOVERY),
        FALSE_SUCCESS,
    ),
    "piped: proof after": (UserJob(build_piped_command(LAUNCHER.format("", "print('saved')")), **RECOVERY), "held"),
    "piped: crashes": (UserJob(build_piped_command("raise SystemExit(3)")), FALSE_SUCCESS),
    "piped: works to completion": (UserJob(build_piped_command(WORK), timeout=0.4), "held"),
    "threaded: works, then fails": (UserJob(build_python_command(POLLING + COMPUTE + "os._exit(1)"), **FAULT), "held"),
    "threaded: 20 times late": (UserJob(build_python_command(POLLING + "time.sleep(6); os._exit(1)"), **FAULT), HANG),
    "slightly late: 1.25 times": (
        UserJob(build_shell_command("echo FAULT; sleep 1.25; exit 1"), **FAULT | {"within": 1}),
        HANG,
    ),
    "very late: 8 times": (UserJob(build_shell_command("echo FAULT; sleep 2.4; exit 1"), **FAULT), HANG),
}
LOAD_SCRIPT = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--load", type=int, default=4, help="spinning processes for each CPU")
    parser.add_argument("--at-once", type=int, default=8)
    options = parser.parse_args()
    names = random.Random(0).choices(list(JOBS), k=options.runs)
    started, counts_by_kind, slowest = time.monotonic(), Counter(), {}

    # Each load process has a session of its own, since the scheduler may share a CPU out by session.
    count = options.load * os.process_cpu_count()
    load_processes = [subprocess.Popen(build_python_command(LOAD_SCRIPT), start_new_session=True) for _ in range(count)]
    try:
        with (
            tempfile.TemporaryDirectory() as directory,
            Session(SessionConfig(directory=Path(directory))) as session,
            ThreadPoolExecutor(options.at_once) as pool,
        ):
            # `run_specs` would wait for idle CPU time, which defeats the purpose.
            results = pool.map(lambda name: session.run_spec(build_user_spec(JOBS[name][0], session.redactor)), names)
            for name, result in zip(names, results, strict=True):
                right = evidence.format_verdict(result) == JOBS[name][1]
                counts_by_kind[
                    name, "right" if right else "not judged" if result.outcome is Outcome.ERROR else "wrong"
                ] += 1
                slowest[name] = max(slowest.get(name, 0), result.latency_s or 0)
                if not right:
                    print(f"{name}: {evidence.format_verdict(result)}: {result.summary}", flush=True)
    finally:
        for load_process in load_processes:
            load_process.kill()
            load_process.wait()

    print(f"{'job':32}{'right':>7}{'wrong':>7}{'not judged':>12}{'slowest exit':>14}")
    for name in JOBS:
        counts = (
            f"{counts_by_kind[name, 'right']:7}{counts_by_kind[name, 'wrong']:7}{counts_by_kind[name, 'not judged']:12}"
        )
        print(f"{name:32}{counts}{slowest.get(name, 0):12.1f} s")
    print(f"{options.runs} runs beside {count} load processes in {time.monotonic() - started:.0f} s")
    return any(kind == "wrong" for _, kind in counts_by_kind)


if __name__ == "__main__":
    sys.exit(main())
