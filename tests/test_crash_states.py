"""Recording the crash states of a directory, and killing a job at one of them."""

import contextlib
import json
import os
import shutil
import signal
import sys
from copy import replace

import pytest

import random_file_operations
from failstop.crash_states.writer import StoreWriter
from failstop.model.errors import CannotJudge
from failstop.model.file_watch import FileOperation, WatchMode
from file_watching import WatchedRuns, list_operations, read_tree
from support import CONFINE

pytestmark = pytest.mark.needs("seccomp")

ATOMIC_SAVER = """
    import tempfile, uuid
    os.chdir(sys.argv[1])
    def save(step):
        descriptor, path = tempfile.mkstemp(prefix="model", dir=".")
        os.write(descriptor, b"step %d" % step)
        os.rename(path, renamed := f"{uuid.uuid4()}.{os.getpid()}")
        os.rename(renamed, f"model-{step}")
    for step in (10, 20):
        save(step)
"""


@pytest.fixture
def runs(session, tmp_path):
    return WatchedRuns(session, tmp_path)


def test_each_change_of_a_shell_script_is_a_state(runs):
    store = runs.record_states("mkdir d; echo a > d/x; echo b >> d/x; mv d e; : > e/x; rm e/x; rmdir e")
    assert list_operations(store) == [
        *("mkdir d", "create d/x", "write d/x", "write d/x", "rename e", "truncate e/x", "unlink e/x", "rmdir e")
    ]
    assert runs.list_contents(store)[4:6] == [{"d": None, "d/x": b"a\nb\n"}, {"e": None, "e/x": b"a\nb\n"}]
    assert [state.next_operation for state in store.states] == [*(s.operation for s in store.states[1:]), None]
    assert store.states[0].digest == store.states[-1].digest
    assert store.states[5].operation.source == "d"
    assert (store.max_state_bytes, runs.activity.written_bytes, runs.activity.gaps) == (4, 4, [])


def test_equal_content_has_an_equal_digest_however_it_was_written(runs):
    store = runs.record_states("""
        head -c 100000 /dev/urandom > ../source
        dd if=../source of=a bs=7777 status=none; cp a b; cat ../source | cat > c; mv ../source d
        cp a e; printf x | dd of=e bs=1 seek=100000 conv=notrunc status=none; cp e f; truncate -s 100000 f
    """)
    digests = {path: entry.digest for path, entry in store.list_entries(-1).items()}
    assert digests.pop("e") != digests["a"]
    assert len(set(digests.values())) == 1
    assert store.list_entries(0) == {}
    assert runs.activity.gaps == []


@pytest.mark.parametrize("seed", range(3))
def test_random_operations_restore_to_what_the_job_saw(runs, tmp_path, seed):
    log_path = tmp_path / "summaries.json"
    command = [sys.executable, random_file_operations.__file__, str(seed), log_path, runs.create_directory()]
    store = runs.record_states(command)
    summaries = []
    for state in store.states:
        store.restore_state(state.index, directory := runs.create_directory())
        summaries.append(random_file_operations.summarize_tree(directory))
    assert len(summaries) > 30
    assert summaries == json.loads(log_path.read_text())
    assert runs.activity.gaps == []


def test_failed_and_partial_writes_are_recorded_as_they_happened(runs, script):
    job = script("""
        import contextlib, resource
        descriptor = os.open(sys.argv[1] + "/a", os.O_WRONLY | os.O_CREAT)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3, 3))
        assert os.write(descriptor, b"abcdef") == 3
        with contextlib.suppress(OSError):
            os.write(descriptor, b"ghi")
        os.makedirs(sys.argv[1], exist_ok=True)
    """)
    assert runs.list_contents(runs.record_states(job)) == [{}, {"a": b""}, {"a": b"abc"}]


def test_a_restored_state_has_its_links_modes_and_order_of_times(runs):
    store = runs.record_states("""
        mkdir d; echo 1 > d/new; echo 2 > old; ln old link; ln -s d symlink; touch -d 2001-01-01 old
        printf x > "$(printf '\\377')"; chmod 500 d
    """)
    store.restore_state(-1, restored := runs.create_directory())
    assert (restored / "old").samefile(restored / "link")
    for name in ("d", "d/new", "old", "symlink"):
        assert (restored / name).lstat().st_mtime_ns == (runs.directory / name).lstat().st_mtime_ns
    assert (restored / "old").stat().st_ctime_ns < (restored / "d/new").stat().st_ctime_ns


def test_a_directory_that_is_moved_in_appears_at_once(runs):
    store = runs.record_states("mkdir -p ../new/d; echo a > ../new/d/x; exec 3>> ../new/d/x; mv ../new .; echo b >&3")
    assert [contents.get("new/d/x") for contents in runs.list_contents(store)] == [None, b"a\n", b"a\nb\n"]


def test_concurrent_ranks_and_threads_give_only_possible_states(runs, script):
    job = script("""
        def save(name):
            for step in range(10):
                with open(f"{sys.argv[1]}/{name}.tmp", "wb", buffering=0) as file:
                    file.write(bytes([step + 1]) * 100_000)
                os.replace(file.name, f"{sys.argv[1]}/{name}")
                with open(f"{sys.argv[1]}/log", "ab", buffering=0) as log:
                    log.write(f"{name} ".encode())
        for index in range(2):
            threading.Thread(target=save, args=[f"rank{os.environ['RANK']}-thread{index}"]).start()
    """)
    store = runs.record_states(job, ranks=2)
    assert len(store.states) == 2 + 4 * 10 * 4
    for contents in runs.list_contents(store):
        log = contents.pop("log", b"").decode().split()
        for name, content in contents.items():
            step_count = log.count(name.removesuffix(".tmp"))
            if name.endswith(".tmp"):
                assert content in (b"", bytes([step_count + 1]) * 100_000)
            else:
                assert content in (bytes([step_count]) * 100_000, bytes([step_count + 1]) * 100_000)
    operations = [state.operation for state in store.states[1:] if state.operation.path != "log"]
    assert all(operation.path.startswith(f"rank{operation.rank}") for operation in operations)
    assert runs.activity.gaps == []


def test_a_thread_that_computes_after_a_failed_call_does_not_block_other_writers(runs, script):
    job = script("""
        import contextlib
        os.chdir(sys.argv[1])
        writer = subprocess.Popen(["sh", "-c", "read line; echo x > a; kill -USR1 $PPID"], stdin=subprocess.PIPE)
        signal.signal(signal.SIGUSR1, lambda *_: sys.exit())
        with contextlib.suppress(OSError):
            os.rmdir("absent")
        writer.stdin.close()
        while True:
            pass
    """)
    assert list_operations(runs.record_states(job)) == ["create a", "write a"]


def test_a_splice_that_waits_for_another_writer_does_not_deadlock(runs, script):
    job = script("""
        os.chdir(sys.argv[1])
        reader, writer = os.pipe()
        thread = threading.Thread(target=os.splice, args=[reader, os.open("a", os.O_WRONLY | os.O_CREAT), 5])
        thread.start()
        while "pipe" not in open(f"/proc/self/task/{thread.native_id}/wchan").read():
            pass
        os.mkdir("d")
        os.write(writer, b"hello")
        thread.join()
        os.mkdir("e")
    """)
    assert runs.list_contents(runs.record_states(job))[-2] == {"a": b"hello", "d": None}
    assert runs.activity.gaps == ["a was written through a blocking splice"]


def test_stores_through_mmap_are_found_and_reported(runs, script):
    job = script("""
        import mmap
        os.chdir(sys.argv[1])
        with open("a", "w+b") as file:
            file.truncate(2)
            memory = mmap.mmap(file.fileno(), 2)
        memory[0] = 1
        os.mkdir("first")
        memory[1] = 2  # the page is dirty already, so the mtime stays
        os.mkdir("second")
    """)
    store = runs.record_states(job)
    assert list_operations(store)[2:] == ["mmap a", "mkdir first", "unobserved a", "mkdir second"]
    assert [contents["a"] for contents in runs.list_contents(store)[2:]] == [b"\0\0", *[b"\1\0"] * 2, *[b"\1\2"] * 2]
    assert runs.activity.gaps == ["a was written through mmap"]


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="it has the system call numbers of x86-64")
def test_a_write_through_aio_is_found_and_reported(runs, script):
    job = script("""
        import ctypes, struct
        os.chdir(sys.argv[1])
        syscall, context, data = ctypes.CDLL(None).syscall, ctypes.c_ulong(), ctypes.create_string_buffer(b"hello")
        assert syscall(206, 1, ctypes.byref(context)) == 0
        descriptor = os.open("a", os.O_WRONLY | os.O_CREAT)
        os.mkdir("started")
        request = ctypes.create_string_buffer(struct.pack("16xHHIQQ24x", 1, 0, descriptor, ctypes.addressof(data), 5))
        assert syscall(209, context, 1, struct.pack("P", ctypes.addressof(request))) == 1
        assert syscall(208, context, 1, 1, ctypes.create_string_buffer(32), None) == 1
        os.mkdir("finished")
    """)
    assert runs.list_contents(runs.record_states(job))[-2] == {"a": b"hello", "started": None}
    assert runs.activity.gaps == ["a was written through AIO"]


def test_a_call_that_a_signal_restarts_is_counted_once(runs, script):
    job = script("""
        signal.signal(signal.SIGALRM, lambda *_: None)
        descriptor = os.open(sys.argv[1] + "/a", os.O_WRONLY | os.O_CREAT)
        signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
        for _ in range(500):
            os.write(descriptor, b"x")
        signal.setitimer(signal.ITIMER_REAL, 0)
    """)
    assert [state.operation.occurrence for state in runs.record_states(job).states[2:]] == list(range(1, 501))


def test_the_store_grows_with_the_bytes_written(runs, tmp_path):
    store = runs.record_states(
        "head -c 1000000 /dev/urandom > a; for i in $(seq 50); do echo >> a; mv a b; mv b a; done"
    )
    [data_path] = tmp_path.glob("*/extents.bin")
    assert len(store.states) > 150
    assert data_path.stat().st_size <= 1_000_050


def test_too_many_states_abort_the_run(runs):
    watch = runs.build_watch(WatchMode.RECORD, store_directory=str(runs.create_directory()), max_state_count=20)
    record = runs.run_job("while :; do echo x >> train.log; done", watch)
    assert "more than 20 crash states; the last change was to 'train.log'" in record.problem


@pytest.mark.needs("ptrace")
def test_an_operation_has_the_stack_of_its_thread(runs, script):
    job = script("""
        def save():
            os.mkdir(sys.argv[1] + "/d")
        threading.Thread(target=save).start()
    """)
    operation = runs.record_states(job).states[1].operation
    assert (operation.stack[0].function, operation.stack[0].line) == ("save", 3)
    assert operation.stack[0].source.startswith("os.mkdir(")
    assert runs.kill_job(job, operation).file_activity.kill_stack == operation.stack


def test_a_kill_leaves_the_recorded_state_despite_random_names(runs, script):
    job = script(ATOMIC_SAVER)
    store = runs.record_states(job)
    assert [state.operation.path_pattern for state in store.states[1:5]] == ["*", "*", "*.*", ""]
    for state in store.states[:-1]:
        record = runs.kill_job(job, state.next_operation)
        assert record.file_activity.was_killed
        assert record.launched[0].status == -signal.SIGKILL
        assert sorted(read_tree(runs.directory).values()) == sorted(runs.read_state(store, state.index).values())


def test_a_kill_selects_the_rank_and_ends_every_process(runs):
    job = 'sleep 600 & for i in 1 2 3; do echo $i >> "log$RANK"; done; wait'
    record = runs.kill_job(job, FileOperation(call="write", path="log1", rank=1, occurrence=3), ranks=2)
    assert (runs.directory / "log1").read_text() == "1\n2\n"
    assert [process.status for process in record.launched] == [-signal.SIGKILL] * 2
    assert not record.alive


def test_a_job_that_never_reaches_the_operation_is_not_killed(runs, script):
    job = script(ATOMIC_SAVER)
    record = runs.kill_job(job, replace(runs.record_states(job).states[4].operation, path="model-30"))
    assert record.has_succeeded
    assert not record.file_activity.was_killed


def test_a_call_that_a_signal_makes_fail_is_not_blamed_on_the_job(runs, script):
    job = script("""
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.0001, 0.0001)
        try:
            while True:
                os.chmod(sys.argv[1], 0o755)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    """)
    record = runs.run_job(job, runs.build_watch(WatchMode.RESTART))
    assert "fail with EINTR while failstop had paused it" in record.problem
    assert record.file_activity.interrupted_call_count > 0


def test_a_store_refuses_more_bytes_than_are_free(tmp_path):
    with contextlib.closing(StoreWriter(tmp_path, max_state_count=1)) as writer:
        writer.check_free_space(1)
        with pytest.raises(CannotJudge, match="there is no room for the crash states"):
            writer.check_free_space(shutil.disk_usage(tmp_path).total)


def test_a_machine_without_seccomp_gives_an_error_with_the_cause(cli):
    prefix = (*CONFINE, "--refuse=seccomp")
    completed = cli("run", "--inject=disk-full:after=0.1", "--", "sleep", "600", prefix=prefix)
    assert completed.returncode == 3
    assert "a seccomp filter with a listener cannot be installed" in " ".join(completed.stdout.split())
