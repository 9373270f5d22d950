"""The root cause of jobs that fail with no injection, and need only the standard library."""

import json
import re
import shlex

import pytest

from failstop.analysis.root_cause import find_root_cause
from support import format_verdict

needs_ptrace = pytest.mark.needs("ptrace")


@pytest.fixture
def run_hang(failstop, script, tmp_path):
    """Runs a job that prints READY just before it blocks."""

    def run(source, **options):
        result = failstop.run(script(source), fault_line="READY", within=1.5, cwd=tmp_path, **options)
        assert format_verdict(result) == "violated hang", result.summary
        return result.root_cause

    return run


def test_a_job_that_completes_has_no_root_cause(failstop, script):
    # The job has two helper processes. The failure of an only command counts if it took half of the job's lifetime.
    job = script("""
        import traceback
        subprocess.run([sys.executable, "-c", "pass"])
        subprocess.run([sys.executable, "-c", "raise OSError('optional')"])
        try: int("x")
        except ValueError: traceback.print_exc()
    """)
    result = failstop.run(job)
    assert (format_verdict(result), result.root_cause) == ("held", None)


def test_the_json_has_the_rank_the_exception_and_its_line(run_job, script):
    job = script("""
        def load_batch(): raise KeyError("label")
        if os.environ["RANK"] == "1": load_batch()
    """)
    run = run_job("--ranks=2", "--", *job)
    cause = run["root_cause"]
    assert (cause["rank"], cause["kind"], cause["exception"]) == (1, "exception", "KeyError: 'label'")
    assert (cause["frame"]["function"], cause["frame"]["line"]) == ("load_batch", 2)
    assert cause["description"] == """rank 1 raised "KeyError: 'label'" at job.py:2"""
    assert run["stdout"].startswith(cause["description"])


def test_an_exception_precedes_the_errors_of_peers_that_exit_sooner(failstop, script, tmp_path):
    """Rank 1 closes the connection in `finally`, so rank 0 reports its error and exits while rank 1 is alive."""
    job = script("""
        import atexit, socket
        if os.environ["RANK"] == "1":
            server = socket.socket(socket.AF_UNIX); server.bind("socket.new"); server.listen()
            os.rename("socket.new", "socket")
            connection, _ = server.accept()
            pid = int(connection.recv(100))
            def wait_for_peer():
                connection.close()
                while os.path.exists(f"/proc/{pid}"): time.sleep(0.01)
            atexit.register(wait_for_peer)
            raise ValueError("bad sample")
        while not os.path.exists("socket"): time.sleep(0.01)
        connection = socket.socket(socket.AF_UNIX); connection.connect("socket")
        connection.send(b"%d" % os.getpid())
        if not connection.recv(1): raise ConnectionResetError("Connection closed by peer")
    """)
    result = failstop.run(job, ranks=2, cwd=tmp_path)
    assert [process.rank for process in sorted(result.record.launched, key=lambda p: p.ended_s)] == [0, 1]
    assert (result.root_cause.rank, result.root_cause.exception) == (1, "ValueError: bad sample")


def test_a_connection_error_is_the_cause_when_no_other_process_has_failed(failstop, script):
    job = script("if os.environ['RANK'] == '0': raise ConnectionResetError('the download failed')")
    cause = failstop.run(job, ranks=2).root_cause
    assert (cause.kind, cause.rank) == ("exception", 0)


def test_a_masking_exception_is_quoted_with_the_one_that_it_masks(failstop, script):
    job = script("""
        try: raise ValueError("first")
        finally: None.close()
    """)
    description = failstop.run(job).root_cause.description
    assert re.fullmatch(
        r'.* "AttributeError: .*" at job.py:3, while it handled "ValueError: first" at job.py:2', description
    )


@pytest.mark.parametrize("hook", ["", "sys.excepthook = lambda *arguments: None"])
@pytest.mark.parametrize("wrapper", [(), ("sh", "-c", '"$@"; exit $?', "sh")])
@needs_ptrace
def test_an_uncaught_exception_starts_the_clock_while_a_thread_blocks_the_exit(failstop, script, hook, wrapper):
    job = script(f"""
        def sample_usage(): threading.Event().wait()
        threading.Thread(target=sample_usage, name="sampler").start(); {hook}
        raise RuntimeError("diverged")
    """)
    result = failstop.run([*wrapper, *job], within=1.5, timeout=200)
    assert (format_verdict(result), result.record.ending) == ("violated hang", "deadline")
    assert result.root_cause.exception == "RuntimeError: diverged"
    assert "cannot exit, because it waits for the thread sampler in sample_usage at job.py:2" in result.summary


@needs_ptrace
def test_a_thread_that_is_scheduled_late_after_its_stack_is_read_sends_its_snapshot(failstop, script):
    job = script("""
        def starve_main_thread():
            threading.main_thread().join()
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            os.sched_setaffinity(os.getpid(), os.sched_getaffinity(0))
            for _ in range(2): subprocess.Popen(["sh", "-c", "while :; do :; done"])
            os.setpriority(os.PRIO_PROCESS, os.getpid(), 19)
            print("READY", flush=True); threading.Event().wait()
        threading.Thread(target=starve_main_thread, name="sampler").start()
    """)
    result = failstop.run(job, fault_line="READY", within=1.5)
    assert list(result.record.launched[0].snapshot.non_daemon_threads) == ["sampler"]


def test_an_uncaught_exception_with_status_0_is_a_false_success(failstop, script):
    result = failstop.run(script("import atexit; atexit.register(os._exit, 0); raise OSError('lost')"))
    assert format_verdict(result) == "violated false-success"


@pytest.mark.parametrize(
    "statement",
    [
        "sys.excepthook(*sys.exc_info())",
        "sys.last_value = sys.exception()",  # as pytest does for a failed test
    ],
)
def test_a_handled_exception_is_not_taken_for_an_uncaught_one(failstop, script, statement):
    job = script(f"""
        def run_task():
            try: int("x")
            except ValueError: {statement}
        run_task()
    """)
    assert format_verdict(failstop.run(job)) == "held"


def test_the_exception_of_a_pool_worker_is_attributed_to_the_worker(failstop, script):
    job = script("""
        import multiprocessing
        def parse(text): return int(text)
        with multiprocessing.get_context("fork").Pool(1) as pool: pool.map(parse, ["x"])
    """)
    result = failstop.run(job)
    assert result.record.find_process(result.root_cause.pid).title == "ForkPoolWorker-1"
    assert result.root_cause.frame.function == "parse"


def test_a_tolerated_child_and_a_logged_exception_are_not_the_cause(failstop, script):
    job = script("""
        import logging, multiprocessing
        context = multiprocessing.get_context("fork")
        crashed = context.Process(target=os.abort); crashed.start(); crashed.join()
        helper = context.Process(target=signal.pause); helper.start(); helper.terminate(); helper.join()
        try: open("/no/such/cache")
        except OSError: logging.exception("no cache")
        1 / 0
    """)
    result = failstop.run(job)
    assert (result.root_cause.pid, result.root_cause.exception) == (
        result.record.launched[0].pid,
        "ZeroDivisionError: division by zero",
    )


def test_a_child_is_the_cause_when_its_parent_reports_its_death(failstop, script):
    job = script("""
        import concurrent.futures
        if __name__ == "__main__":
            concurrent.futures.ProcessPoolExecutor(1).submit(os.abort).result()
    """)
    cause = failstop.run(job).root_cause
    assert cause.kind == "signal"
    assert re.fullmatch(r"process \d+ died of SIGABRT", cause.description)


def test_a_signal_from_outside_precedes_what_its_handler_does(failstop, script):
    job = script("""
        child = subprocess.Popen(["sleep", "600"])
        def handle_signal(*_): child.terminate(); child.wait(); os._exit(3)
        signal.signal(signal.SIGTERM, handle_signal)
        assert signal.getsignal(signal.SIGTERM) is handle_signal
        subprocess.run(["sh", "-c", "kill $PPID"]); signal.pause()
    """)
    assert failstop.run(job).root_cause.description == "the main process received SIGTERM"


@needs_ptrace
@pytest.mark.parametrize(
    "source",
    [
        "print('READY'); time.sleep(600)",
        "print('READY')\nwhile True: pass",
        "print('READY'); threading.Event().wait()",
        "import asyncio\nasync def main(): print('READY'); await asyncio.sleep(600)\nasyncio.run(main())",
        "subprocess.run(['false']); print('READY'); time.sleep(600)",
    ],
)
def test_a_wait_with_no_evidence_of_its_cause_is_unknown(run_hang, source):
    cause = run_hang(source)
    assert (cause.kind, cause.rank, cause.pid) == ("unknown", None, None)


@needs_ptrace
def test_a_wait_on_the_queue_of_a_child_that_has_exited(run_hang):
    source = """
        import multiprocessing; context = multiprocessing.get_context("fork"); results = context.Queue()
        child = context.Process(target=int, name="loader"); child.start(); child.join()
        print("READY"); results.get()
    """
    cause = run_hang(source)
    assert cause.kind == "dead-child"
    assert re.search(
        r"still in get at job.py:4, although process \d+ \(loader\) exited with status 0", cause.description
    )


@needs_ptrace
def test_a_wait_on_the_pipe_of_a_child_that_has_died(run_hang):
    cause = run_hang("""
        reader, writer = os.pipe()
        child = subprocess.Popen(["sh", "-c", "read line; exit 3"], stdin=subprocess.PIPE, stdout=writer)
        subprocess.run([sys.executable, "-c", ""])  # failstop scans the processes when Python starts
        child.communicate(b"\\n"); print("READY"); os.read(reader, 1)
    """)
    assert cause.kind == "dead-child"
    assert "exited with status 3" in cause.description


@needs_ptrace
def test_a_lock_inherited_through_fork(run_hang):
    source = """
        lock, is_held = threading.Lock(), threading.Event()
        def hold_lock():
            with lock: is_held.set(); time.sleep(600)
        def write_log():
            print("READY"); lock.acquire()
        threading.Thread(target=hold_lock, daemon=True).start(); is_held.wait()
        import multiprocessing
        child = multiprocessing.get_context("fork").Process(target=write_log); child.start(); child.join()
    """
    cause = run_hang(source)
    assert (cause.kind, cause.frame.function, cause.frame.line) == ("fork-lock", "write_log", 6)
    assert "is a fork of the main process" in cause.description


@needs_ptrace
@pytest.mark.parametrize("function", ["flock", "lockf"])
def test_a_file_lock_names_its_holder(run_hang, function):
    source = f"""
        import fcntl
        file = open("cache.lock", "w")
        if os.environ["RANK"] == "1":
            fcntl.{function}(file, fcntl.LOCK_EX); open("held", "w").close(); signal.pause()
        while not os.path.exists("held"): time.sleep(0.01)
        print("READY"); fcntl.{function}(file, fcntl.LOCK_EX)
    """
    cause = run_hang(source, ranks=2)
    assert (cause.kind, cause.rank) == ("file-lock", 1)
    assert re.match(r"rank 0 waits .*job.py:7 for a file lock on \S+/cache.lock, which rank 1 holds", cause.description)


@needs_ptrace
def test_an_awaited_task_is_followed_to_its_line(run_hang):
    cause = run_hang("""
        import asyncio
        async def consume(requests):
            print("READY"); await requests.get()
        async def main(): await asyncio.create_task(consume(asyncio.Queue()))
        asyncio.run(main())
    """)
    assert (cause.kind, cause.description) == (
        "awaited-task",
        "the main process awaits `requests.get()` in consume at job.py:4",
    )


@needs_ptrace
@pytest.mark.parametrize(
    "source",
    [
        """
        import queue
        batches = queue.Queue()
        def prefetch(): batches.put(int("x"))
        thread = threading.Thread(target=prefetch); thread.start(); thread.join()
        print("READY"); batches.get()
        """,
        """
        import asyncio
        async def prefetch(batches): await batches.put(int("x"))
        async def main():
            batches = asyncio.Queue(); task = asyncio.create_task(prefetch(batches))
            print("READY"); await batches.get()
        asyncio.run(main())
        """,
    ],
    ids=["thread", "task"],
)
def test_the_exception_of_a_producer_explains_the_wait_of_its_consumer(run_hang, source):
    cause = run_hang(source)
    assert (cause.kind, cause.frame.function) == ("exception", "prefetch")


@needs_ptrace
def test_helper_processes_stay_out_of_the_summary(failstop, script):
    job = script("""
        import asyncio, multiprocessing
        def engine_step(): pass
        def run_engine(replies): engine_step()
        async def serve():
            context = multiprocessing.get_context("forkserver")
            replies = context.Queue()
            context.Process(target=run_engine, args=(replies,), name="Engine").start()
            await asyncio.to_thread(replies.get)
        if __name__ == "__main__": asyncio.run(serve())
    """)
    result = failstop.run(job, inject="kill:call=engine_step", within=1.5)
    assert sum(process.is_helper for process in result.record.alive) == 2
    assert re.fullmatch(
        r"process \d+ \(Engine\) died of SIGKILL [\d.]+ s ago;"
        r" the main process awaits `asyncio.to_thread\(replies.get\)` in serve at job.py:9",
        result.summary,
    )


@needs_ptrace
def test_the_summary_of_many_ranks_names_the_odd_ones_out(failstop, script, tmp_path):
    job = script("""
        rank = int(os.environ["RANK"])
        def exchange(): signal.pause()
        def save(): signal.pause()
        def report():
            while len(os.listdir("started")) < 39: time.sleep(0.05)
            print("READY"); signal.pause()
        os.makedirs("started", exist_ok=True)
        if rank != 39: open(f"started/{rank}", "w").close()
        {17: save, 39: report}.get(rank, exchange)()
    """)
    summary = failstop.run(job, ranks=40, fault_line="READY", within=1, cwd=tmp_path).summary
    assert "ranks 0-16, 18-38 are still in exchange at job.py:3; rank 17 is still in save at job.py:4" in summary


@needs_ptrace
def test_no_secret_of_a_message_or_a_source_line_is_stored(run_job, script, tmp_path, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "variable-secret-1")
    job = script("""
        import traceback
        try: raise OSError("x" * 990 + os.environ["SERVICE_TOKEN"] + "y" * 5000)
        except OSError: traceback.format_exc()
        print("READY"); threading.Lock().acquire() and time.sleep(len("literal-secret-2") * 60)  # comment-secret-3
    """)
    stored = json.dumps(run_job("--fault-line=READY", "--within=0.5", "--", *job))
    assert "threading.Lock().acquire()" in stored
    assert "xxx[redacted]" in stored
    assert not re.search("variable-|literal-secret|comment-secret", stored)


def test_the_root_cause_follows_from_the_stored_record(failstop, script):
    result = failstop.run(["sh", "-c", f"{shlex.join(script('raise OSError(28, 28)'))} | cat"])
    assert format_verdict(result) == "violated false-success"
    assert result.root_cause.exception == "OSError: [Errno 28] 28"
    assert find_root_cause(result.record) == result.root_cause


def test_the_first_exit_is_not_taken_for_the_cause_when_exceptions_cannot_be_seen(failstop, script):
    python, path = script("subprocess.run(['sleep', '0.3']); raise OSError")
    assert failstop.run([python, "-I", path], ranks=2).root_cause.kind == "unknown"


def test_many_failed_children_do_not_displace_the_exception_of_the_main_process(failstop, script):
    job = script("""
        import multiprocessing
        sys.stderr = open(os.devnull, "w")
        for _ in range(320):
            child = multiprocessing.get_context("fork").Process(target=int, args=("x",)); child.start(); child.join()
        raise KeyError("last")
    """)
    assert failstop.run(job).root_cause.exception == "KeyError: 'last'"


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("{}['seed']", """the main process raised "KeyError: 'seed'" at job.py:2"""),
        ("signal.raise_signal(2)", 'the main process received SIGINT, and raised "KeyboardInterrupt" at job.py:2'),
    ],
)
def test_an_exception_that_the_job_turns_into_an_exit_status(failstop, script, statement, expected):
    job = script(f"try: {statement}\nexcept BaseException: sys.exit(2)")
    assert failstop.run(job).root_cause.description == expected


@needs_ptrace
def test_a_forked_worker_is_not_described_by_the_frames_of_its_parent(failstop, script):
    job = script("""
        import multiprocessing
        def work(): print("READY"); signal.pause()
        multiprocessing.get_context("fork").Pool(3).apply(work)
    """)
    summary = failstop.run(job, fault_line="READY", within=1).summary
    assert re.search(r"; the main process is still in apply at job.py:4; [^;]* is still in work at job.py:3$", summary)
