"""The scorer of benchmarks/root_cause: what it hides from the analysis, and how it grades the answers."""

import signal
import sys
from copy import replace

import pytest

from failstop.catalogue import loader
from failstop.model.contracts import Fails
from failstop.model.events import ProcessExited, SignalSent
from failstop.model.faults import Trigger
from failstop.model.injection import parse_injection
from failstop.model.record import Fault, Memory, Process, Record, StopReason
from failstop.model.root_cause import CauseKind, RootCause
from failstop.runner.result_loader import read_results
from support import CHECKOUT

sys.path.append(str(CHECKOUT / "benchmarks" / "root_cause"))

from grading import grade_answer, hide_fault
from labels import DIRECTORY, AcceptedCause, Label, derive_injection_label, load_arm_labels, load_jobs
from score import score_runs

LAUNCHER, RANK_0, WRAPPER, RANK_1, WORKER = range(10, 15)


def build_record(spec, target, launcher_command="python -m launcher"):
    return Record(
        trigger=Trigger.MARK,
        ending=StopReason.EXITED,
        memory=Memory(),
        injections=(parse_injection(spec),),
        fault=Fault(1.0, target),
        events=[SignalSent(at_s=1.0, pid=target, signal=signal.SIGKILL)],
        processes=[
            Process(pid=LAUNCHER, command=launcher_command, started_s=0.0),
            Process(pid=RANK_0, parent=LAUNCHER, rank=0, started_s=0.1),
            Process(pid=WRAPPER, parent=LAUNCHER, rank=1, started_s=0.1),
            Process(pid=RANK_1, parent=WRAPPER, rank=1, excused=True, started_s=0.2),
            Process(pid=WORKER, parent=RANK_1, worker=0, started_s=0.3),
        ],
    )


def build_answer(kind, description="", pid=None, rank=None):
    return RootCause(kind=CauseKind(kind), description=description, pid=pid, rank=rank)


@pytest.fixture
def killed_run(run_job, script, tmp_path):
    run_job("--inject=kill:line=ready", "--", *script("print('ready', flush=True); signal.pause()"))
    [run] = read_results(tmp_path / "run.json").runs
    return run


def test_hiding_removes_the_injection_and_keeps_the_observations(killed_run):
    hidden = hide_fault(killed_run.record)
    assert (hidden.fault, hidden.injections, hidden.fair_s, hidden.trigger) == (None, (), None, Trigger.EXIT)
    assert [(type(event), event.status) for event in hidden.events] == [(ProcessExited, -signal.SIGKILL)]
    assert killed_run.record.list_events(SignalSent)


def test_hiding_clears_the_excused_flags_of_a_copy():
    record = build_record("freeze:rank=1", RANK_1)
    assert not any(process.excused for process in hide_fault(record).processes)
    assert record.find_process(RANK_1).excused


@pytest.mark.parametrize(
    ("spec", "target", "answer", "expected"),
    [
        ("kill:rank=1", RANK_1, build_answer("signal", "SIGKILL", RANK_1, 1), "right"),
        ("kill:rank=1", RANK_1, build_answer("signal", "SIGKILL", WRAPPER, 1), "right"),
        ("kill:rank=1", RANK_1, build_answer("signal", "SIGKILL", None, 1), "right"),
        ("kill:rank=1", RANK_1, build_answer("signal", "SIGKILL", RANK_1, 0), "wrong"),
        ("kill:rank=1", RANK_1, build_answer("signal", "SIGKILL", RANK_0, 0), "wrong"),
        ("kill:rank=1", RANK_1, build_answer("signal", "SIGKILL"), "wrong"),
        ("kill:rank=1", RANK_1, build_answer("signal", "SIGTERM", RANK_1, 1), "wrong"),
        ("kill:rank=1", RANK_1, build_answer("exit", "SIGKILL", RANK_1, 1), "wrong"),
        ("kill:rank=1", RANK_1, build_answer("unknown"), "unknown"),
        ("kill:rank=1", RANK_1, None, "unknown"),
        ("kill:rank=1,worker=0", WORKER, build_answer("signal", "SIGKILL", WORKER, 1), "right"),
        ("kill:rank=1,worker=0", WORKER, build_answer("signal", "SIGKILL", RANK_1, 1), "wrong"),
        ("raise:rank=1", RANK_1, build_answer("exception", "RuntimeError: x", RANK_1, 1), "right"),
        ("raise:rank=1", RANK_1, build_answer("exception", "CUDARuntimeError: x", RANK_1, 1), "wrong"),
        ("freeze:rank=1", RANK_1, build_answer("stopped", "", RANK_1, 1), "right"),
        ("node-loss:rank=1", RANK_1, build_answer("signal", "SIGKILL", RANK_1, 1), "right"),
        ("node-loss:rank=1", RANK_1, build_answer("signal", "SIGKILL", RANK_0, 0), "wrong"),
        ("link-cut:rank=1", None, build_answer("environment"), "right"),
        ("link-cut:rank=1", None, build_answer("environment", "", RANK_1, 1), "wrong"),
        ("SIGTERM:launcher", LAUNCHER, build_answer("signal", "SIGTERM"), "wrong"),
    ],
)
def test_an_answer_is_graded_against_the_injection(spec, target, answer, expected):
    record = build_record(spec, target)
    assert grade_answer(answer, derive_injection_label(record), record) == expected


@pytest.mark.parametrize(("pid", "expected"), [(None, "right"), (LAUNCHER, "right"), (RANK_0, "wrong")])
def test_a_signal_that_a_native_launcher_forwards_must_blame_no_rank(pid, expected):
    record = build_record("SIGTERM:launcher", LAUNCHER, launcher_command="mpiexec -n 2 python train.py")
    assert grade_answer(build_answer("signal", "SIGTERM", pid), derive_injection_label(record), record) == expected


def test_unknown_is_right_only_where_the_label_accepts_it():
    record, unknown = build_record("kill", LAUNCHER), build_answer("unknown")
    assert grade_answer(unknown, Label("It sleeps.", (AcceptedCause(CauseKind.UNKNOWN),)), record) == "right"
    assert grade_answer(unknown, Label("It leaks.", ()), record) == "unknown"
    assert grade_answer(build_answer("exit"), Label("It leaks.", ()), record) == "wrong"


@pytest.mark.parametrize(
    ("right_count", "unknown_count", "wrong_count", "expected"),
    [(90, 9, 1, True), (89, 11, 0, False), (98, 0, 2, False), (0, 0, 0, False)],
)
def test_the_targets_are_90_percent_right_and_under_2_percent_wrong(
    killed_run, right_count, unknown_count, wrong_count, expected
):
    right = build_answer("signal", "SIGKILL", killed_run.record.fault.pid)
    answers = [right] * right_count + [None] * unknown_count + [build_answer("exit")] * wrong_count
    assert score_runs([killed_run] * len(answers), lambda _: answers.pop()).meets_targets is expected


def test_a_failure_with_no_label_and_a_false_alarm_are_listed(killed_run, run_job, tmp_path):
    unlabelled = replace(killed_run, id="unlabelled", record=hide_fault(killed_run.record))
    run_job("--name=healthy", "--", "true")
    answer = build_answer("signal", "SIGKILL", killed_run.record.fault.pid)
    score = score_runs([killed_run, unlabelled, *read_results(tmp_path / "run.json").runs], lambda _: answer)
    assert (score.unlabelled_ids, score.false_alarms) == (["unlabelled"], [("healthy", answer)])
    assert not score.meets_targets


def test_each_failing_arm_with_no_injection_and_each_job_has_a_label():
    arms = [arm for arm in loader.load_all_arms() if not arm.job.inject]
    assert set(load_arm_labels()) == {
        arm.id for arm in arms if arm.declaration.shows or isinstance(arm.contract, Fails)
    }
    assert set(load_jobs()) == {path.stem for path in (DIRECTORY / "jobs").glob("*.py")}
