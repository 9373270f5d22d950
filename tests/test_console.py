"""What `failstop run` prints while the job runs: the notice about a silent job, and --show-output."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from failstop.model.console import Console
from failstop.model.redaction import Redactor
from failstop.supervisor.output.console_writer import ConsoleWriter
from failstop.supervisor.output.line_pipe import MAX_LINE_BYTES, LinePipe
from failstop.supervisor.output.live_stream import LiveStream
from support import ReadyPipe, wait_until

SECRET = "hunter2-hunter2"
FLOODING_JOB = """
    for _ in range(400): sys.stdout.write(("x" * 99 + "\\n") * 1000)
    print("finished")
"""


@pytest.fixture
def start_run(tmp_path):
    processes = []

    def start(*arguments):
        command = [sys.executable, "-m", "failstop", "run", "--json=run.json", *map(str, arguments)]
        env = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen(command, cwd=tmp_path, env=env, text=True, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def pipe():
    reader, writer = os.pipe2(os.O_NONBLOCK)
    yield reader, writer
    os.close(reader)
    os.close(writer)


def read_available(descriptor):
    with contextlib.suppress(BlockingIOError):
        return os.read(descriptor, 1 << 20).decode()
    return ""


def read_outcomes(directory):
    return [run["outcome"] for run in json.loads((directory / "run.json").read_text())["runs"]]


def test_a_silent_job_gets_a_notice_only_if_it_has_no_deadline(start_run, tmp_path):
    limited = start_run("--timeout=600", "--", "sleep", "600")
    unlimited = start_run("--", "sleep", "600")
    notice = "".join(unlimited.stderr.readline() for _ in range(3))
    assert re.match(r"failstop: the job has printed nothing for \d\d s, and no limit is set \(--timeout, ", notice)
    assert "Ctrl-C" in notice
    assert "--show-output" in notice
    assert os.path.exists(notice.partition("logs: ")[2].strip() + "/stdout.log")
    for process in (limited, unlimited):
        process.terminate()
        stdout, stderr = process.communicate()
        assert ("interrupted by SIGTERM" in stdout, stderr) == (True, "")


@pytest.mark.parametrize(
    ("output_times", "deadline_times", "expected_notice_times"),
    [((), (), [10, 20, 40, 80]), ((5,), (), [15, 25, 45, 85]), (range(0, 100, 15), (), [10]), ((), range(100), [])],
)
def test_the_silence_between_notices_doubles(pipe, output_times, deadline_times, expected_notice_times):
    writer = ConsoleWriter(Console(notice_descriptor=pipe[1]), "logs", Redactor({}))
    notice_times = []
    for now_s in range(100):
        writer.advance_time(now_s, has_deadline=now_s in deadline_times)
        if now_s in output_times:
            writer.write_output("stdout", b"step\n")
        if read_available(pipe[0]):
            notice_times.append(now_s)
    assert notice_times == expected_notice_times


@pytest.mark.parametrize("options", [[], ["--preload=json"]])
def test_unflushed_and_unterminated_output_is_shown_while_the_job_runs(start_run, script, options):
    job = script("print('step 1'); os.write(1, b'loading...'); signal.pause()")
    process = start_run("--show-output", *options, "--", *job)
    assert [process.stdout.readline() for _ in range(2)] == ["stdout | step 1\n", "stdout | loading...\n"]


def test_shown_output_has_no_secret_control_character_or_ci_command(cli, script):
    job = script(r"""
        token = os.environ["MY_TOKEN"]
        os.write(2, f"{token} {token[:4]}\x1b[0m{token[4:]}\n".encode())
        os.write(2, b"\x1b]0;title\x07\x1b[2J\x00a\xff\r::error::b\r\n##[error]c ##vso[task.complete]\n")
    """)
    completed = cli("run", "--show-output", "--", *job, env=os.environ | {"MY_TOKEN": SECRET})
    assert completed.stdout.splitlines()[:4] == [
        "stderr | [redacted] [redacted]",
        "stderr | a\ufffd",
        "stderr | ::error::b",
        "stderr | ## [error]c ## vso[task.complete]",
    ]


def test_concurrent_runs_and_ranks_have_their_own_prefixes(cli):
    completed = cli("run", "--show-output", "--repeat=2", "-n2", "--ranks=2", "--name=job", "--", "printenv", "RANK")
    lines = completed.stdout.splitlines()
    assert sorted(lines[:4]) == [f"[{run}] rank{rank}.stdout | {rank}" for run in (1, 2) for rank in (0, 1)]
    assert [line[:12] for line in lines[4:6]] == ["job[1]: held", "job[2]: held"]


def test_output_is_shown_past_the_size_limit_of_the_logs(start_run, script):
    process = start_run("--show-output", "--", *script(FLOODING_JOB + "    signal.pause()"))
    assert "stdout | finished\n" in process.stdout


def test_a_blocked_standard_output_drops_lines_and_changes_no_verdict(start_run, script, tmp_path):
    process = start_run("--show-output", "--proof=finished", "--", *script(FLOODING_JOB))
    assert wait_until((tmp_path / "run.json").exists, 120)
    stdout, stderr = process.communicate()
    assert (process.returncode, read_outcomes(tmp_path)) == (0, ["held"])
    dropped_line_count = int(re.search(r"--show-output dropped (\d+) lines", stderr)[1])
    assert dropped_line_count + stdout.count("stdout | ") >= 400_001


def test_a_closed_standard_output_is_reported_and_changes_no_verdict(start_run, tmp_path):
    process = start_run("--show-output", "--repeat=2", "--", "seq", "100000")
    process.stdout.close()
    assert "--show-output drops all further lines" in process.stderr.read()
    assert read_outcomes(tmp_path) == ["held", "held"]


def test_a_stopped_failstop_does_not_block_the_job(start_run, script, tmp_path):
    started, finished = ReadyPipe(tmp_path / "started"), ReadyPipe(tmp_path / "finished")
    os.mkfifo(tmp_path / "resume")
    source = f"\n    open('started', 'w').write('1'); open('resume').read(){FLOODING_JOB}"
    process = start_run("--show-output", "--", *script(source + "    open('finished', 'w').write('1')"))
    started.wait()
    process.send_signal(signal.SIGSTOP)
    (tmp_path / "resume").write_text("")
    finished.wait()
    process.send_signal(signal.SIGCONT)
    process.communicate()
    assert read_outcomes(tmp_path) == ["held"]


def test_the_oldest_lines_are_dropped_and_the_gap_is_marked(pipe):
    lines, line_count = LinePipe(pipe[1]), 100_000
    lines.write_lines(b"".join(b"%099d\n" % number for number in range(line_count)))
    blocks = []
    while block := read_available(pipe[0]):
        blocks.append(block)
        lines.send_queued_lines()
    before, after = "".join(blocks).split(f"[failstop dropped {lines.dropped_line_count} lines]\n")
    first_after_gap = len(before.split()) + lines.dropped_line_count
    assert list(map(int, after.split())) == list(range(first_after_gap, line_count))


@given(
    st.lists(st.sampled_from([SECRET, "://me:password@", "é", "\n", "\r\n", "\r", "::", "😀" * 600]), max_size=12),
    st.lists(st.integers(0, 60), max_size=6),
    st.sampled_from([0, 1]),
)
def test_no_division_of_a_stream_into_reads_reveals_a_secret_or_splits_a_character(parts, cuts, interval_s):
    stream, data, output = LiveStream("stdout | ", Redactor({"TOKEN": SECRET})), "".join(parts).encode(), b""
    for index, (start, end) in enumerate(zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True)):
        output += stream.format_expired_line(index * interval_s)
        output += stream.format_data(data[start:end], index * interval_s)
    lines = (output + stream.format_remainder()).splitlines(keepends=True)
    assert all(line.startswith(b"stdout | ") and len(line) <= MAX_LINE_BYTES for line in lines)
    expected_text = "".join(parts).replace(SECRET, "[redacted]").replace("password", "[redacted]")
    assert "".join(line.decode()[9:-1] for line in lines) == re.sub("[\r\n]", "", expected_text)
