"""What a restart observes of the initial state, and which crash states that makes equivalent."""

import pytest

from failstop.model.file_watch import WatchMode
from file_watching import WatchedRuns, read_tree

pytestmark = pytest.mark.needs("seccomp")

INITIAL_STATE = "mkdir d; echo 1 > d/x; echo 2 > a; ln -s d/x link; ln -sfn $PWD/a ../outer"


@pytest.fixture
def runs(session, tmp_path):
    return WatchedRuns(session, tmp_path)


def group_states(store, accesses):
    """Number the distinct fingerprints in the order of their first states."""
    numbers = {}
    return [numbers.setdefault(value, len(numbers)) for value in store.compute_fingerprints(accesses)]


def test_each_call_observes_no_more_and_no_less_than_it_can(runs, script):
    expected_accesses = {
        "os.access('a', os.R_OK)": "existence a",
        "os.stat('a')": "existence a, size a",
        "os.path.exists('absent/x')": "existence absent",
        "open('link')": "content d/x, existence d, existence d/x, existence link",
        "open('../outer')": "content a, existence a",
        "open('/proc/self/cwd/a', 'a')": "content a, existence a",
        "os.readlink('link')": "existence link",
        "os.listdir('.')": "listing ",
        "os.stat('x', dir_fd=os.open('d', os.O_RDONLY))": "content d, existence d, existence d/x, size d/x",
        "open('a', 'w'); open('a'); os.stat('a')": "overwrite a",
        "open('t', 'w'); os.rename('t', 'a'); open('a'); os.path.exists('t')": "overwrite a, overwrite t",
        "open('new', 'x'); open('new')": "existence new",
        "os.unlink('a'); open('b', 'w'); open('b')": "existence a, overwrite b",
        "os.rename('a', 'b'); open('b')": "content a, existence a, overwrite b",
        "os.rename('d', 'e'); open('e/x')": "content d/x, existence d, existence d/x, existence e",
        "os.rename('d', '../moved')": "content d, content d/x, existence d, listing d",
        "os.mkdir('e'); os.listdir('e'); os.path.exists('e/x')": "existence e",
    }
    store = runs.record_states(INITIAL_STATE)
    actual_accesses = {}
    for statement in expected_accesses:
        accesses = runs.restart_job(script(f"os.chdir(sys.argv[1]); {statement}"), store, -1).accesses
        actual_accesses[statement] = ", ".join(sorted(f"{access.kind} {access.path}" for access in accesses))
    assert actual_accesses == expected_accesses


def test_a_temporary_file_that_is_only_overwritten_distinguishes_no_states(runs, script):
    job = script("""
        os.chdir(sys.argv[1])
        if os.path.exists("model"):
            open("model").read()
        for step in (b"11", b"22"):
            with open("tmp", "wb", buffering=0) as file:
                file.write(step)
                file.write(step)
            os.rename("tmp", "model")
    """)
    store = runs.record_states(job)
    activity = runs.restart_job(job, store, 2)
    assert group_states(store, activity.accesses) == [0] * 4 + [1] * 5
    assert activity.written_bytes == 8
    activity = runs.restart_job(job, store, 5)
    assert group_states(store, activity.accesses) == [0] * 4 + [1] * 4 + [2]
    assert activity.written_bytes == 4  # its first save equals the model that it has read


@pytest.mark.parametrize(
    ("statement", "expected_bytes"),
    [
        ("os.write(create('b'), read('a'))", 0),
        ("b = create('b'); [os.write(b, bytes([byte])) for byte in read('a')]; os.unlink('a')", 0),
        ("os.write(create('b'), read('a')); os.write(create('b'), b'new')", 3),
        ("b = create('b'); os.write(b, read('a')); os.write(b, b'new')", 5),
        ("b = create('b'); os.write(b, read('a')[:1]); os.write(b, b'x')", 2),
        ("os.write(create('b'), b'2\\n')", 2),
    ],
)
def test_only_a_whole_copy_of_a_file_that_was_read_is_not_counted(runs, script, statement, expected_bytes):
    job = script(f"""
        os.chdir(sys.argv[1])
        def create(path): return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        def read(path): return open(path, "rb").read()
        {statement}
    """)
    assert runs.restart_job(job, runs.record_states(INITIAL_STATE), -1).written_bytes == expected_bytes


def test_a_listing_distinguishes_names_but_not_content(runs):
    store = runs.record_states("mkdir d; echo 1 > d/x; echo 1 > a; rm a")
    assert group_states(store, runs.restart_job("echo *", store, 1).accesses) == [0, 1, 1, 1, 2, 2, 1]


def test_a_stat_distinguishes_which_file_is_newest(runs):
    store = runs.record_states(
        "echo 1 > a; echo 1 > b; touch -d 2001-01-01 a b; mkdir c; touch -d 2002-01-01 a; mkdir d"
    )
    groups = group_states(store, runs.restart_job("test a -nt b", store, -1).accesses)
    assert len(set(groups[-3:])) == 2
    assert groups[-1] == groups[-2]


def test_the_accesses_are_incomplete_once_a_job_can_evade_the_filter(runs, script):
    job = script("import ctypes; ctypes.CDLL(None).syscall(425, 0, None)  # io_uring_setup")
    activity = runs.restart_job(job, runs.record_states("true"), 0)
    assert activity.accesses is None
    assert activity.gaps == ["files may have been used through io_uring"]


@pytest.mark.needs("namespaces")
def test_a_backing_directory_behaves_like_the_directory_itself(runs, script):
    job = script("""
        import shutil
        assert open(sys.argv[1] + "/a").read() == "2\\n"
        shutil.rmtree(sys.argv[1])
        os.mkdir(sys.argv[1])
        with open("outside", "w") as file:
            file.write("new")
        os.replace("outside", sys.argv[1] + "/b")
    """)
    activity = runs.restart_job(job, runs.record_states(INITIAL_STATE), -1, is_mounted=True)
    assert {path: entry[0] for path, entry in read_tree(runs.backing_directory).items()} == {"b": b"new"}
    assert read_tree(runs.directory) == {}
    assert activity.written_bytes == 3


def test_a_backing_directory_without_namespaces_is_an_error(runs):
    watch = runs.build_watch(WatchMode.RESTART, backing_directory=str(runs.create_directory()))
    assert "needs a mount namespace" in runs.run_job("true", watch, namespaces=False).problem


@pytest.mark.parametrize("is_mounted", [False, pytest.param(True, marks=pytest.mark.needs("namespaces"))])
def test_warm_restarts_share_a_fork_server_but_not_their_accesses(runs, script, tmp_path, is_mounted):
    (tmp_path / "counted.py").write_text("print('imported', file=open('imports.log', 'a'))")
    job = script("""
        os.chdir(sys.argv[1])
        open("first" if os.access("first", os.R_OK) and not os.access("second", os.R_OK) else "second")
    """)
    store = runs.record_states("touch first second")
    for index, name in ((1, "first"), (2, "second"), (1, "first")):
        accesses = runs.restart_job(job, store, index, is_mounted, preload="counted", ranks=2).accesses
        assert [access.path for access in accesses if access.kind == "content"] == [name]
    assert (tmp_path / "imports.log").read_text() == "imported\n" * 2


def test_a_preloaded_module_may_not_use_the_directory(runs, script, tmp_path):
    (tmp_path / "reader.py").write_text("import os; os.listdir('output')")
    record = runs.run_job(script("pass"), runs.build_watch(WatchMode.RESTART), preload="reader")
    assert "a preloaded module uses the output directory" in record.problem
