"""The contracts Graceful and Survives, on correct jobs and on their faulty variants."""

import signal
import sys
from dataclasses import replace

import pytest

from failstop.analysis.results import judge_again
from failstop.model import Arm, Case, Completes, Environment, Graceful, Hang, Job, Kind, Realism, Survives
from failstop.model.errors import UsageError
from failstop.model.user_job import UserJob
from failstop.reports.compliance import describe_compliance
from failstop.reports.evidence import explain_result
from failstop.workflows.verify_job import _remove_fault
from support import format_verdict

TRAINER = """
    received = []
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda number, _: received.append(number))
    def save(): print("saved", flush=True)
    def step():
        print("step", flush=True)
        time.sleep(0.02)
    save()
    while True:
        step()
        if received:
            exec(sys.argv[1] if received.pop() == signal.SIGTERM else sys.argv[2])
"""
PREFORK_SERVER = """
    import socket
    listener = socket.create_server(("127.0.0.1", 0))
    def start_worker():
        if os.fork() == 0:
            while True:
                with listener.accept()[0] as connection:
                    connection.sendall(b"reply")
    def send_requests():
        while True:
            with socket.create_connection(listener.getsockname()) as connection:
                try:
                    if connection.recv(5):
                        print("served", flush=True)
                except ConnectionError:
                    continue
            time.sleep(0.02)
    start_worker()
    threading.Thread(target=send_requests, daemon=True).start()
    while True:
        os.wait()
        exec(sys.argv[1])
"""
SURVIVES = {"survives": True, "within": 0.5, "stall": 1.5}


@pytest.mark.parametrize(
    ("reaction", "expected"),
    [
        ("save(); sys.exit(0)", "held"),
        ("save(); sys.exit(143)", "held"),
        ("save(); signal.signal(15, signal.SIG_DFL); signal.raise_signal(15)", "held"),
        ("sys.exit(0)", "violated false-success"),  # its only proof precedes the signal
        ("sys.exit(143)", "violated false-success"),
        ("save(); sys.exit(1)", "violated wrong-status"),
        ("save(); sys.exit(130)", "violated wrong-status"),
        ("save()", "violated hang"),
        ("save(); subprocess.Popen(['sleep', '60']); sys.exit(0)", "violated orphans"),
    ],
)
def test_graceful_exit(failstop, script, reaction, expected):
    options = {"graceful": True, "proof": "saved", "within": 1.5, "settle": 0.3}
    result = failstop.run([*script(TRAINER), reaction], inject="SIGTERM:call=step,nth=2", **options)
    assert format_verdict(result) == expected
    assert judge_again(result).findings == result.findings
    assert "exits within 1.5 s of SIGTERM" in explain_result(result)


@pytest.mark.parametrize(
    ("rank_status", "launcher_status", "status", "expected"),
    [
        (0, 0, None, "held"),
        (0, 1, None, "violated wrong-status"),
        (0, 1, 1, "held"),
        (0, 143, 0, "violated wrong-status"),
        (3, 1, 1, "violated wrong-status"),
        (3, 0, None, "violated false-success"),
    ],
)
def test_graceful_exit_under_a_launcher(failstop, script, rank_status, launcher_status, status, expected):
    launcher = ["sh", "-c", f'RANK=0 "$@"; exit {launcher_status}', "sh"]
    command = [*launcher, *script(TRAINER), f"save(); sys.exit({rank_status})"]
    result = failstop.run(command, inject="SIGTERM:rank=0,call=step", graceful=True, proof="saved", status=status)
    assert format_verdict(result) == expected


def test_graceful_exit_after_an_earlier_signal(failstop, script):
    injections = ["SIGUSR1:call=step,nth=2", "SIGTERM:call=step,nth=5"]
    result = failstop.check(
        [*script(TRAINER), "save(); sys.exit(0)", "save()"], inject=injections, graceful=True, proof="saved"
    )
    assert describe_compliance(result, result.record)["Exit seen"] == "the main process exited with status 0"


@pytest.mark.parametrize("contract", [{"graceful": True}, SURVIVES | {"progress": "step"}])
def test_program_that_has_ended_needs_no_proof(failstop, script, contract):
    command = script("signal.signal(signal.SIGTERM, lambda *_: None)")
    assert failstop.run(command, inject="SIGTERM:exit", proof="saved", **contract).outcome == "held"


@pytest.mark.parametrize(
    ("reaction", "proof", "expected"),
    [
        ("save()", "saved", "held"),
        ("save(); sys.exit(0)", "saved", "held"),
        ("step(); sys.exit(0)", None, "held"),
        ("pass", "saved", "violated false-success"),
        ("sys.exit(0)", "saved", "violated false-success"),
        ("save(); sys.exit(1)", "saved", "violated wrong-status"),
        ("step(); time.sleep(60)", None, "violated hang"),  # `within` ends before `stall` does
    ],
)
def test_trainer_survives_a_signal(failstop, script, reaction, proof, expected):
    command = [*script(TRAINER), "", reaction]
    result = failstop.run(command, inject="SIGUSR1:call=step,nth=2", progress="step", proof=proof, **SURVIVES)
    assert format_verdict(result) == expected
    assert judge_again(result).findings == result.findings


@pytest.mark.parametrize(("ending", "expected"), [("sys.exit(0)", "false-success"), ("time.sleep(60)", "hang")])
def test_progress_before_the_fault_is_no_evidence(failstop, script, ending, expected):
    command = script(f"signal.signal(10, lambda *_: None)\nprint('step')\ndef work(): {ending}\nwork()")
    result = failstop.run(command, inject="SIGUSR1:call=work", progress="step", **SURVIVES)
    assert result.findings == [expected]


def test_job_with_no_progress_at_all_hangs(failstop):
    result = failstop.run(["sleep", "60"], inject="SIGCHLD:after=0.1", progress="step", **SURVIVES)
    assert result.findings == ["hang"]


@pytest.mark.parametrize(
    ("reaction", "expected"),
    [("start_worker()", "held"), ("time.sleep(60)", "violated hang"), ("sys.exit(1)", "violated wrong-status")],
)
def test_server_survives_the_death_of_its_worker(failstop, script, reaction, expected):
    command = [*script(PREFORK_SERVER), reaction]
    result = failstop.run(command, inject="kill:worker=0,line=served", progress="served", **SURVIVES)
    assert format_verdict(result) == expected
    if expected == "held":
        assert "was sent SIGKILL; the job was still making progress" in result.summary
        assert result.record.progress_s >= result.record.fault.at_s + 0.5
        assert "served" in describe_compliance(result, result.record)["Progress seen"]


def test_command_line_stores_and_repeats_the_contract(run_job, cli, script, tmp_path):
    options = ["--survives", "--progress=step", "--stall=5", "--within=0.2", "--inject=SIGUSR1:call=step"]
    run = run_job(*options, "--", *script(TRAINER), "", "pass")
    assert (run["verdict"], run["contract"]["type"], run["record"]["ending"]) == ("held", "survives", "survived")
    assert "--survives" in run["repeat"]
    assert cli("report", tmp_path / "run.json").returncode == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"graceful": True, "survives": True}, "--graceful and --survives are different contracts"),
        ({"graceful": True, "recovers": True}, "--recovers and --graceful are different contracts"),
        ({"graceful": True, "inject": None}, "--graceful needs a signal"),
        ({"graceful": True, "inject": "raise"}, "needs a signal as the last injection, not raise"),
        ({"graceful": True, "inject": "kill"}, "no job can handle SIGKILL"),
        ({"graceful": True, "error": "x"}, "are for failures"),
        ({"survives": True}, "--survives needs evidence"),
        ({**SURVIVES, "progress": "x", "inject": None}, "--survives needs a fault"),
        ({**SURVIVES, "progress": "x", "status": 1}, "are for failures"),
    ],
)
def test_conflicting_options_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        UserJob([sys.executable], **{"inject": "SIGTERM"} | options)


def test_replaced_job_has_its_own_contract():
    job = UserJob([sys.executable], inject="SIGTERM", graceful=True, within=3)
    assert replace(job, inject="SIGUSR1").contract == Graceful(within=3, signal=signal.SIGUSR1)


@pytest.mark.parametrize(
    ("contract", "job_options", "message"),
    [
        (Graceful(within=5, proof="saved"), {}, None),
        (Survives(within=5), {"progress": "step", "stall": 5}, None),
        (Graceful(within=5), {}, "needs a contract with proof"),
        (Graceful(within=5, proof="saved", signal=signal.SIGINT), {}, "does not send"),
        (Survives(within=5), {}, "needs a job with progress="),
    ],
)
def test_case_declares_the_contract(contract, job_options, message):
    def declare_case():
        environment = Environment("python", python="3.11.7")
        arms = {
            "broken": Arm(environment, shows=Hang(output="step")),
            "fixed": Arm(environment, cures="broken"),
            "control": Arm(environment, job=Job("job.py"), expect=Completes(within=5, proof="done")),
        }
        job = Job("job.py", inject="SIGTERM", **job_options)
        labels = {"claim": "", "source": "", "package": "python", "kind": Kind.SIGNALS, "realism": Realism.INJECTED}
        return Case(job=job, expect=contract, arms=arms, **labels)

    if message:
        with pytest.raises(UsageError, match=message):
            declare_case()
    else:
        assert declare_case().expect == contract


@pytest.mark.parametrize("contract", [{"graceful": True}, SURVIVES | {"progress": "step"}])
def test_control_of_a_verification_must_only_complete(contract):
    job = UserJob([sys.executable], inject="SIGTERM", proof="saved", **contract)
    assert _remove_fault(job, ["true"]).contract == Completes(within=job.within)
