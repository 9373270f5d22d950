"""The fault disk-full."""

import textwrap

import pytest

from failstop.model.file_watch import FileOperation
from support import format_verdict, read_log

pytestmark = pytest.mark.needs("seccomp")

INJECTION = "disk-full:call=save"


def run_job(failstop, script, source):
    job = script(f"os.chdir(sys.argv[1])\n{textwrap.dedent(source)}")
    return failstop.run([*job, "{output_directory}"], inject=INJECTION)


def test_a_job_that_fails_with_the_error_holds(failstop, script):
    result = run_job(
        failstop,
        script,
        """
        def save():
            with open("model", "w") as file:
                file.write("weights")
        save()
    """,
    )
    assert format_verdict(result) == "held"
    assert result.record.file_activity.refused_operation == FileOperation(call="write", path="model")


def test_a_job_that_ignores_the_error_is_a_false_success(failstop, script):
    result = run_job(
        failstop,
        script,
        """
        def save():
            os.system("cp /bin/sh model 2> /dev/null")
        save()
    """,
    )
    assert "false-success" in result.findings


@pytest.mark.parametrize("status", [0, 1])
def test_a_job_that_writes_nothing_is_an_error(failstop, script, status):
    result = run_job(
        failstop,
        script,
        f"""
        def save():
            sys.exit({status})
        save()
    """,
    )
    assert result.outcome == "error"
    assert "the job wrote nothing to its directory" in result.summary


def test_only_calls_that_need_space_fail(failstop, script):
    result = run_job(
        failstop,
        script,
        """
        import errno, tempfile
        def save():
            pass
        descriptor = os.open("old", os.O_RDWR | os.O_CREAT)
        os.write(descriptor, b"abc")
        save()
        for name, call in {
            "append": lambda: os.write(descriptor, b"d"),
            "overwrite": lambda: os.pwrite(descriptor, b"x", 0),
            "read": lambda: open("old").read(),
            "extend": lambda: os.ftruncate(descriptor, 1 << 20),
            "fill-hole": lambda: os.pwrite(descriptor, b"x", 1 << 19),
            "fallocate": lambda: os.posix_fallocate(descriptor, 0, 1 << 21),
            "mkdir": lambda: os.mkdir("d"),
            "create": lambda: open("new", "w"),
            "rename": lambda: os.rename("old", "new"),
            "unlink": lambda: os.unlink("new"),
            "unnamed": lambda: tempfile.TemporaryFile(dir=".", buffering=0).write(b"x"),
            "outside": lambda: open("../outside", "wb", buffering=0).write(b"x"),
            "move-in": lambda: os.rename("../outside", "moved"),
        }.items():
            try:
                call()
            except OSError as error:
                assert error.errno == errno.ENOSPC
                print(name)
    """,
    )
    assert read_log(result).split() == ["append", "fill-hole", "fallocate", "mkdir", "unnamed", "move-in"]


def test_a_job_that_hides_the_full_disk_is_told_so_without_the_default_pattern(failstop, script):
    job = script("""
        def save(): open(sys.argv[1] + "/model", "wb", buffering=0).write(b"weights")
        try: save()
        except OSError: sys.exit(1)
    """)
    result = failstop.run([*job, "{output_directory}"], inject="disk-full:call=save")
    assert result.details == ["wrong-error: no line after the fault reports it, although the disk became full"]
