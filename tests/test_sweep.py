"""`failstop sweep` on real jobs that need only the standard library."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect, sync_playwright

from failstop.model.errors import UsageError
from failstop.runner.planner import find_free_port
from support import ReadyPipe, format_verdict, get_arm_python
from test_page import BROWSER_PATH

# Two ranks exchange a byte in each step. Arguments: the port or "env", the output directory, and flags.
EXCHANGE_JOB = """
import os, signal, socket, sys, time
port = int(os.environ["MASTER_PORT"] if sys.argv[1] == "env" else sys.argv[1])
if os.environ["RANK"] == "0":
    peer = socket.create_server(("127.0.0.1", port)).accept()[0]
else:
    while (peer := socket.socket()).connect_ex(("127.0.0.1", port)):
        time.sleep(0.01)
peer.settimeout(30 if "--no-timeout" in sys.argv else 0.5)
with open(os.path.join(sys.argv[2], "state"), "w") as file:
    file.write("started")
def exchange():
    peer.send(b"x")
    if not peer.recv(1):
        sys.exit("Connection closed by peer")
def wait_in_cleanup():
    signal.pause()
try:
    for step in range(20):
        exchange()
        if step == 1:
            print("step", step)
        time.sleep(0.02)
except RuntimeError:
    if "--hang-in-cleanup" in sys.argv:
        wait_in_cleanup()
    raise
"""
STEPPING_JOB = "for step in range(10): print('step', step); time.sleep(0.1)"


@pytest.fixture
def sweep_job(cli, tmp_path):
    """Calls `failstop sweep`, and returns the completed process with the stored runs by their cell's name."""

    def run(*arguments, **options):
        completed = cli("sweep", f"--json={tmp_path}/sweep.json", *arguments, **options)
        assert (tmp_path / "sweep.json").exists(), completed.stderr
        runs = json.loads((tmp_path / "sweep.json").read_text())["runs"]
        completed.runs = {run["id"].removeprefix("job/"): run for run in runs}
        completed.verdicts = {
            name: " ".join([run["outcome"], *run["findings"]]) for name, run in completed.runs.items()
        }
        return completed

    return run


@pytest.fixture(scope="module")
def failed_sweep(tmp_path_factory):
    """The directory of a sweep whose job hangs in its cleanup after an exception, and the completed process."""
    directory = tmp_path_factory.mktemp("sweep")
    (directory / "job.py").write_text(EXCHANGE_JOB)
    options = ["--name=job", "--fault=raise", "--fault=SIGKILL", "--ranks=2", "--progress=step", "--within=2"]
    command = [sys.executable, "job.py", "env", "{output_directory}", "--hang-in-cleanup"]
    completed = subprocess.run(
        [sys.executable, "-m", "failstop", "sweep", *options, "-n", "auto", "--json=sweep.json", "--", *command],
        cwd=directory,
        capture_output=True,
        text=True,
    )
    completed.runs = {run["id"]: run for run in json.loads((directory / "sweep.json").read_text())["runs"]}
    return directory, completed


def test_a_sweep_stores_one_run_for_each_cell(failed_sweep):
    directory, completed = failed_sweep
    assert {run_id: run["findings"] for run_id, run in completed.runs.items()} == {
        "job/raise/rank0/train": ["hang"],
        "job/raise/rank1/train": ["hang"],
        "job/kill/rank0/train": [],
        "job/kill/rank0/exit": [],
        "job/kill/rank1/train": [],
        "job/kill/rank1/exit": [],
    }
    assert completed.returncode == 1
    assert len(list(directory.glob("failstop-results/*/*/result.json"))) == len(completed.runs)


def test_the_output_has_progress_a_grid_and_one_group_for_one_defect(failed_sweep):
    output = failed_sweep[1].stdout
    assert "6 cells, overlapping" in output
    assert "Estimate: " in output
    assert "[6/6] " in output
    assert ["fault", "train", "exit"] in [line.split() for line in output.splitlines()]
    assert "1. hang: after its fault, a rank waits in wait_in_cleanup at job.py:" in output
    assert "cells:    raise/rank0/train, raise/rank1/train" in output
    assert "\n2. " not in output


def test_only_a_violation_keeps_its_output_directory(failed_sweep):
    kept = {path.parents[1].name for path in failed_sweep[0].glob("failstop-results/*/*/failstop-output/state")}
    assert kept == {"raise.rank0.train", "raise.rank1.train"}


def test_the_repeat_command_supersedes_its_cell_in_the_grid(failed_sweep, cli, tmp_path):
    directory, completed = failed_sweep
    stored = json.loads((directory / "sweep.json").read_text()) | {"written": "2000-01-01T00:00:00Z"}
    (tmp_path / "sweep.json").write_text(json.dumps(stored))
    (tmp_path / "job.py").write_text(EXCHANGE_JOB.replace("signal.pause()", "pass"))
    program, subcommand, *arguments = shlex.split(completed.runs["job/raise/rank1/train"]["repeat"])
    assert (program, cli(subcommand, "--json=rerun.json", *arguments).returncode) == ("failstop", 0)
    output = cli("report", "sweep.json", "rerun.json").stdout
    assert "cells:    raise/rank0/train\n" in output
    assert "Cells of job: 5 held, 1 violated." in output
    assert "New fixes (1)" in cli("report", "rerun.json", "--since=sweep.json").stdout


def test_markdown_and_junit_show_the_sweep(failed_sweep, cli, tmp_path):
    cli("report", failed_sweep[0] / "sweep.json", "--markdown=report.md", "--junit=report.xml")
    markdown = (tmp_path / "report.md").read_text()
    assert "| fault | train | exit |" in markdown
    assert "| `raise rank1` | `VIOLATED: hang, > 2 s` |  |" in markdown
    assert f"  - Repeat: `{failed_sweep[1].runs['job/raise/rank0/train']['repeat']}`" in markdown
    [suite] = ElementTree.parse(tmp_path / "report.xml").getroot()
    assert (suite.get("name"), suite.get("tests"), suite.get("failures")) == ("job", "6", "2")


@pytest.mark.skipif(not BROWSER_PATH, reason="needs Chromium")
def test_the_page_has_the_grid_and_the_groups(failed_sweep, cli, tmp_path):
    cli("report", failed_sweep[0] / "sweep.json", "--html=report.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER_PATH).new_page()
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator(".sweep thead th")).to_have_text(["", "train", "exit"])
        expect(page.locator(".sweep tbody th")).to_have_text(["raise rank0", "raise rank1", "kill rank0", "kill rank1"])
        expect(page.locator(".causes li")).to_contain_text(["wait_in_cleanup"])
        page.locator(".causes .chip").first.click()
        expect(page.locator("dialog")).to_contain_text("job/raise/rank0/train")


def test_a_known_failure_with_a_wildcard_passes(sweep_job, script, tmp_path):
    (tmp_path / "known.toml").write_text(
        '[[breach]]\nruns = ["job/SIGTERM/*"]\nshows = ["false-success", "wrong-error"]\nreason = "x"'
    )
    command = script(f"signal.signal(signal.SIGTERM, lambda *_: os._exit(0))\n{STEPPING_JOB}\ntime.sleep(1)")
    completed = sweep_job("--name=job", "--fault=TERM", "--progress=step", "--known=known.toml", "--", *command)
    assert (completed.verdicts, completed.returncode) == (
        {"SIGTERM/main/train": "violated false-success wrong-error"},
        0,
    )
    assert "known: false-success" in completed.stdout


def test_a_job_that_fails_with_no_fault_is_the_only_run(sweep_job, script):
    completed = sweep_job("--name=job", "--", *script("raise KeyError('shard')"))
    assert (completed.verdicts, completed.returncode) == ({"job": "violated wrong-status"}, 1)
    assert "KeyError: 'shard'" in completed.stdout
    assert "does not hold with no fault" in completed.stdout


def test_a_program_in_another_language_gets_faults_at_times(sweep_job):
    completed = sweep_job("--name=job", "--fault=kill", "--fault=raise", "--fault=freeze", "--", "sleep", "0.8")
    assert completed.verdicts == {"kill/main/first-step": "held", "kill/main/train": "held"}
    assert "--inject=kill:after=0." in completed.runs["kill/main/train"]["repeat"]
    assert "Does not apply: raise: it needs a Python process that loads the probe." in completed.stdout
    assert "Does not apply: freeze: it needs two ranks or more." in completed.stdout


def test_a_job_that_finishes_before_it_can_react_is_not_blamed(sweep_job, script):
    command = script(f"signal.signal(signal.SIGTERM, signal.SIG_IGN)\n{STEPPING_JOB}")
    completed = sweep_job("--name=job", "--fault=SIGTERM", "--fault=segv", "--progress=step", "--", *command)
    assert completed.verdicts == {"SIGTERM/main/train": "skipped", "segv/main/train": "held", "segv/main/exit": "held"}
    assert "so it did not have to react" in completed.stdout
    assert completed.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--inject=kill"], "takes no --inject or --fault-line"),
        (["--fault-line=x"], "takes no --inject or --fault-line"),
        (["--fault=kil"], "did you mean 'kill'?"),
        (["--fault=kill:rank=1"], "--fault takes a name"),
        (["--fault=SIGCHLD"], "need not end a process"),
        (["--fault=exit0"], "no fault of --fault applies to this job; exit0: it needs two ranks or more"),
        (["--status=0"], "status 0 is no failure"),
        (["--name", "x" * 65], "at most 64 characters"),
        (["-n", "many"], "'many' is not an integer above 0"),
    ],
)
def test_bad_input_is_refused(cli, arguments, message):
    completed = cli("sweep", *arguments, "--", "true")
    assert completed.returncode == 2
    assert message in completed.stderr


@pytest.mark.parametrize(
    ("port", "options", "expected_note"),
    [
        pytest.param("fixed", [], "overlapping, each with a private network", marks=pytest.mark.needs("namespaces")),
        ("fixed", ["--no-namespaces"], "one at a time, because the job always uses port {port}"),
        ("env", ["--no-namespaces"], "overlapping, each with its own MASTER_PORT"),
    ],
)
def test_overlapping_runs_share_no_port(sweep_job, script, port, options, expected_note):
    port = find_free_port() if port == "fixed" else port
    command = [*script(EXCHANGE_JOB), str(port), "{output_directory}"]
    options = [*options, "--name=job", "--fault=raise", "--ranks=2", "--progress=step", "-n4"]
    completed = sweep_job(*options, "--", *command)
    assert expected_note.format(port=port) in completed.stdout
    assert completed.verdicts == {"raise/rank0/train": "held", "raise/rank1/train": "held"}
    assert "Repeating" not in completed.stdout


@pytest.mark.needs("namespaces")
def test_a_job_that_needs_a_server_keeps_the_network(sweep_job, script):
    with socket.create_server(("127.0.0.1", 0), backlog=16) as server:
        command = script(f"import socket; socket.create_connection({server.getsockname()}).close()\n{STEPPING_JOB}")
        completed = sweep_job("--name=job", "--fault=raise", "--progress=step", "-n2", "--", *command)
    assert "each with its own MASTER_PORT" in completed.stdout
    assert completed.verdicts == {"raise/main/train": "held"}


def test_a_violation_that_a_shared_file_causes_is_not_reported(sweep_job, script):
    source = """
        import fcntl
        lock = open("job.lock", "w")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
        else:
            signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.7), os._exit(143)))
        print("step")
        time.sleep(1)
    """
    options = ["--name=job", "--fault=SIGTERM", "--progress=step", "--repeat=2", "-n2"]
    completed = sweep_job(*options, "--", *script(source))
    assert "job.lock changed during that run" in completed.stdout
    assert completed.verdicts == {"SIGTERM/main/train[1]": "held", "SIGTERM/main/train[2]": "held"}


def test_an_interruption_keeps_the_finished_cells(script, tmp_path):
    ready = ReadyPipe(tmp_path / "ready")
    source = f"""
        def wait_for_ever(*_):
            open({str(ready.path)!r}, "w").write("signalled")
            signal.pause()
        signal.signal(signal.SIGTERM, wait_for_ever)
    """
    options = ["--name=job", "--fault=raise", "--fault=SIGTERM", "--fault=kill", "--progress=step", "--json=sweep.json"]
    command = [sys.executable, "-m", "failstop", "sweep", *options, *script(textwrap.dedent(source) + STEPPING_JOB)]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        ready.wait()
        os.kill(process.pid, signal.SIGTERM)
        output = process.communicate()[0]
    stored = json.loads((tmp_path / "sweep.json").read_text())
    assert (process.returncode, stored["interrupted"]) == (-signal.SIGTERM, True)
    assert [run["outcome"] for run in stored["runs"]] == ["held", "error"]
    assert "Cells of job: 1 held, 1 error." in output


def test_the_fixture_returns_the_cells_and_fails_with_the_grid(failstop, script, tmp_path):
    command = script(f"try:\n    {STEPPING_JOB}\nexcept RuntimeError:\n    pass")
    results = failstop.check_sweep(command, fault="kill", progress="step", jobs="auto", cwd=tmp_path)
    assert [format_verdict(result) for result in results] == ["held", "held"]
    assert Path(results[0].folder).name == "kill.main.train"
    with pytest.raises(pytest.fail.Exception, match=r"(?s)raise main +VIOLATED: false-success.*catches the exception"):
        failstop.check_sweep(command, fault="raise", progress="step", cwd=tmp_path)
    with pytest.raises(UsageError, match="jobs must be at least 1, or 'auto'"):
        failstop.sweep(command, jobs=0)


def test_graceful_applies_to_sigterm_and_its_proof_is_not_needed_without_a_fault(sweep_job, script):
    command = script(f"signal.signal(signal.SIGTERM, lambda *_: (print('saved'), sys.exit()))\n{STEPPING_JOB}")
    options = ["--name=job", "--fault=SIGTERM", "--fault=raise", "--progress=step", "--graceful", "--proof=saved"]
    completed = sweep_job(*options, "--", *command)
    assert completed.verdicts == {"SIGTERM/main/train": "held", "raise/main/train": "held"}
    assert [run["contract"]["type"] for run in completed.runs.values()] == ["graceful", "fails"]


@pytest.mark.parametrize(("flag", "expected_verdict"), [("--replace", "held"), ("--keep", "violated hang")])
def test_a_server_that_never_ends_has_to_survive_its_worker(sweep_job, script, flag, expected_verdict):
    source = """
        import multiprocessing
        def serve(parent_pid):
            while os.getppid() == parent_pid:
                print("served")
                time.sleep(0.05)
        while True:
            worker = multiprocessing.get_context("fork").Process(target=serve, args=(os.getpid(),))
            worker.start()
            worker.join()
            if "--replace" not in sys.argv:
                signal.pause()
    """
    options = ["--name=job", "--fault=kill", "--survives", "--progress=served", "--stall=1", "--within=1.5"]
    completed = sweep_job(*options, "--", *script(source), flag)
    assert completed.verdicts == {"kill/main/train": "held", "kill/worker/train": expected_verdict}


def test_a_shell_that_ignores_the_death_of_its_child_is_reported(sweep_job):
    completed = sweep_job("--name=job", "--fault=kill", "--", "sh", "-c", "sleep 1 & wait")
    assert completed.verdicts["kill/child/train"] == "violated false-success wrong-error"
    assert "exits with status 0 although a child process has died" in completed.stdout


@pytest.mark.runtimes
def test_the_phases_of_a_torch_job_come_from_its_events(failstop, script, tmp_path):
    source = """
        import torch
        model = torch.nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for batch in torch.utils.data.DataLoader(torch.ones(12, 1), num_workers=1, multiprocessing_context="fork"):
            model(batch).sum().backward()
            optimizer.step()
        torch.save(model.state_dict(), os.path.join(sys.argv[1], "model.pt"))
    """
    command = [*script(source, python=get_arm_python("torchrun[control]")), "{output_directory}"]
    results = failstop.sweep(command, fault="raise", name="job", preload=["torch", "torch._dynamo"], cwd=tmp_path)
    assert {result.id: format_verdict(result) for result in results} == {
        f"job/raise/main/{phase}": "held" for phase in ("first-step", "train", "save")
    }
