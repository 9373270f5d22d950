"""The targets rank=all, child=, process= and worker= without a DataLoader, and the type= of raise."""

import pytest

from failstop.model.errors import UsageError
from failstop.model.injection import parse_injection
from failstop.model.user_job import UserJob
from support import format_verdict, get_arm_python, read_log

POOL = """
    import multiprocessing, multiprocessing.connection
    def handle(): time.sleep(0.02)
    def work(started):
        started.set()
        while True: handle()
    if __name__ == "__main__":
        context, children = multiprocessing.get_context(sys.argv[1]), {}
        for name in ("first", "second"):
            started = context.Event()
            child = context.Process(target=work, args=(started,), name=name, daemon=True)
            child.start(); started.wait()
            children[child.sentinel] = child
        print("ready", flush=True)
        child = children[multiprocessing.connection.wait(children)[0]]
        child.join()
        sys.exit(f"{child.name} has exit code {child.exitcode}")
"""
RANKS = """
    def step(): pass
    if os.environ["RANK"] == "0":
        step()
    while True: time.sleep(0.02)
"""
WORK = """
    class JobError(Exception): pass
    class SilentError(Exception):
        def __str__(self): return ""
    def work(): pass
    print("json" in sys.modules, flush=True)
    work()
"""


@pytest.mark.parametrize(
    ("start_method", "spec", "expected"),
    [
        ("fork", "kill:child=0,line=ready", "first has exit code -9"),
        ("spawn", "kill:child=1,line=ready", "second has exit code -9"),
        ("forkserver", "kill:child=1,line=ready", "second has exit code -9"),
        ("spawn", "kill:worker=1,line=ready", "second has exit code -9"),
        ("fork", "kill:process=^sec.{1,5}$,line=ready", "second has exit code -9"),
        ("fork", "kill:process=first|second,child=1,line=ready", "second has exit code -9"),
        ("fork", "raise:child=1,line=ready", "second has exit code 1"),
        ("fork", "raise:process=second,call=handle,nth=3", "second has exit code 1"),
        ("spawn", "raise:worker=1,call=handle,nth=3", "second has exit code 1"),
    ],
)
def test_child_of_multiprocessing(failstop, script, start_method, spec, expected):
    result = failstop.check([*script(POOL), start_method], inject=spec, startup=20)
    assert expected in read_log(result, "stderr")


@pytest.mark.parametrize("target", ["child=1", "process=^sleep 61$", "rank=1,child=1", "rank=1,process=^sleep 61$"])
def test_child_that_is_not_python(failstop, target):
    source = "sleep 60 & first=$!; sleep 61 & wait $!; status=$?; kill $first; exit $status"
    options = {"ranks": 2, "only_rank": 1} if "rank" in target else {}
    result = failstop.check(["sh", "-c", source], inject=f"kill:{target},after=0.3", status=137, within=5, **options)
    assert result.record.find_process(result.record.fault.pid).command == "sleep 61"


@pytest.mark.parametrize("target", ["child=1", "process=absent", "worker=0"])
def test_missing_child_is_an_error_that_lists_the_children(failstop, script, target):
    command = script("subprocess.run(['sleep', '60'])")
    result = failstop.run(command, inject=f"kill:{target},after=0.1", startup=1.5)
    assert result.outcome == "error"
    assert "seen: `sleep 60`" in result.summary


def test_subprocess_is_not_a_worker_before_its_exec(failstop, script):
    command = script("for _ in range(300): subprocess.run(['true'], check=True, preexec_fn=os.getpid)")
    assert failstop.run(command, inject="kill:worker=0,after=0.01").outcome == "error"


@pytest.mark.parametrize(("fault", "status"), [("SIGTERM", -15), ("raise", 1)])
def test_every_rank_gets_the_fault_when_the_first_reaches_the_point(failstop, script, fault, status):
    result = failstop.check(script(RANKS), ranks=3, inject=f"{fault}:rank=all,call=step", within=20)
    assert [process.status for process in result.record.launched] == [status] * 3
    assert result.root_cause.rank is None
    assert result.root_cause.description.startswith("every rank")


def test_late_rank_gets_the_fault_and_a_restarted_rank_does_not(failstop, script):
    launcher = script("""
        for rank, seconds in ((0, 60), (1, 60), (0, 0.3)):
            env = os.environ | {"RANK": str(rank), "TORCHELASTIC_RUN_ID": "test"}
            print(subprocess.run(["sleep", str(seconds)], env=env).returncode, flush=True)
    """)
    result = failstop.check(launcher, inject="kill:rank=all,after=0.1", recovers=True, proof="^0$", within=20)
    assert read_log(result).split() == ["-9", "-9", "0"]


def test_all_ranks_of_a_job_without_ranks_is_an_error(failstop, script):
    result = failstop.run(script(WORK), inject="kill:rank=all,call=work")
    assert result.outcome == "error"
    assert "no ranks were seen" in result.summary


@pytest.mark.parametrize(
    "type_name",
    ["MemoryError", "ConnectionResetError", "KeyboardInterrupt", "__main__.JobError", "xml.dom.NotFoundErr"],
)
def test_raise_takes_a_type(failstop, script, type_name):
    result = failstop.check(script(WORK), inject=f"raise:type={type_name},call=work")
    assert result.root_cause.kind == "exception"
    assert result.root_cause.exception == f"{type_name.rpartition('.')[2]}: fault injected by failstop"


@pytest.mark.parametrize(
    ("type_name", "cause"),
    [
        ("absent.Error", "No module named 'absent'"),
        ("os.Absent", "has no attribute 'Absent'"),
        ("os.getpid", "is not an exception class"),
        ("json.JSONDecodeError", "could not be built from one message: TypeError"),
        ("__main__.SilentError", "does not keep the message"),
    ],
)
def test_unusable_type_is_an_error_of_the_run(failstop, script, type_name, cause):
    result = failstop.run(script(WORK), inject=f"raise:type={type_name},call=work")
    assert format_verdict(result) == "error"
    assert cause in result.summary
    assert read_log(result).strip() == "False"  # the module was not imported before the fault


@pytest.mark.runtimes
def test_worker_never_means_another_child_in_a_job_with_a_data_loader(failstop, script):
    source = """
        import multiprocessing, torch
        multiprocessing.set_start_method("fork")
        multiprocessing.Process(target=time.sleep, args=(60,), daemon=True).start()
        def start_loader(): return iter(torch.utils.data.DataLoader(range(10**6), num_workers=1))
        print("ready", flush=True)
        for _ in start_loader(): pass
    """
    result = failstop.check(script(source, get_arm_python("spawn[control]")), inject="kill:worker=0,line=ready")
    assert result.record.find_process(result.record.fault.pid).worker == 0


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("kill:rank=all,worker=0", "targets worker and rank=all"),
        ("kill:child=0,launcher", "targets launcher and child"),
        ("kill:process=(", "process="),
        ("oom:rank=all", "oom takes one target"),
        ("kill:type=OSError", "type= applies only to the fault raise"),
        ("raise:type=MemoryErorr", "MemoryError"),
        ("raise:type=a b", "is not a class name"),
    ],
)
def test_invalid_spec_names_its_cause(spec, message):
    with pytest.raises(UsageError, match=message):
        parse_injection(spec)


def test_freezing_all_ranks_without_a_launcher_is_refused():
    with pytest.raises(UsageError, match="rank=all leaves none"):
        UserJob(["true"], ranks=2, inject="freeze:rank=all")
