"""`call=` counts the same calls with sys.monitoring, with the deferred tracer and with the plain tracer."""

import subprocess
import sys
import textwrap

import pytest

from failstop import stock
from failstop.environments import build, locks
from failstop.model.events import PointCounted
from support import CHECKOUT, get_arm_python, read_log

pytestmark = [pytest.mark.runtimes, pytest.mark.timeout(3600)]

PLAIN_TRACER = ["3.6.15"]
DEFERRED_TRACER = ["3.8.20", "3.10", "3.11.7"]
MONITORING = ["3.13.16", "current"]

MODULES = {
    "unrelated": "import sys\nprint('traced:', sys.gettrace() is not None)",
    "defining": "import unrelated\ndef work(): pass\nwork()",
    "calling": "import __main__\n__main__.run()",
    "failing": "import unrelated\nraise ImportError('failing')",
    "circular": "import circular, unrelated",
    "threaded": "import threading\nthread = threading.Thread(target=__import__, args=['defining'])\n"
    "thread.start(); thread.join()",
}

# Each job makes exactly three calls of a function named `work`.
JOBS = {
    "after-an-import": "import unrelated\ndef work(): pass\nwork(); work(); work()",
    "after-a-circular-import": "import circular\ndef work(): pass\nwork(); work(); work()",
    "after-a-failed-import": """
        try: import failing
        except ImportError as error: retained = error
        def work(): pass
        work(); work(); work()
    """,
    "during-its-own-import": "import defining\ndefining.work(); defining.work()",
    "two-definitions": "import defining\ndef work(): pass\nwork(); defining.work()",
    "function-from-an-import": "def work(): pass\nrun = work\nimport calling\nwork(); work()",
    "method-from-an-import": """
        class Model:
            def work(self): pass
        run = Model().work
        import calling
        run(); run()
    """,
    "nested-function-from-an-import": """
        def run():
            def work(): pass
            work()
        import calling
        run(); run()
    """,
    "imported-by-a-thread": "import threaded, defining\ndefining.work(); defining.work()",
    "threads": """
        import threading
        def work(): pass
        for _ in range(3):
            thread = threading.Thread(target=work); thread.start(); thread.join()
    """,
    "exec": "exec('def work(): pass')\nwork(); work(); work()",
    "unmarshalled-function": """
        import marshal, types
        data = marshal.dumps(compile("def work(): pass", "", "exec").co_consts[0])
        function = types.FunctionType(marshal.loads(data), {})
        function(); function(); function()
    """,
    "assigned-code": """
        def function(): pass
        function.__code__ = compile("def work(): pass", "", "exec").co_consts[0]
        function(); function(); function()
    """,
    "generator": """
        def work(): yield 1; yield 2
        list(work()); list(work())
        generator = work(); next(generator); generator.close()
    """,
    "coroutine": """
        import asyncio
        async def work(): await asyncio.sleep(0); await asyncio.sleep(0)
        loop = asyncio.new_event_loop()
        loop.run_until_complete(work()); loop.run_until_complete(work())
        coroutine = work(); coroutine.send(None); coroutine.close()
    """,
    "fork": """
        import os
        def work(): pass
        work()
        if os.fork(): os.wait()
        else: work(); work(); work(); os._exit(0)
    """,
}


def get_python(version):
    if version == "current":
        return sys.executable
    if version == "3.10":
        return get_arm_python("loky_363[fixed]")
    return build.ensure_environment(locks.read_lock(stock.cpython(version), CHECKOUT)).python


@pytest.fixture
def write_job(tmp_path):
    """Unlike `script`, it adds no imports to the source. The job can import MODULES."""
    for name, source in MODULES.items():
        (tmp_path / f"{name}.py").write_text(source)

    def write_source(source):
        (tmp_path / "job.py").write_text(textwrap.dedent(source))
        return tmp_path / "job.py"

    return write_source


def count_calls(failstop, command, name="work", **options):
    """Return the highest number of calls that one process of the job made."""
    result = failstop.run(command, inject=f"kill:call={name},nth=999", **options)
    assert result.record.launched[0].status == 0, read_log(result, "stderr")
    return max((event.count for event in result.record.events if isinstance(event, PointCounted)), default=0)


@pytest.mark.parametrize("version", PLAIN_TRACER + DEFERRED_TRACER + MONITORING)
def test_each_call_is_counted_once(failstop, write_job, version):
    python = get_python(version)
    call_counts = {name: count_calls(failstop, [python, write_job(source)]) for name, source in JOBS.items()}
    assert call_counts == dict.fromkeys(JOBS, 3)


@pytest.mark.parametrize("version", DEFERRED_TRACER + MONITORING)
def test_each_way_to_start_a_program_is_covered(failstop, write_job, tmp_path, version):
    python, source = get_python(version), JOBS["after-an-import"]
    path = write_job(source)
    subprocess.run([python, "-c", f"import py_compile; py_compile.compile('{path}', '{path}c')"], check=True)
    for arguments in (["-c", source], ["-m", "job"], [f"{path}c"]):
        assert count_calls(failstop, [python, *arguments], cwd=tmp_path) == 3, arguments


@pytest.mark.parametrize("version", DEFERRED_TRACER + MONITORING)
def test_a_function_that_is_loaded_before_the_job_starts_is_counted(failstop, write_job, version):
    python = get_python(version)
    assert count_calls(failstop, [python, write_job("import os\nos.getenv('A'); os.getenv('B')")], "os.getenv") == 2
    job = [python, write_job("import defining\ndefining.work(); defining.work()")]
    assert count_calls(failstop, job, preload=["defining"]) == 2


@pytest.mark.parametrize("version", PLAIN_TRACER + DEFERRED_TRACER + MONITORING)
def test_an_injected_exception_reaches_the_caller(failstop, write_job, version):
    path = write_job("""
        import unrelated
        def work(): print("entered")
        try: work()
        except RuntimeError as error: raise SystemExit("caught: " + str(error))
    """)
    result = failstop.check([get_python(version), path], inject="raise:call=work", error="caught: fault injected")
    assert "entered" not in read_log(result)


@pytest.mark.parametrize("version", DEFERRED_TRACER + MONITORING)
@pytest.mark.parametrize("job_name", ["after-an-import", "during-its-own-import"])
def test_an_import_before_the_definition_is_not_traced(failstop, write_job, version, job_name):
    result = failstop.check([get_python(version), write_job(JOBS[job_name])], inject="kill:call=work")
    assert read_log(result) == "traced: False\n"


@pytest.mark.parametrize("version", DEFERRED_TRACER)
def test_the_deferred_tracer_changes_neither_a_traceback_nor_the_loaded_modules(failstop, write_job, version):
    path = write_job("""
        import sys
        print(sorted(name for name in sys.modules if not name.startswith("failstop_")))
        import traceback
        try: import failing
        except ImportError: traceback.print_exc(file=sys.stdout)
        def work(): pass
        work()
    """)
    job = [get_python(version), path]
    assert read_log(failstop.check(job, inject="kill:call=work")) == read_log(failstop.check(job))


def test_calls_are_counted_beside_a_debugger_and_coverage(failstop, write_job):
    path = write_job("""
        import sys
        traced_names = []
        sys.settrace(lambda frame, event, argument: traced_names.append(frame.f_code.co_name))
        sys.monitoring.use_tool_id(sys.monitoring.DEBUGGER_ID, "debugger")
        sys.monitoring.use_tool_id(sys.monitoring.COVERAGE_ID, "coverage")
        def work(): pass
        work(); sys.monitoring.restart_events(); work(); work()
        assert traced_names == ["work"] * 3, traced_names
    """)
    assert count_calls(failstop, [sys.executable, path]) == 3


def test_the_tracer_is_used_if_no_tool_id_is_free(write_job):
    path = write_job("""
        import sys, failstop_calls
        for tool_id in range(6): sys.monitoring.use_tool_id(tool_id, "other")
        failstop_calls.watch_calls(["call:work"], print)
        def work(): yield 1; yield 2
        list(work())
    """)
    env = {"PYTHONPATH": str(CHECKOUT / "harness" / "failstop" / "probe")}
    assert subprocess.check_output([sys.executable, path], env=env, text=True) == "call:work\n"


def test_a_function_of_the_probe_is_not_counted(failstop, write_job):
    path = write_job("import failstop_probe\ndef get_rank(): failstop_probe.get_rank()\nget_rank()")
    assert count_calls(failstop, [sys.executable, path], "get_rank") == 1
