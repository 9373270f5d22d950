"""Times failstop on a quiet machine. Each line is a median, with the least and the greatest value.

tox -e bench                            the single operations
tox -e bench -- founding everything     whole suites against plain pytest, which takes hours

The comparison of a suite continues from its finished slices. Give other --results to measure it again.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from copy import replace
from pathlib import Path

import msgspec
from plain_comparison import compare_with_plain_pytest
from playwright.sync_api import sync_playwright

from failstop import stock
from failstop.catalogue.selection import CaseSelection
from failstop.environments import build, locks
from failstop.model.candidates import Candidate
from failstop.model.results import Results
from failstop.plugin.checker import Failstop
from failstop.runner.builds import BuildRequest, EnvironmentBuilder
from failstop.runner.config import SessionConfig
from failstop.runner.session import Session

JOBS = Path(__file__).resolve().with_name("jobs")
CHECKOUT = JOBS.parents[1]
FAILSTOP = [sys.executable, "-m", "failstop"]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
TORCH = locks.read_lock(stock.TORCH, JOBS)


def print_measurement(title, values, unit):
    print(f"{title:62}{statistics.median(values):8.2f} {unit:3}({min(values):.2f} to {max(values):.2f})", flush=True)


def time_call(function, *arguments, **options):
    started = time.monotonic()
    function(*arguments, **options)
    return time.monotonic() - started


def run_command(*command):
    return subprocess.run(command, env=os.environ | LOOPBACK, check=True, capture_output=True, text=True).stdout


def build_python_command(code):
    return [sys.executable, "-c", code]


def measure_repeated(_):
    interpreter = (
        EnvironmentBuilder(Path.cwd()).ensure_built(BuildRequest(TORCH, Candidate(requirements=("expecttest",)))).python
    )
    failstop_command = [
        *FAILSTOP,
        "run",
        "--ranks=2",
        "--preload=torch",
        "--repeat=100",
        "--",
        interpreter,
        JOBS / "gloo.py",
    ]
    rounds = [
        (
            float(run_command(interpreter, JOBS / "gloo_testcase.py", "8")),
            time_call(run_command, *failstop_command) / 100,
        )
        for _ in range(3)
    ]
    print_measurement("a two-rank gloo test under MultiProcessTestCase", [plain for plain, _ in rounds], "s")
    print_measurement("one of 100 runs with --ranks 2 --preload torch", [warm for _, warm in rounds], "s")
    print_measurement("ratio", [plain / warm for plain, warm in rounds], "x")


def measure_ddp(failstop):
    """Nothing was tuned to this job. It goes through the fixture."""
    job = [build.ensure_environment(TORCH).python, CHECKOUT / "examples" / "ddp.py", "--fixed"]
    options = {"ranks": 2, "inject": "kill:rank=1,step=3", "env": LOOPBACK}

    def time_one_run(count, **more):
        return time_call(failstop.check, job, repeat=count, **options, **more) / count

    rounds = [(time_one_run(3), time_one_run(30, preload=["torch", "torch._dynamo"])) for _ in range(3)]
    print_measurement("one of 30 warm runs of examples/ddp.py with a rank killed", [warm for _, warm in rounds], "s")
    print_measurement("ratio to a cold run", [cold / warm for cold, warm in rounds], "x")


def measure_accuracy(failstop):
    job = build_python_command(
        "import os, time\ndef fault(): pass\ntry: fault()\nfinally:\n"
        "    start = time.monotonic(); time.sleep(0.05); print(time.monotonic() - start, flush=True); os._exit(1)"
    )
    runs = [failstop.run(job, inject="raise:call=fault") for _ in range(100)]
    errors = [1000 * abs(run.latency_s - float(run.record.streams[0].tail)) for run in runs]
    print_measurement(
        f"fault to exit, less the job's own figure ({sum(e <= 5 for e in errors)} of 100 within 5 ms)", errors, "ms"
    )


def time_after_deadline(failstop, *arguments, **options):
    started, run = time.monotonic(), failstop.run(*arguments, **options)
    assert run.findings == ["hang"], run.summary
    return time.monotonic() - started - run.record.verdict_s


def measure_verdict(failstop):
    job = build_python_command("import signal; print('FAULT'); signal.pause()")
    times = [time_after_deadline(failstop, job, ranks=8, fault_line="FAULT", within=1) for _ in range(5)]
    print_measurement("deadline to verdict, eight hung ranks, with stacks", times, "s")


def measure_cleanup(failstop):
    job = ["sh", "-c", "for _ in $(seq 1000); do sleep 600 & done; echo FAULT; wait"]
    times = [time_after_deadline(failstop, job, fault_line="FAULT", within=0.1) for _ in range(5)]
    print_measurement("deadline to verdict, 1,000 processes killed and reaped", times, "s")


def measure_scan(failstop):
    """The job prints a training log after its fault, as fast as it can. No line of it matches."""
    lines = (CHECKOUT / "tests/data/ordinary_output.txt").read_bytes()
    block = lines + b"".join(b"encoder epoch 3 step %d loss 0.%d lr 1e-4\n" % (n, n * 7919) for n in range(20_000))
    Path("block").write_bytes(block)
    megabytes = 200 * len(block) / 1e6

    def measure_throughput(fault, descriptor):
        job = build_python_command(
            "import os\ndef work(): pass\nblock = open('block', 'rb').read()\nos.fork() or (work(), os._exit(0))\n"
            f"os.wait(); stream = open({descriptor}, 'wb')\nfor _ in range(200): stream.write(block)"
        )
        return megabytes / failstop.run(job, inject=f"{fault}:call=work").latency_s

    for fault in ("kill", "segv", "SIGINT", "oom", "exit0", "raise"):
        for descriptor, name in ((1, "standard output"), (2, "standard error")):
            print_measurement(
                f"{name} with the default pattern of {fault}",
                [measure_throughput(fault, descriptor) for _ in range(3)],
                "MB/s",
            )


def measure_idle(failstop):
    """The job measures its own supervisor processes, whose pids it knows."""
    job = build_python_command("""if True:
        import os, re, time
        read = lambda pid, name: open(f"/proc/{pid}/{name}").read()
        pids = [os.getppid(), read(os.getppid(), "stat").split()[3]]
        used = lambda: sum(int(read(pid, "schedstat").split()[0]) for pid in pids) / 1e9
        time.sleep(0.5); before = used(); time.sleep(2)
        memory = sum(int(re.search(r"Pss: *(\\d+)", read(pid, "smaps_rollup"))[1]) for pid in pids)
        print((used() - before) / 2 * 100, memory / 1000)""")
    figures = [[*map(float, failstop.check(job).record.streams[0].tail.split())] for _ in range(3)]
    print_measurement("both supervisor processes beside an idle job: share of a core", [cpu for cpu, _ in figures], "%")
    print_measurement("their proportional set size", [memory for _, memory in figures], "MB")


def measure_commands(_):
    for word in ("--help", "list"):
        print_measurement(f"failstop {word}", [time_call(run_command, *FAILSTOP, word) for _ in range(10)], "s")
    build.ensure_environment(TORCH)
    times = [time_call(lambda: build.ensure_environment(locks.read_lock(stock.TORCH, JOBS))) for _ in range(50)]
    print_measurement("checking a cached environment", [1000 * seconds for seconds in times], "ms")


def measure_report(failstop):
    run = failstop.run(
        build_python_command("import signal; print('FAULT'); signal.pause()"), fault_line="FAULT", within=0.1
    )
    for count in (1000, 10_000):
        runs = [replace(run, id=f"run[{number}]") for number in range(count)]
        Path(f"{count}.json").write_bytes(msgspec.json.encode(Results(runs=runs)))
    formats = ("--html=out.html", "--junit=out.xml", "--markdown=out.md")
    rounds = [
        [time_call(run_command, *FAILSTOP, "report", f"{n}.json", *formats) for n in (1000, 10_000)] for _ in range(3)
    ]
    print_measurement("a report of 10,000 runs in three formats", [large for _, large in rounds], "s")
    print_measurement("ratio to one of 1,000", [large / small for small, large in rounds], "x")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium") or shutil.which("google-chrome"))
        visits = [time_page_visit(browser.new_page(offline=True)) for _ in range(5)]
    for action in visits[0]:
        print_measurement(f"its page in Chromium: {action}", [seconds[action] for seconds in visits], "s")


def time_page_visit(page):
    def time_until_visible(selector, action, *arguments):
        return time_call(lambda: (action(*arguments), page.wait_for_selector(selector)))

    last = "#grids [data-run='9999']"
    return {
        "opening it": time_until_visible("#grids button", page.goto, Path("out.html").absolute().as_uri()),
        "finding the last run": time_until_visible(last, page.fill, "#filter", "run[9999]"),
        "opening that run": time_until_visible("dialog svg", page.click, last),
    }


if __name__ == "__main__":
    single = {
        f.__name__.removeprefix("measure_"): f
        for f in (
            measure_accuracy,
            measure_verdict,
            measure_cleanup,
            measure_scan,
            measure_idle,
            measure_commands,
            measure_report,
            measure_repeated,
            measure_ddp,
        )
    }
    whole = {"founding": (CaseSelection(), 1), "everything": (CaseSelection(all_reports=True, matrix=True), 6)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join([*single, *whole]))
    parser.add_argument("--results", type=Path, default=".benchmarks", metavar="DIR", help="for the logs")
    options = parser.parse_args()
    if unknown := set(options.names) - {*single, *whole}:
        parser.error(f"there is no benchmark {unknown.pop()}")
    options.results.mkdir(parents=True, exist_ok=True)
    os.chdir(options.results)
    for name in options.names or single:
        if name in single:
            with Session(SessionConfig(directory=Path("results").absolute())) as session:
                single[name](Failstop(session))
        else:
            compare_with_plain_pytest(name, *whole[name])
