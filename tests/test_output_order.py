"""A line counts if and only if the job produced it after the fault, wherever it went."""

import shlex
import shutil
import subprocess
import sys

import pytest

from support import format_verdict, read_log

BUFFERED = {"PYTHONUNBUFFERED": ""}
# A Python process blocks at its start until the supervisor has read the job's output.
FORCE_READ = shlex.join([sys.executable, "-c", ""])
LAUNCHER = """
    def work(): pass
    {before}
    os.fork() or work()
    os.wait()
    {after}
"""
REDIRECTIONS = ["{}", "{} | cat", "{} 2>&1 | tee train.log | cat", "{} > train.log 2>&1", "{} >> train.log"]


def run_in_shell(failstop, tmp_path, redirection, job, **options):
    return failstop.run(["sh", "-c", redirection.format(shlex.join(job))], cwd=tmp_path, env=BUFFERED, **options)


@pytest.mark.parametrize("redirection", REDIRECTIONS)
@pytest.mark.parametrize("statement", ["print('saved')", "print('saved', end='')", "sys.stdout.buffer.write(b'saved')"])
@pytest.mark.parametrize(("when", "expected"), [("before", "violated false-success"), ("after", "held")])
def test_buffered_output_counts_only_after_the_fault(
    failstop, script, tmp_path, redirection, statement, when, expected
):
    job = script(LAUNCHER.format(**{"before": "", "after": ""} | {when: statement}))
    result = run_in_shell(failstop, tmp_path, redirection, job, inject="kill:call=work", recovers=True, proof="saved")
    assert format_verdict(result) == expected


def test_the_c_librarys_buffer_does_not_carry_a_line_across_the_fault(failstop, script):
    job = script(LAUNCHER.format(before="import ctypes; ctypes.CDLL(None).puts(b'saved')", after=""))
    job.insert(1, "-Bs")
    result = failstop.run(job, inject="kill:call=work", recovers=True, proof="saved", env=BUFFERED)
    assert format_verdict(result) == "violated false-success"


def test_a_line_that_is_still_in_a_pipeline_precedes_the_fault(failstop, script, tmp_path):
    job = script(LAUNCHER.format(before="print('saved')", after=""))
    options = {"inject": "kill:call=work", "recovers": True, "proof": "saved"}
    # The supervisor waits up to 1 s for a filter to read its input, and the job cannot observe that wait.
    result = run_in_shell(failstop, tmp_path, "{} | (sleep 0.4; cat)", job, **options)
    assert format_verdict(result) == "violated false-success"


@pytest.mark.parametrize(
    ("job", "options"),
    [
        ("trap 'exit 1' TERM; printf 'boom '; echo go >&2; while :; do sleep 0.1; done", {"inject": "SIGTERM:line=go"}),
        # The first read returns the partial line, and the second shows that no fault line has preceded it.
        (f"printf 'boom ' >&2; {FORCE_READ}; {FORCE_READ}; echo FAULT; echo more >&2; exit 1", {"fault_line": "FAULT"}),
    ],
)
def test_an_unterminated_line_precedes_the_fault(failstop, job, options):
    assert format_verdict(failstop.run(["sh", "-c", job], error="boom", **options)) == "violated wrong-error"


def test_a_print_after_the_fault_is_written_atomically(failstop, script):
    job = script(LAUNCHER.format(before="", after="print('a', end=' '); os.write(1, b'other\\n'); print('b')"))
    result = failstop.check(job, inject="kill:call=work", recovers=True, proof="a b", env=BUFFERED)
    assert read_log(result) == "other\na b\n"


@pytest.mark.parametrize("message", ["failed:\\n    ", "failed:\\n\\n\\tcause:\\n        ", "\\n  * "])
def test_an_exceptions_whole_message_is_searched(failstop, script, message):
    job = script(f"print('FAULT'); cause = 'out of ' + 'memory'\nraise RuntimeError('{message}' + cause)")
    failstop.check(job, fault_line="FAULT", error="out of memory")


@pytest.mark.parametrize("redirection", ["{} > train.log 2>&1", "{} >> train.log 2>&1", "exec > train.log 2>&1; {}"])
@pytest.mark.parametrize("fault", [{"inject": "raise:call=work"}, {"fault_line": "FAULT", "error": "KeyError"}])
def test_the_cause_in_the_jobs_own_log_counts(failstop, script, tmp_path, redirection, fault):
    job = script("def work(): print('FAULT'); {}['key']\nwork()")
    result = run_in_shell(failstop, tmp_path, redirection, job, **fault)
    assert format_verdict(result) == "held", result.summary
    assert result.record.log_files == [str(tmp_path / "train.log")]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("pass", "violated false-success"),
        ("os.utime('logs/old.log')", "violated false-success"),
        ("open('logs/old.log', 'a').write('more')", "violated false-success"),
        ("open('logs/old.log', 'a').write('done')", "held"),
        ("open('logs/old.log', 'w').write('done\\n')", "held"),
        ("open('logs/old.log', 'w').write('all done, and more')", "held"),
        ("os.mkdir('logs/a'); open('logs/a/new.log', 'w').write('done')", "held"),
    ],
)
def test_only_what_this_run_writes_to_a_named_log_counts(failstop, script, tmp_path, statement, expected):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/old.log").write_text("done\n")
    assert format_verdict(failstop.run(script(statement), cwd=tmp_path, log="logs/**/*.log", proof="done")) == expected


def test_an_earlier_run_in_an_appended_log_does_not_count(failstop, script, tmp_path):
    (tmp_path / "train.log").write_text("done\n")
    result = run_in_shell(failstop, tmp_path, "{} >> train.log", script("print('step')"), proof="done")
    assert format_verdict(result) == "violated false-success"


def test_output_that_a_launcher_captures_and_discards_does_not_count(failstop, script):
    job = script("""
        import tempfile
        def work(): pass
        if sys.argv[1:]: work()
        sys.exit(subprocess.call([sys.executable, __file__, "rank"], stderr=tempfile.TemporaryFile()))
    """)
    assert format_verdict(failstop.run(job, inject="raise:call=work")) == "violated wrong-error"


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_no_pager_starts(failstop, tmp_path):
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", "-c", "core.pager=head -n 1"]
    subprocess.run([*git, "init", "-q"], cwd=tmp_path, check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "the last line"], cwd=tmp_path, check=True)
    assert "the last line" in read_log(failstop.check([*git, "log"], cwd=tmp_path, progress=".", stall=60))


def test_a_pattern_that_backtracks_for_ever_is_an_error_that_names_it(failstop):
    result = failstop.run(["sh", "-c", f"echo {'a' * 50}b; sleep 600"], timeout=60, proof="(a+)+$")
    assert result.outcome == "error", result.summary
    assert "/(a+)+$/" in result.summary
