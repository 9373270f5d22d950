"""failstop resume, on jobs that need only the standard library."""

import json
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from failstop.analysis.results import judge_again
from failstop.catalogue.selection import CaseSelection
from failstop.model.errors import UsageError
from failstop.runner.admission import AdmissionController
from support import CHECKOUT, ReadyPipe, create_tag, find_pids_by_tag, format_verdict, get_arm_python

pytestmark = pytest.mark.needs("seccomp")

SAVER = [sys.executable, str(CHECKOUT / "tests" / "data" / "saver.py"), "{output_directory}"]


def list_findings(results):
    assert all(run.judged for run in results.runs), [run.summary for run in results.runs]
    return sorted({finding for run in results.runs for finding in run.findings})


@pytest.mark.parametrize("compare", ["^digest", "^step", r"weight (?P<value>\d+)"])
@pytest.mark.parametrize("jobs", [1, 2])
def test_an_atomic_saver_holds_and_equivalent_states_are_tested_once(failstop, compare, jobs):
    results = failstop.check_resume(SAVER, compare=compare, jobs=jobs)
    assert results.resume.state_count == results.resume.covered_count == 25  # 3 times 8, and the empty one
    assert len(results.runs) <= 4 * jobs
    assert (results.resume.windows, results.resume.notes) == ((), ())


@pytest.mark.parametrize(
    ("mistake", "finding", "window"),
    [
        ("in-place", "resume-failed", "from the creation of checkpoint.json until a write to checkpoint.json"),
        ("exclusive", "resume-failed", "from the creation of checkpoint.tmp until the rename of checkpoint.tmp to"),
        ("momentum", "resume-diverged", "from the rename of checkpoint.tmp to checkpoint.json until the rename of"),
        ("two-files", "resume-diverged", "from the rename of checkpoint.tmp to checkpoint.json until the rename of"),
        ("delete-first", "checkpoint-lost", "from the unlink of checkpoint.json until the rename of checkpoint.tmp"),
        ("swallow", "checkpoint-lost", "from the truncation of checkpoint.json until a write to checkpoint.json"),
    ],
)
def test_each_mistake_is_a_confirmed_window(failstop, mistake, finding, window):
    results = failstop.resume([*SAVER, mistake], compare="^digest")
    assert list_findings(results) == [finding]
    assert results.resume.windows[0].description.startswith(window)
    assert {window.confirmation for window in results.resume.windows} == {"confirmed"}
    assert [judge_again(run).findings for run in results.runs] == [run.findings for run in results.runs]


@pytest.mark.parametrize(
    "copy",
    [
        "shutil.copy(source, target)",
        "subprocess.run(['cp', source, target], check=True)",
        "target.write_bytes(source.read_bytes())",
        "subprocess.run(['dd', f'if={source}', f'of={target}', 'bs=2000'], check=True)",
    ],
)
def test_restoring_a_backup_loses_no_checkpoint(failstop, script, copy):
    job = f"""
        import shutil, subprocess
        from pathlib import Path
        latest, backup, temporary = (Path(sys.argv[1], name) for name in ("latest", "backup", "temporary"))
        def copy_file(source, target): {copy}
        if backup.exists() and not latest.read_text(): copy_file(backup, latest)
        first_step = int(latest.exists() and latest.read_text() or 0) + 1
        for step in range(first_step, 4):
            if step > 1: copy_file(latest, temporary); os.replace(temporary, backup)
            latest.write_text(str(step).ljust(4000))
    """
    results = failstop.check_resume([*script(job), "{output_directory}"])
    assert not any(note.startswith("checkpoint-lost") for note in results.resume.notes)


def test_a_job_with_no_checkpoint_yet_has_none_to_lose(failstop, script):
    job = """
        from pathlib import Path
        started, checkpoint = Path(sys.argv[1], "started"), Path(sys.argv[1], "checkpoint")
        if started.exists() and not checkpoint.exists(): Path(sys.argv[1], "crash.log").write_text("x" * 4000)
        started.touch()
        if not checkpoint.exists(): checkpoint.write_text("x" * 4000)
    """
    assert not failstop.check_resume([*script(job), "{output_directory}"]).resume.windows


def test_kills_and_restarts_share_one_fork_server(failstop, tmp_path):
    import_log = tmp_path / "imports.log"
    (tmp_path / "counted.py").write_text(f"with open({str(import_log)!r}, 'a') as log: print('imported', file=log)")
    results = failstop.resume([*SAVER, "in-place"], preload=["counted"], env={"PYTHONPATH": str(tmp_path)}, jobs=1)
    assert len(results.resume.windows) > 1
    assert {window.confirmation for window in results.resume.windows} == {"confirmed"}
    assert import_log.read_text().count("imported") == 2  # the recording has a filter, and so a server, of its own


@pytest.mark.needs("ptrace")
def test_the_command_reports_the_window_the_writer_and_the_error(cli, tmp_path):
    completed = cli("resume", "--json=out.json", "--", *SAVER, "in-place")
    stored = json.loads((tmp_path / "out.json").read_text())
    assert completed.returncode == 1, completed.stderr
    assert "restart: JSONDecodeError: " in completed.stdout
    assert "write_in_parts (" in completed.stdout
    assert "not checked: resume-diverged: no --compare was given" in completed.stdout
    assert len(stored["runs"]) == stored["resume"]["tested_count"] <= stored["resume"]["state_count"]
    assert all("resume-diverged" in run["unchecked"] for run in stored["runs"])
    assert not list(tmp_path.rglob("failstop-output"))
    assert cli(*shlex.split(stored["runs"][0]["repeat"])[1:]).returncode == 1
    report = cli("report", "out.json", "--check", "--markdown=out.md", "--html=out.html", "--junit=out.xml")
    assert report.returncode == 1
    for text in (report.stdout, (tmp_path / "out.md").read_text(), (tmp_path / "out.html").read_text()):
        assert "resume-failed from the creation of checkpoint.json" in text


def test_a_restart_that_hangs_has_failed(failstop):
    results = failstop.resume([*SAVER, "hang"], timeout=2, max_states=2)
    assert list_findings(results) == ["resume-failed"]
    assert "had not exited at the timeout" in results.resume.windows[0].errors[0]


def test_a_job_that_is_not_deterministic_is_not_blamed(failstop):
    results = failstop.check_resume([*SAVER, "unseeded"], compare="^digest")
    assert "the job is not deterministic" in results.resume.notes[0]
    assert all(run.unchecked.count("resume-diverged") == 1 for run in results.runs)


def test_a_limit_on_the_restarts_is_reported(failstop):
    results = failstop.resume(SAVER, max_states=1)
    assert [run.unchecked.count("crash-states") for run in results.runs] == [1]
    assert "of 25 were not tested, because --max-states is 1" in results.resume.notes[-1]


def test_the_restarts_use_the_resume_command(failstop):
    results = failstop.resume(SAVER, resume_command=shlex.join([*SAVER, "exclusive"]))
    assert list_findings(results) == ["resume-failed"]


def test_a_restart_that_exits_at_once_has_diverged(failstop):
    results = failstop.resume(SAVER, compare="^step", resume_command="test -d {output_directory}")
    assert "did not print" in results.runs[0].details[0]


def test_a_checkpoint_may_contain_the_path_of_its_directory(failstop):
    job = "cd $0; test -L last && exec cat last; echo 7 > model; ln -s $0/model last; cat last"
    failstop.check_resume(["sh", "-c", job, "{output_directory}"], compare="7", jobs=2)


def test_a_job_may_rename_its_checkpoint_in_from_outside(failstop, script):
    job = script("""
        with open(sys.argv[1] + ".new", "w") as file: file.write("weights")
        os.replace(sys.argv[1] + ".new", sys.argv[1] + "/model")
    """)
    assert failstop.check_resume([*job, "{output_directory}"], jobs=2).resume.state_count == 2


def test_concurrent_restarts_that_disturb_each_other_give_no_finding(failstop, tmp_path):
    job = f"mkdir {tmp_path}/lock || exit 1; sleep 0.3; rmdir {tmp_path}/lock; exec {shlex.join(SAVER)}"
    assert not failstop.check_resume(["sh", "-c", job], compare="^digest", jobs=2).resume.notes


def test_a_finding_that_a_real_kill_does_not_reproduce_is_an_error(failstop, script, tmp_path):
    """The job keeps a copy of its state outside its directory, so a restored directory does not match it."""
    job = script("""
        import pathlib
        inside, outside = pathlib.Path(sys.argv[1], "step"), pathlib.Path(sys.argv[2])
        if inside.exists():
            sys.exit(os.readlink(inside.with_name("run")) != outside.read_text())
        outside.write_text(token := os.urandom(8).hex())
        inside.with_name("run").unlink(missing_ok=True); inside.with_name("run").symlink_to(token); inside.touch()
    """)
    results = failstop.resume([*job, "{output_directory}", tmp_path / "token"], jobs=1)
    assert [window.confirmation for window in results.resume.windows] == ["refuted"]
    assert {format_verdict(run) for run in results.runs} == {"held", "error"}


def test_a_crash_between_the_saves_of_two_ranks(failstop, script):
    """Rank 0 takes its own shard for a complete checkpoint. A restart saves nothing, so that it has no race."""
    source = """
        import pathlib
        rank, shards = int(os.environ["RANK"]), [pathlib.Path(sys.argv[1], f"shard{rank}") for rank in range(2)]
        if "--resume" in sys.argv:
            sys.exit(shards[0].exists() and shards[rank].read_text() != "")
        while rank == 1 and not shards[0].exists(): time.sleep(0.01)
        shards[rank].touch()
    """
    job = [*script(source), "{output_directory}"]
    results = failstop.resume(job, ranks=2, resume_command=shlex.join([*job, "--resume"]))
    [window] = results.resume.windows
    assert (window.description, window.confirmation) == (
        "from the creation of shard0 until the creation of shard1",
        "confirmed",
    )
    assert [run.root_cause.rank for run in results.runs if run.findings] == [1]


@pytest.mark.parametrize(
    ("command", "options", "expected_message"),
    [
        ("exit 4", {}, "the uninterrupted run did not complete: the main process exited with status 4"),
        ("true", {}, "the job wrote nothing to its output directory"),
        ("touch $0/model", {"compare": "loss"}, "no line of the uninterrupted run matches /loss/"),
    ],
)
def test_a_job_that_cannot_be_checked_is_an_error(failstop, command, options, expected_message):
    [run] = failstop.resume(["sh", "-c", command, "{output_directory}"], **options).runs
    assert (run.outcome, run.findings) == ("error", [])
    assert run.summary.startswith(expected_message)


@pytest.mark.parametrize(
    ("command", "options", "expected_message"),
    [
        (SAVER[:2], {}, "the command has no {output_directory}"),
        (SAVER, {"resume_command": "true"}, "--resume-command has no {output_directory}"),
        (SAVER, {"resume_command": "sh -c '"}, "cannot be split"),
        (SAVER, {"compare": "("}, "--compare is not a regular expression"),
        (SAVER, {"inject": "kill:after=1"}, "leave out --inject"),
        (SAVER, {"max_states": 0}, "at least 1"),
    ],
)
def test_wrong_usage(failstop, command, options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        failstop.resume(command, **options)


def test_a_known_failure_is_listed_by_the_name_of_the_job(cli, tmp_path):
    (tmp_path / "known.toml").write_text('[[breach]]\nruns = ["saver"]\nshows = ["resume-failed"]\nreason = "in place"')
    completed = cli("resume", "--name=saver", "--known=known.toml", "--", *SAVER, "in-place")
    assert (completed.returncode, "known: in place" in completed.stdout) == (0, True)


CASE = """
from failstop.model import Arm, Case, Completes, Job, Kind, Realism, ResumeFailed, Resumes
from failstop.stock import cpython

PYTHON, SAVE = cpython("3.11.7"), "saver.py {output_directory}"
MARKED = Job(SAVE, fault_line="^step 2")
case = Case(
    claim="The job resumes.", source="https://example.org", package="python", kind=Kind.RESTART, realism=Realism.REAL,
    job=Job(SAVE),
    expect=Resumes(within=5, proof="^digest", compare="^digest"),
    arms={
        "reported": Arm(PYTHON, job=Job(SAVE + " in-place"), shows=ResumeFailed(output="JSONDecode")),
        "fixed": Arm(PYTHON, cures="reported"),
        "not_fixed": Arm(PYTHON, job=Job(SAVE + " momentum"), cures="reported"),
        "control": Arm(PYTHON, job=MARKED, expect=Completes(within=5, proof="^digest")),
    },
)
"""


@pytest.fixture
def case_directory(tmp_path):
    (directory := tmp_path / "cases" / "saver").mkdir(parents=True)
    (directory / "case.py").write_text(CASE)
    (directory / "saver.py").write_text(Path(SAVER[1]).read_text())
    return directory


@pytest.mark.runtimes
@pytest.mark.usefixtures("case_directory")
def test_a_case_can_declare_the_contract(cli, tmp_path):
    completed = cli("repro", "--cases=cases", "saver", "--json=out.json")
    runs = json.loads((tmp_path / "out.json").read_text())["runs"]
    assert {run["id"]: (run["findings"], run["expected"]) for run in runs} == {
        "saver[reported]": (["resume-failed"], True),
        "saver[fixed]": ([], True),
        "saver[not_fixed]": (["resume-diverged"], False),
        "saver[control]": ([], True),
    }, completed.stdout


@pytest.mark.runtimes
def test_an_arm_is_admitted_once_for_all_its_restarts(session, case_directory, monkeypatch):
    admissions, admit_run = [], AdmissionController.admit_run

    def record_admission(*arguments):
        admissions.append(arguments)
        return admit_run(*arguments)

    monkeypatch.setattr(AdmissionController, "admit_run", record_admission)
    selection = CaseSelection(names=("saver[reported]", "saver[fixed]"), private_directories=(case_directory.parent,))
    results = list(session.run_specs(selection.select_specs(), max_concurrency=None))
    assert ([result.expected for result in results], len(admissions)) == ([True, True], 2)


@pytest.mark.runtimes
def test_an_interrupted_arm_has_no_verdict(tmp_path, case_directory):
    ready = ReadyPipe(tmp_path / "ready")
    blocking_restart = f"if path.exists(): open({str(ready.path)!r}, 'w').write('\\n'); signal.pause()\n"
    source = Path(SAVER[1]).read_text().replace("state = load_state()\n", f"{blocking_restart}state = load_state()\n")
    (case_directory / "saver.py").write_text(source)
    command = [sys.executable, "-m", "failstop", "repro", "--cases=cases", "saver[reported]", "--json=out.json"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        ready.wait()
        process.terminate()
        stdout, _ = process.communicate()
    [run] = json.loads((tmp_path / "out.json").read_text())["runs"]
    assert run["outcome"] == "error", stdout
    assert "the check was interrupted" in run["summary"]


@pytest.mark.runtimes
@pytest.mark.timeout(3600)
def test_a_torch_job_with_a_store_is_observed_completely(failstop, script):
    source = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        path = sys.argv[1] + "/model.pt"
        if os.path.exists(path): torch.load(path)
        else: torch.save(torch.ones(100_000), path + ".tmp"); os.replace(path + ".tmp", path)
        print("saved"); dist.destroy_process_group()
    """
    job = [*script(source, get_arm_python("ipex_spawn_kill[fixed]")), "{output_directory}"]
    report = failstop.check_resume(job, ranks=1, compare="saved", jobs=1, env={"GLOO_SOCKET_IFNAME": "lo"}).resume
    assert (report.tested_count, report.notes) == (2, ())
    assert report.state_count > 3


DIRECTORY_SAVER = """
    import pathlib
    root = pathlib.Path(sys.argv[1])
    last_step = max(map(int, os.listdir(root)), default=0)
    if last_step: os.listdir(root / str(last_step)); (root / str(last_step) / "state").stat()
    for step in range(last_step + 1, 3):
        (root / str(step)).mkdir()
        for name in [*"abcdefghij", "state"]: (root / str(step) / name).write_text(name)
"""


def test_the_states_between_two_failures_of_one_save_are_inferred(failstop, script):
    results = failstop.resume([*script(DIRECTORY_SAVER), "{output_directory}"], jobs=1)
    report = results.resume
    assert [window.description for window in report.windows] == [
        f"from the mkdir of {step} until the creation of {step}/state" for step in (1, 2)
    ]
    assert report.covered_count + report.inferred_count == report.state_count == 47
    assert report.tested_count <= 9


def test_saves_in_one_directory_are_not_taken_for_one(failstop):
    job = f"mkdir -p $0/checkpoints; exec {shlex.join(SAVER[:2])} $0/checkpoints in-place"
    assert failstop.resume(["sh", "-c", job, "{output_directory}"]).resume.window_count == 3


def test_a_job_that_ignores_its_checkpoints_has_none_to_lose(failstop):
    results = failstop.check_resume(["sh", "-c", "echo 1 > $0/a; echo 2 > $0/b", "{output_directory}"])
    assert "checkpoint-lost: no restart did less work" in results.resume.notes[-1]


@pytest.mark.parametrize("blocks_at", ["uninterrupted", "restart"])
def test_an_interrupted_check_leaves_no_process_no_directory_and_no_green_report(cli, tmp_path, blocks_at):
    ready, tag = ReadyPipe(tmp_path / "ready"), create_tag()
    condition = "true" if blocks_at == "uninterrupted" else "test -s $0/model"
    job = f"if {condition}; then echo > {ready.path}; while :; do sleep 1; done; fi; echo 1 > $0/model"
    command = [sys.executable, "-m", "failstop", "resume", "--", "sh", "-c", job, "{output_directory}", tag]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        ready.wait()
        process.terminate()
        _, stderr = process.communicate()
    assert (process.returncode, "Traceback" in stderr) == (-signal.SIGTERM, False), stderr
    assert not find_pids_by_tag(tag)
    assert not list(tmp_path.rglob("failstop-output"))
    assert cli("report", "failstop-results", "--check").returncode == 3
