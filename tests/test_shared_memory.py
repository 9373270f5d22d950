"""A user's job has the machine's /dev/shm. Its leaks are found, and only runtimes' temporary files are removed."""

import os
import shutil
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from failstop.reports.evidence import explain_result
from support import CONFINE, KERNEL_VERSION, ReadyPipe, format_verdict, read_log

pytestmark = pytest.mark.needs("namespaces")
HAS_FANOTIFY = os.geteuid() == 0 and KERNEL_VERSION >= (5, 13)


@pytest.fixture
def path():
    shm_path = Path("/dev/shm", f"failstop-test-{uuid.uuid4().hex}")
    yield shm_path
    shutil.rmtree(shm_path) if shm_path.is_dir() else shm_path.unlink(missing_ok=True)


@pytest.mark.parametrize(
    "line",
    ["echo weights > {}", "echo weights > {0}.tmp; mv {0}.tmp {0}", "mkdir -p {0}/a; echo weights > {0}/a/b"],
)
def test_a_file_that_the_job_leaves_is_reported_and_kept(failstop, path, line):
    result = failstop.run(["sh", "-c", line.format(path)])
    assert (path / "a/b" if path.is_dir() else path).read_text() == "weights\n"
    if HAS_FANOTIFY:
        assert format_verdict(result) == "violated shm-leak"
        assert result.record.shm_left == [path.name]
    else:
        assert "shm-leak" in result.unchecked


def test_a_file_that_the_job_keeps_mapped_is_its_leak_for_any_user(failstop, script, path):
    job = script(f"""
        import mmap
        with open("{path}", "w+b") as file: file.truncate(4096); segment = mmap.mmap(file.fileno(), 0)
        subprocess.run([sys.executable, "-c", ""])  # failstop samples the job when a Python process starts
    """)
    assert format_verdict(failstop.run(job)) == "violated shm-leak"
    assert path.exists()


def test_a_job_reads_appends_to_replaces_and_removes_what_was_there(failstop, path):
    path.write_text("old ")
    line = f"printf more >> {path}; cat {path}; printf new > {path}.tmp; mv {path}.tmp {path}"
    assert read_log(failstop.check(["sh", "-c", line])) == "old more"
    assert path.read_text() == "new"
    failstop.check(["rm", path])
    assert not path.exists()


def test_a_runtimes_temporary_segment_is_removed_and_reported(failstop, script):
    result = failstop.run(script("open(f'/dev/shm/torch_{os.getpid()}_77_0', 'x').close()"))
    [name] = result.record.shm_left
    assert format_verdict(result) == "violated shm-leak"
    assert not Path("/dev/shm", name).exists()
    assert f"removed:  temporary files in /dev/shm: {name}" in explain_result(result)


def test_an_unrelated_segment_that_the_job_attaches_to_is_not_reported_or_removed(failstop, tmp_path):
    segment, ready_pipe = Path(f"/dev/shm/psm_{uuid.uuid4().hex[:8]}"), ReadyPipe(tmp_path / "ready")
    line = f"echo > {ready_pipe.path}; until [ -s {segment} ]; do sleep 0.01; done; echo job >> {segment}"
    try:
        with ThreadPoolExecutor() as pool:
            future = pool.submit(failstop.run, ["sh", "-c", line])
            ready_pipe.wait()
            segment.write_text("unrelated\n")
            assert format_verdict(future.result()) == "held"
            assert segment.read_text() == "unrelated\njob\n"
    finally:
        segment.unlink(missing_ok=True)


def test_without_fanotify_a_new_file_is_unchecked_and_kept(path, tmp_path):
    command = [*CONFINE, "--refuse=fanotify_init", sys.executable, "-m", "failstop", "run", "--", "touch", path]
    completed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    assert "not checked: shm-leak: " in completed.stdout
    assert path.exists()


def test_the_jobs_files_survive_an_injected_full_dev_shm(failstop, script, path):
    job = script(f"def save(name): open(name, 'wb', 0).write(b'weights')\nsave('{path}'); save('{path}.2')")
    failstop.run(job, inject="shm-full:call=save,nth=2")
    Path(f"{path}.2").unlink()
    assert path.read_text() == "weights"
