"""The evidence that is collected before the job is killed."""

import os
import re

import pytest

from failstop.reports.evidence import explain_result

pytestmark = pytest.mark.needs("ptrace")

BLOCKING_JOB = """
    import queue
    def exchange():
        queue.Queue().get()
    def step(): pass
    rank = os.environ.get("RANK")
    while rank == "1" and not (os.path.exists("ready0") and os.path.exists("ready2")): time.sleep(0.01)
    step()
    open(f"ready{rank}", "w").close()
    exchange()
"""


def test_the_explanation_starts_with_the_dead_rank_and_the_frames_of_its_peers(failstop, script, tmp_path):
    result = failstop.run(script(BLOCKING_JOB), ranks=3, inject="kill:rank=1,call=step", within=2, cwd=tmp_path)
    first_line = explain_result(result).partition("\n")[0]
    assert first_line.startswith("rank 1 died of SIGKILL ")
    assert first_line.endswith(" s ago; ranks 0, 2 are still in get at job.py:4")
    assert explain_result(result).count("stack of") == 1
    assert [frame.function for frame in result.record.alive[0].stack[-2:]] == ["exchange", "<module>"]


def test_a_stopped_process_has_its_stack_too(failstop, script, tmp_path):
    result = failstop.run(script(BLOCKING_JOB), inject="freeze:call=exchange", within=0.3, cwd=tmp_path)
    assert result.summary.endswith("the main process is stopped in exchange at job.py:3")


def test_a_hang_at_exit_names_the_thread_that_blocks_it(failstop, script):
    job = script("""
        def upload(): time.sleep(600)
        threading.Thread(target=upload, name="uploader").start()
        print("FAULT"); sys.exit(1)
    """)
    result = failstop.run(job, fault_line="FAULT", within=0.5)
    assert re.search(r"thread uploader:\n +upload \(.*job.py:2\)", explain_result(result))


def test_native_frames_show_what_python_cannot(failstop, script):
    result = failstop.run(script("print('FAULT'); time.sleep(600)"), fault_line="FAULT", within=0.3)
    assert any("sleep" in frame.function for frame in result.record.alive[0].native)


def test_memory_is_recorded_over_time(failstop, script):
    """The first sample precedes the allocation, because Python blocks at its start until it has been sampled."""
    job = script("block = b'1' * (200 << 20); print('FAULT'); time.sleep(600)")
    curve = failstop.run(job, fault_line="FAULT", within=0.3).record.memory.curve
    assert 190 < curve[-1][1] - curve[0][1] < 220


def test_a_frozen_rank_that_its_launcher_kills_is_not_reported_to_have_died_of_the_fault(failstop, script):
    job = script("""
        def work(): pass
        child = os.fork() or work()
        os.waitpid(child, os.WUNTRACED); os.kill(child, signal.SIGKILL); os.wait(); sys.exit(1)
    """)
    assert re.match(r"process \d+ was sent SIGSTOP; ", failstop.run(job, inject="freeze:call=work").summary)


def test_a_process_in_an_uninterruptible_wait_has_a_stack(failstop, script, tmp_path):
    """posix_spawn keeps its caller in state D until the child has opened the named pipe, which it never can."""
    os.mkfifo(tmp_path / "pipe")
    job = script("""
        def read_disk():
            open_pipe = (os.POSIX_SPAWN_OPEN, 0, "pipe", os.O_RDONLY, 0)
            print("FAULT"); os.posix_spawnp("true", ["true"], os.environ, file_actions=[open_pipe])
        read_disk()
    """)
    process = failstop.run(job, cwd=tmp_path, fault_line="FAULT", within=1).record.launched[0]
    assert process.state == "D"
    assert process.stack[0].function == "read_disk"
