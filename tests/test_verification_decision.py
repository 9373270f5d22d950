"""The decision of `failstop verify` and its statistics, on synthetic results. No job runs."""

from copy import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from failstop.analysis import statistics
from failstop.analysis.verification import decide_verification, needs_more_runs
from failstop.model import Fails, Finding, Hang, Realism
from failstop.model.faults import Trigger
from failstop.model.hardware import ExpectedRuntime
from failstop.model.record import Fault, Memory, Process, Record, StopReason, Stream
from failstop.model.results import Outcome, Result
from failstop.model.verification import Build, Side, VerificationInputs, VerificationOutcome

INPUTS = VerificationInputs(
    packages=["lib"],
    baseline=Build("old", packages={"lib": "1", "dependency": "1"}, digests={"lib": "aaaa"}),
    candidate=Build("new", packages={"lib": "2", "dependency": "1"}, digests={"lib": "bbbb"}),
)
RECORD = Record(trigger=Trigger.MARK, ending=StopReason.EXITED, fault=Fault(1.0), memory=Memory())
HELD = Result(
    id="job",
    outcome=Outcome.HELD,
    findings=[],
    expected=True,
    latency_s=None,
    realism=Realism.REAL,
    unchecked=[],
    summary="SUMMARY",
    details=[],
    contract=Fails(within=1),
    shows=None,
    subject=None,
    repeat="",
    folder="",
    record=RECORD,
    scope="CPU",
)


def create_violation(*findings, record=RECORD):
    return replace(HELD, outcome=Outcome.VIOLATED, findings=list(findings), expected=False, record=record)


def create_import_failure(module):
    stream = Stream("stderr", 100, f"ModuleNotFoundError: No module named '{module}'")
    return replace(
        EARLY_CRASH, record=replace(EARLY_CRASH.record, streams=[stream]), setup=ExpectedRuntime(origins={"lib": "/"})
    )


def label_runs(baseline, candidate, control=()):
    sides = {Side.CONTROL: control, Side.BASELINE: baseline, Side.CANDIDATE: candidate}
    return [replace(run, track=side) for side, runs in sides.items() for run in runs]


HANG, ORPHANS = create_violation(Finding.HANG), create_violation(Finding.ORPHANS)
TWO_FINDINGS = create_violation(Finding.WRONG_ERROR, Finding.ORPHANS)
ERROR = replace(HELD, outcome=Outcome.ERROR, expected=False, record=None)
SKIPPED = replace(ERROR, outcome=Outcome.SKIPPED)
EARLY_CRASH = replace(ERROR, record=replace(RECORD, fault=None, processes=[Process(pid=1, started_s=0, status=1)]))
# With Trigger.EXIT no fault is declared, so only a progress line shows that the job got past its start-up.
CRASH = create_violation(Finding.WRONG_STATUS, record=replace(RECORD, trigger=Trigger.EXIT))
CRASH_AFTER_PROGRESS = replace(CRASH, record=replace(CRASH.record, progress_s=0.5))
MATCHING_SYMPTOM = replace(HANG, shows=Hang(output="stuck"), expected=True)
OTHER_SYMPTOM = replace(MATCHING_SYMPTOM, expected=False)
PATCHED_BUILD = replace(INPUTS.baseline, digests={"lib": "cccc"})
NEW_DEPENDENCY_BUILD = replace(INPUTS.baseline, packages={"lib": "1", "dependency": "2"})

# Each row has the changes to INPUTS, the runs, and a part of the decision's reason.
# A rate of 7 in 14 has the lower bound 0.2304, and 0.7696 ** 12 < 0.05 < 0.7696 ** 11.
FIXED_ROWS = {
    "two runs": ({}, label_runs([HANG] * 2, [HELD] * 2), "showed hang in 2 of 2 runs and the candidate in none"),
    "with a control": ({}, label_runs([HANG] * 2, [HELD] * 2, [HELD]), "in none, and the control held"),
    "same version, other files": ({"candidate": PATCHED_BUILD}, label_runs([HANG] * 2, [HELD] * 2), "in 2 of 2"),
    "flaky, enough runs": ({}, label_runs([HANG, HELD] * 7, [HELD] * 12), "hang in 7 of 14 runs"),
    "most frequent findings": ({}, label_runs([ORPHANS, HANG, HANG], [HELD] * 40), "showed hang in 2 of 3 runs"),
    "declared symptom": ({}, label_runs([MATCHING_SYMPTOM] * 2, [HELD] * 2), "hang in 2 of 2 runs"),
    "shows is a subset": ({"shows": ["orphans"]}, label_runs([TWO_FINDINGS] * 2, [HELD] * 2), "showed orphans in 2"),
    "crash with shows": ({"shows": ["wrong-status"]}, label_runs([CRASH] * 2, [HELD] * 2), "wrong-status in 2"),
    "crash after progress": ({}, label_runs([CRASH_AFTER_PROGRESS] * 2, [HELD] * 2), "wrong-status in 2"),
}
NOT_FIXED_ROWS = {
    "same bug": ({}, label_runs([HANG], [HANG]), "the candidate shows hang, as the baseline does"),
    "one of many runs": ({}, label_runs([HANG] * 20, [*[HELD] * 19, HANG]), "the candidate shows hang"),
    "other bug": ({}, label_runs([HANG], [ORPHANS]), "shows orphans, which is not the baseline's bug (hang)"),
    "control": ({}, label_runs([HANG] * 2, [HELD] * 2, [ORPHANS]), "the control, which has no fault, shows orphans"),
    "crash before the fault": ({}, label_runs([HANG], [EARLY_CRASH]), "does not get as far as the baseline"),
    "lacks its own module": ({}, label_runs([HANG], [create_import_failure("lib")]), "does not get as far"),
    "violation and error": ({}, label_runs([HANG] * 2, [ERROR, HANG]), "the candidate shows hang"),
}
INCONCLUSIVE_ROWS = {
    "obstacle": ({"obstacle": "lib did not install"}, [], "lib did not install"),
    "same build": ({"candidate": INPUTS.baseline}, label_runs([HANG] * 2, [HELD] * 2), "does not change lib"),
    "only a dependency": ({"candidate": NEW_DEPENDENCY_BUILD}, label_runs([HANG] * 2, [HELD] * 2), "not change lib"),
    "no runs": ({}, [], "the baseline did not reproduce the bug"),
    "baseline holds": ({}, label_runs([HELD] * 5, [HANG] * 5), "the baseline did not reproduce the bug"),
    "other findings": ({"findings": ["hang"]}, label_runs([ORPHANS] * 2, [HELD] * 2), "but showed orphans"),
    "other than shows": ({"shows": ["hang"]}, label_runs([ORPHANS] * 2, [HELD] * 2), "(hang), but showed orphans"),
    "other signature": ({}, label_runs([OTHER_SYMPTOM] * 2, [HELD] * 2), "did not reproduce the bug"),
    "possible start-up crash": ({}, label_runs([CRASH] * 2, [HELD] * 2), "add --shows wrong-status"),
    "lacks a dependency": ({}, label_runs([HANG], [create_import_failure("extra")]), "lacks the module extra"),
    "baseline error": ({}, label_runs([HANG, HANG, ERROR], [HELD] * 3), "the baseline could not be judged"),
    "candidate error": ({}, label_runs([HANG] * 3, [HELD, HELD, ERROR]), "the candidate could not be judged"),
    "control skipped": ({}, label_runs([HANG] * 2, [HELD] * 2, [SKIPPED]), "the control could not be judged"),
    "no candidate run": ({}, label_runs([HANG] * 2, []), "the candidate was not run"),
    "injected bug": ({"same_job": False}, label_runs([HANG] * 2, [HELD] * 2), "is injected by its job"),
    "one baseline run": ({}, label_runs([HANG], [HELD] * 2), "one run may be chance"),
    "one candidate run": ({}, label_runs([HANG] * 2, [HELD]), "one run may be chance"),
    "flaky, too few runs": ({}, label_runs([HANG, HELD] * 7, [HELD] * 11), "12 clean runs, not 11"),
    "declared as flaky": ({"declared_rate": 0.5}, label_runs([HANG] * 2, [HELD] * 2), "clean runs, not 2"),
}
DECISION_TABLE = {
    VerificationOutcome.FIXED: FIXED_ROWS,
    VerificationOutcome.NOT_FIXED: NOT_FIXED_ROWS,
    VerificationOutcome.INCONCLUSIVE: INCONCLUSIVE_ROWS,
}


@pytest.mark.parametrize(
    ("expected_outcome", "input_changes", "runs", "expected_message"),
    [
        pytest.param(outcome, *row, id=f"{outcome}: {name}")
        for outcome, rows in DECISION_TABLE.items()
        for name, row in rows.items()
    ],
)
def test_the_outcome_and_its_reason(expected_outcome, input_changes, runs, expected_message):
    decision = decide_verification(replace(INPUTS, **input_changes), runs)
    assert decision.answer is expected_outcome, decision.reason
    assert expected_message in decision.reason


def test_the_decision_counts_only_judged_runs_and_lists_only_changed_packages():
    runs = label_runs([HANG, HANG, HELD, ERROR], [HELD, HANG, ORPHANS], [replace(HELD, scope="CPU, gloo")])
    decision = decide_verification(INPUTS, runs)
    assert decision.baseline == statistics.estimate_rate(2, 3)
    assert decision.candidate == statistics.estimate_rate(1, 3)
    assert decision.shown == {
        "baseline": {"hang": 2, "held": 1, "error": 1},
        "candidate": {"held": 1, "hang": 1, "orphans": 1},
        "control": {"held": 1},
    }
    assert decision.differences == {"lib": ("1", "2")}
    assert decision.scope == "CPU, gloo"


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        pytest.param(label_runs([HANG] * 4, [HELD] * 4), True, id="below the minimum"),
        pytest.param(label_runs([HANG] * 5, [HELD] * 5), False, id="deterministic bug"),
        pytest.param(label_runs([HANG], [ERROR]), False, id="error"),
        pytest.param(label_runs([HELD] * 19, [HELD] * 19), True, id="not reproduced yet"),
        pytest.param(label_runs([HELD] * 20, [HELD] * 20), False, id="not reproduced"),
        pytest.param(label_runs([HANG, HELD] * 3, [HELD] * 6), True, id="flaky bug"),
        pytest.param(label_runs([HANG, HELD] * 7, [HELD] * 14), False, id="flaky bug ruled out"),
        pytest.param(label_runs([HANG, HELD] * 3, [HELD, HANG] * 3), False, id="flaky bug in the candidate"),
        pytest.param(label_runs([HANG, *[HELD] * 99], [HELD] * 100), False, id="at the maximum"),
    ],
)
def test_more_runs_are_needed_only_while_they_can_change_the_outcome(runs, expected):
    assert needs_more_runs(INPUTS, runs) is expected


@pytest.mark.parametrize(
    ("failure_count", "run_count", "low", "high"), [(0, 5, 0, 0.5218), (5, 5, 0.4782, 1), (5, 10, 0.1871, 0.8129)]
)
def test_the_bounds_are_the_clopper_pearson_interval(failure_count, run_count, low, high):
    rate = statistics.estimate_rate(failure_count, run_count)
    assert rate.low == low
    assert rate.high == high


@given(st.integers(1, 60), st.data())
def test_the_bounds_enclose_the_rate(run_count, data):
    rate = statistics.estimate_rate(data.draw(st.integers(0, run_count)), run_count)
    assert 0 <= rate.low <= rate.shown / run_count <= rate.high <= 1
