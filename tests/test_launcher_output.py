"""The attributions and cleanup lines of launchers, and the timeouts that NCCL's watchdog reports."""

import itertools
import shlex
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from failstop.model.causes import build_signal_pattern
from failstop.model.events import BlameReported, TimeoutReported
from failstop.model.launcher_output import LAUNCHER_OUTPUTS
from failstop.supervisor.output.launcher_reader import MAX_ATTRIBUTION_COUNT, MAX_LINE_DISTANCE, LauncherReader
from failstop.supervisor.output.native_error_reader import NativeErrorReader
from failstop.supervisor.output.scanner import Scanner
from support import format_verdict, get_arm_python

CLOSING_LINE = "W0108 11:21:17.819000 40 api.py:1028] Sending process 41 closing signal SIGTERM\n"
TORCHRUN_REPORT = f"""{CLOSING_LINE}\
Failures:
[1]:
  rank      : 4 (local_rank: 0)
  exitcode  : -15 (pid: 41)  (SIGTERM)
  traceback : Signal 15 (SIGTERM) received by PID 41
------------------------------------------------------------
Root Cause (first observed failure):
[0]:
  host      : localhost
  rank      : 5 (local_rank: 1)
  exitcode  : 3 (pid: 42)
"""
OLD_TORCHRUN_REPORT = """\
Root Cause:
[0]:
  rank: 1 (local_rank: 1)
  exitcode: 3 (pid: 42)
Other Failures:
[1]:
  rank: 2 (local_rank: 2)
  exitcode: 1 (pid: 43)
"""
SPAWN_LINE = "torch.multiprocessing.spawn.ProcessExitedException: process 1 terminated with signal SIGKILL"
SRUN_REPORT = """\
srun: error: node0: task 1: Exited with exit code 3
srun: launch/slurm: _step_signal: Terminating StepId=1.0
srun: error: node1: task 2: Terminated
slurmstepd-node0: error: *** STEP 1.0 ON node0 CANCELLED AT 2027-01-08T11:21:19 ***
srun: error: node0: task 0: Terminated
srun: Force Terminated StepId=1.0
"""
WATCHDOG_MESSAGE = "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=ALLREDUCE)"
WATCHDOG_LINE = f"[rank3]:[E108 11:21:17.819000000 ProcessGroupNCCL.cpp:697] {WATCHDOG_MESSAGE}"

# The output, and the launcher, pid and rank of its attribution.
REPORTS = [
    (TORCHRUN_REPORT, ("torchrun", 42, 5)),
    (OLD_TORCHRUN_REPORT, ("torchrun", 42, 1)),
    (SPAWN_LINE, ("torch.multiprocessing.spawn", None, 1)),
    (f"│ ❱ 215 │   raise ProcessExitedException( │\n╰───╯\n{SPAWN_LINE}", ("torch.multiprocessing.spawn", None, 1)),
    ("-- Process 12 terminated with the following error:", ("torch.multiprocessing.spawn", None, 12)),
    ("[rank: 1] Child process with PID 42 terminated with code -9. Forcefully terminating 🧟", ("Lightning", 42, None)),
    (
        "LAUNCH ERROR 2027-01-08 11:21:28,174 Container failed !!!\nContainer rank 0 status failed cmd ['a'] code 4",
        ("paddle.distributed.launch", None, 0),
    ),
    (
        "=   BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES\n=   PID 42 RUNNING AT 127.0.0.1\n=   EXIT CODE: 9",
        ("MPICH", 42, None),
    ),
    ("mpirun noticed that process rank 1 with PID 0 on node a exited on signal 9 (Killed).", ("Open MPI", None, 1)),
    ("The first process to do so was:\n\n  Process name: [[17561,1],2]", ("Open MPI", None, 2)),
    ("The first process to do so was:\n\n   Process name: [prterun-a-40@1,2]", ("Open MPI", None, 2)),
    (SRUN_REPORT, ("srun", None, 1)),
    (SRUN_REPORT + "srun: Terminating StepId=1.0", ("srun", None, 1)),
]
LINE_FORMATS = ["{}\n", "{}\r\n", "[rank0]: {}\n", "3: {}\n", "\x1b[1;31m{}\x1b[0m\n", "{}\nstep 7\n"]
SPLIT_OFFSETS = st.lists(st.integers(0, 2000), max_size=8)


def split_output(text, offsets):
    data = text.encode()
    boundaries = [0, *sorted(offset % (len(data) + 1) for offset in offsets), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(boundaries)]


def scan_output(text, offsets=(), pattern="never printed"):
    """Return the attributions in `text`, and whether `pattern` matches as the pattern of a cause."""
    reader = LauncherReader()
    scanner = Scanner([pattern], launcher_reader=reader, cause_patterns=[pattern])
    matches = [*map(scanner.feed, split_output(text, offsets)), scanner.feed(b"", final=True)]
    return [(found.launcher, found.pid, found.rank) for found in reader.take_attributions()], any(matches)


def list_events(result, event_type):
    return [event for event in result.record.events if isinstance(event, event_type)]


def build_print_command(text):
    return f"printf '%s\\n' {shlex.quote(text)}"


@pytest.mark.parametrize(("text", "expected"), REPORTS, ids=[expected[0] for _, expected in REPORTS])
@given(line_format=st.sampled_from(LINE_FORMATS), offsets=SPLIT_OFFSETS)
def test_an_attribution_is_read_with_any_prefix_and_chunking(text, expected, line_format, offsets):
    output = "".join(map(line_format.format, text.splitlines()))
    assert scan_output(output, offsets)[0] == [expected]


def test_each_launcher_with_an_attribution_has_an_example():
    expected = {name for name, output in LAUNCHER_OUTPUTS.items() if output.attributions}
    assert {launcher for _, (launcher, _, _) in REPORTS} == expected


@pytest.mark.parametrize(
    "text",
    [
        TORCHRUN_REPORT.partition("Root Cause")[0],
        OLD_TORCHRUN_REPORT.replace("[0]:\n", "\n" * MAX_LINE_DISTANCE),
        f'  File "a.py", line 1, in f\n    check("{SPAWN_LINE}")',
        f'│ ❱ 12 │ check("{SPAWN_LINE}") │',
        "srun: error: node0: task 0: Exited with exit code 1\nsrun: error: node0: task 1: Killed",
        SRUN_REPORT.replace("task 1:", "tasks 0-1:") + "srun: Terminating StepId=1.0",
    ],
    ids=["other failures", "distant lines", "source echo", "rich source", "srun lists tasks", "srun names two tasks"],
)
@given(offsets=SPLIT_OFFSETS)
def test_output_that_names_no_cause_has_no_attribution(text, offsets):
    assert scan_output(text, offsets)[0] == []


def test_attributions_are_distinct_and_bounded():
    lines = [f"-- Process {index // 2} terminated with the following error:\n" for index in range(1000)]
    assert [rank for _, _, rank in scan_output("".join(lines))[0]] == list(range(MAX_ATTRIBUTION_COUNT))


FORCED_EXIT = "Unable to shutdown process 41 via 15, forcefully exiting via 9\n  exitcode  : -9 (pid: 41)  (SIGKILL)"


@pytest.mark.parametrize(
    ("number", "text", "expected"),
    [
        (signal.SIGTERM, TORCHRUN_REPORT, False),
        (signal.SIGTERM, TORCHRUN_REPORT.replace(CLOSING_LINE, ""), True),
        (signal.SIGTERM, TORCHRUN_REPORT.replace("3 (pid: 42)", "-15 (pid: 42)"), True),
        (signal.SIGTERM, CLOSING_LINE + "  exitcode  : 143 (pid: 41)", False),
        (signal.SIGTERM, CLOSING_LINE + "  exitcode  : -15 (pid: 411)", True),
        (signal.SIGSEGV, CLOSING_LINE + "  exitcode  : -11 (pid: 41)", True),
        (signal.SIGKILL, FORCED_EXIT, False),
        (signal.SIGKILL, FORCED_EXIT.replace("via 9", "via Signals.SIGKILL"), False),
        (signal.SIGTERM, "Received 15 death signal, shutting down workers\n" + CLOSING_LINE, True),
        (signal.SIGTERM, CLOSING_LINE + "SignalException: Process 40 got signal: 15", True),
        (signal.SIGTERM, "Terminating process 41 via signal SIGTERM", False),
        (signal.SIGKILL, "Unable to shutdown process 41 via SIGTERM , forcefully exiting via SIGKILL", False),
        (signal.SIGTERM, SRUN_REPORT, False),
        (signal.SIGTERM, SRUN_REPORT.replace("Exited with exit code 3", "Terminated"), True),
        (signal.SIGKILL, "srun: forcing job termination\nsrun: error: node1: task 1: Killed", False),
    ],
)
@given(offsets=SPLIT_OFFSETS)
def test_a_signal_is_reported_only_outside_of_cleanup_lines(number, text, expected, offsets):
    pattern = build_signal_pattern(number, out_of_memory=False, in_worker=False)
    assert scan_output(text, offsets, pattern)[1] == expected


@pytest.mark.parametrize(
    ("text", "source_rank", "expected"),
    [
        (f"{WATCHDOG_LINE}\n  what():  {WATCHDOG_MESSAGE}\n{WATCHDOG_LINE}", None, [3]),
        (f"[rank1]:{WATCHDOG_LINE}\n{WATCHDOG_LINE.replace('rank3', 'rank2')}", None, [3, 2]),
        (WATCHDOG_MESSAGE, None, [None]),
        (WATCHDOG_MESSAGE, 5, [5]),
        (f'  File "a.py", line 1, in f\n    check("{WATCHDOG_MESSAGE}")', None, []),
    ],
)
@given(offsets=SPLIT_OFFSETS)
def test_a_timeout_has_the_global_rank_or_none(text, source_rank, expected, offsets):
    reader = NativeErrorReader(source_rank)
    ranks = [rank for chunk in split_output(text, offsets) for rank in reader.find_errors(chunk).timeouts]
    assert [*ranks, *reader.find_errors(b"", final=True).timeouts] == expected


def test_only_an_attribution_after_the_fault_is_recorded_but_any_timeout_is(failstop):
    output = "\n".join([WATCHDOG_LINE, OLD_TORCHRUN_REPORT, "FAULT", SPAWN_LINE])
    result = failstop.run(["sh", "-c", f"{build_print_command(output)}; exit 1"], fault_line="FAULT")
    [blame], [timeout] = list_events(result, BlameReported), list_events(result, TimeoutReported)
    assert (blame.rank, blame.source, blame.line) == (1, "stdout", SPAWN_LINE)
    assert (timeout.rank, timeout.line) == (3, WATCHDOG_LINE)
    assert 0 < blame.at_s < 600


@pytest.mark.parametrize(("statement", "expected_count"), [("pass", 1), ("os.remove('train.log')", 0)])
def test_an_attribution_in_a_log_file_counts_unless_it_is_deleted(
    failstop, script, tmp_path, statement, expected_count
):
    job = shlex.join(script(f"print({SPAWN_LINE!r}, end='', flush=True); {statement}"))
    result = failstop.run(["sh", "-c", f"{job} > train.log"], cwd=tmp_path)
    assert [event.source for event in list_events(result, BlameReported)] == [f"{tmp_path}/train.log"] * expected_count


def test_a_line_is_redacted_before_it_is_truncated(failstop):
    secret = "s3cr3t" * 100
    result = failstop.run(["sh", "-c", f'echo "{SPAWN_LINE} $API_TOKEN"'], env={"API_TOKEN": secret})
    [blame] = list_events(result, BlameReported)
    assert "s3cr3t" not in blame.line


@pytest.mark.parametrize(
    ("options", "status", "expected"),
    [
        ({"error": "SIGTERM"}, 1, "violated wrong-error"),
        ({"wrong_error": "SIGTERM"}, 1, "violated wrong-error"),
        ({"proof": "SIGTERM", "recovers": True}, 0, "held"),
    ],
)
def test_only_the_error_pattern_skips_cleanup_lines(failstop, options, status, expected):
    command = f"echo FAULT; {build_print_command(CLOSING_LINE)}; exit {status}"
    assert format_verdict(failstop.run(["sh", "-c", command], fault_line="FAULT", **options)) == expected


TORCH, OLD_TORCH = "ipex_spawn_kill[fixed]", "elastic_deadlock[fixed]"
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]


@pytest.mark.runtimes
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    ("handler", "expected"), [("signal.SIG_DFL", "held"), ("lambda *_: os._exit(1)", "violated wrong-error")]
)
def test_torchrun_reports_sigterm_only_if_the_target_dies_of_it(failstop, script, handler, expected):
    python, path = script(
        f"""
        def work(): signal.pause()
        if os.environ["RANK"] == "1":
            signal.signal(signal.SIGTERM, {handler})
        work()
        """,
        get_arm_python(TORCH),
    )
    result = failstop.run([python, *TORCHRUN, path], inject="SIGTERM:rank=1,call=work")
    assert format_verdict(result) == expected
    [blame] = list_events(result, BlameReported)
    assert (blame.launcher, blame.pid, blame.rank) == ("torchrun", result.record.fault.pid, 1)


@pytest.mark.runtimes
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("arm", [TORCH, OLD_TORCH])
@pytest.mark.parametrize("statement", ["os._exit(3)", "1 / 0"])
def test_spawn_names_the_index_of_the_failed_process(failstop, script, arm, statement):
    source = f"""
        import torch
        def train(index): {statement} if index == 1 else signal.pause()
        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, nprocs=2)
    """
    [blame] = list_events(failstop.run(script(source, get_arm_python(arm))), BlameReported)
    assert (blame.launcher, blame.rank) == ("torch.multiprocessing.spawn", 1)
