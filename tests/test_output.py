"""Large volumes, invalid bytes and secrets in a job's output."""

import json
import re
import sys
from pathlib import Path

import pytest

from failstop.reports.evidence import explain_result
from failstop.supervisor.output.capture import MAX_LOG_BYTES
from support import format_verdict, read_log

CHUNKS = {
    "lines": r"b'x' * 99 + b'\n'",
    "one long line": "b'x' * 100",
    "invalid bytes": r"b'\xff\x00\x1b[1m\xc3' * 14 + b'ab'",
}


@pytest.mark.parametrize(("chunk", "megabytes"), list(zip(CHUNKS.values(), [1000, 200, 20], strict=True)), ids=CHUNKS)
def test_an_error_in_the_middle_of_a_large_output_is_found_in_bounded_memory_and_disk(
    failstop, script, chunk, megabytes
):
    job = script(f"""
        def write_output():
            for _ in range({megabytes} // 2): sys.stderr.buffer.write(({chunk}) * 10000)
        print("FAULT"); write_output(); sys.stderr.buffer.write(b"disk on fire"); write_output()
        print(*(line for line in open(f"/proc/{{os.getppid()}}/status") if line.startswith("VmHWM")))
        sys.exit(1)
    """)
    result = failstop.check(job, fault_line="FAULT", error="disk on fire", within=120)
    assert int(re.search(r"VmHWM:\s+(\d+) kB", read_log(result))[1]) < 100_000
    assert sum(path.stat().st_size for path in Path(result.folder).glob("*.log")) < MAX_LOG_BYTES
    assert result.record.streams[1].size == megabytes * 10**6 + len("disk on fire")


def test_a_job_that_prints_for_ever_is_a_hang(failstop):
    result = failstop.run(["sh", "-c", "echo FAULT; yes >&2"], fault_line="FAULT", within=0.1, error="boom")
    assert format_verdict(result) == "violated hang"


def test_colour_does_not_hide_an_error(failstop):
    job = ["sh", "-c", r"echo FAULT; printf '\033[31mValue\033[0mError\000: \377 bad\r\n'; exit 1"]
    failstop.check(job, fault_line="FAULT", error="^ValueError: . bad$")


def test_a_jobs_control_characters_do_not_reach_the_terminal(failstop):
    job = ["sh", "-c", "printf '\033]0;title\007\033[2J\r\302\233gone\010'; exit 1"]
    text = explain_result(failstop.run(job))
    assert "gone" in text
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", text)


def test_no_secret_of_the_environment_is_stored(failstop):
    env = {"HF_TOKEN": "hf_0123456789", "INDEX": "https://me:opensesame@example.org/simple"}
    # The secret is also an argument of the shell and of its child, which blocks until it has been sampled.
    line = 'echo FAULT; env; "$1" -c "" "$0"; echo "boom $HF_TOKEN" >&2; exit 1'
    job = ["sh", "-c", line, "hf_0123456789", sys.executable]
    result = failstop.check(job, fault_line="FAULT", error="boom hf_", env=env)
    assert any("[redacted]" in process.command for process in result.record.processes if process.parent)
    stored = "".join(path.read_text() for path in Path(result.folder).iterdir())
    assert "HF_TOKEN=[redacted]" in stored
    assert not re.search("hf_0123456789|opensesame", stored)


def test_arguments_that_are_not_utf_8_are_stored(failstop):
    result = failstop.check(["true", "caf\udce9"])
    assert json.loads(Path(result.folder, "result.json").read_text())["runs"][0]["outcome"] == "held"
