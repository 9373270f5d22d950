"""Properties of judge_record, over records that no small set of jobs would produce."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from failstop.analysis.root_cause import find_root_cause
from failstop.analysis.summary import summarize_record
from failstop.analysis.verdict import find_symptom_differences, judge_record
from failstop.model import Completes, Fails, Finding, Graceful, Hang, Recovers, Survives
from failstop.model.faults import Trigger
from failstop.model.frames import Frame
from failstop.model.hardware import ExpectedRuntime, Hardware
from failstop.model.record import Fault, Memory, Process, Record, StopReason
from failstop.model.results import Outcome
from failstop.model.text import describe_exit

FAULT_S, PROGRESS_S, VERDICT_S = 1.0, 3.0, 7.0
CPU, CUDA = Hardware(), Hardware("cuda", "nccl")
BUILD_FILE, OTHER_FILE = "/build/torch/__init__.py", "/build2/torch/__init__.py"
HANG_DESCRIPTIONS = {
    StopReason.DEADLINE: "5 s after the fault",
    StopReason.TIMEOUT: "at the timeout",
    StopReason.STALLED: "and had stopped making progress",
}
COMPLETION_TERMS = {
    "within": st.just(5),
    "proof": st.sampled_from([None, "proof"]),
    "memory_growth_mib": st.sampled_from([None, 50]),
}
CONTRACTS = st.one_of(
    st.builds(
        Fails,
        within=st.just(5),
        status=st.sampled_from([None, 1, -9]),
        error=st.sampled_from([None, "cause"]),
        wrong_error=st.sampled_from([None, "peer"]),
    ),
    st.builds(Completes, **COMPLETION_TERMS),
    st.builds(Recovers, **COMPLETION_TERMS),
)
EXPECTED_RUNTIMES = st.builds(
    ExpectedRuntime,
    hardware=st.sampled_from([None, CPU, CUDA]),
    origins=st.sampled_from([{}, {"torch": "/build"}]),
    required=st.sampled_from([(), ("torch",)]),
)
DEADLINE_ENDINGS = tuple(ending for ending in StopReason if ending is not StopReason.SURVIVED)
MANY_EXAMPLES = settings(max_examples=1000)  # few records meet every term of a contract


@st.composite
def generate_processes(draw, has_exited):
    statuses = st.sampled_from([0, 0, 0, 1, 2, -9])
    used = draw(st.sampled_from([(), (CPU,), (CUDA,)]))
    processes = []
    for rank in range(draw(st.integers(1, 3))):
        process = Process(pid=10 + rank, rank=rank, started_s=0, used=used, excused=rank > 0 and draw(st.booleans()))
        must_exit = has_exited and not process.excused
        if must_exit or (rank > 0 and draw(st.booleans())):
            process.ended_s, process.status = draw(st.floats(FAULT_S, 6)), draw(statuses)
        processes.append(process)
    child = Process(pid=99, parent=10, started_s=0, excused=draw(st.booleans()))
    if draw(st.integers(0, 2)) < 2:
        child.ended_s, child.status = 2.0, draw(statuses)
    return [*processes, child]


@st.composite
def generate_records(draw, endings=DEADLINE_ENDINGS):
    ending = draw(st.just(StopReason.EXITED) | st.sampled_from(endings))
    trigger = draw(st.sampled_from([Trigger.MARK, Trigger.EXIT]))
    has_fault = draw(st.integers(0, 4)) < (4 if trigger is Trigger.MARK else 2)
    if ending in (StopReason.DEADLINE, StopReason.STARTUP_LIMIT):
        has_fault = ending is StopReason.DEADLINE
    return Record(
        trigger=trigger,
        ending=ending,
        problem="the run was interrupted" if ending is StopReason.ABORTED else None,
        fault=Fault(FAULT_S, draw(st.sampled_from([10, 99])), note="a process failed") if has_fault else None,
        fair_s=draw(st.floats(0, 5)),
        progress_s=PROGRESS_S,
        verdict_s=VERDICT_S,
        processes=draw(generate_processes(has_exited=ending is StopReason.EXITED)),
        matches={pattern: "a line" for pattern in ("cause", "peer", "proof") if draw(st.booleans())},
        imports=draw(st.sampled_from([{}, {"torch": [BUILD_FILE]}, {"torch": [BUILD_FILE, OTHER_FILE]}])),
        shm_left=draw(st.sampled_from([[], [], ["segment"]])),
        memory=Memory(at_fault=100.0, peak_after_fault=draw(st.sampled_from([100.0, 150.0, 151.0]))),
    )


def has_proof(contract, record):
    return contract.proof is None or "proof" in record.matches


def get_expected_error(contract, record):
    """Return a part of the reason for which `record` supports no verdict, or None if it supports one."""
    if record.ending is StopReason.ABORTED:
        return "the run was interrupted"
    if record.ending is StopReason.STARVED:
        return "too little CPU time"
    if record.trigger is Trigger.MARK and not record.fault:
        return "before the fault" if record.ending is StopReason.EXITED else "the fault had not come after 7.0 s"
    if record.ending is StopReason.STARTUP_LIMIT:
        return "no line of progress"
    if isinstance(contract, Recovers) and record.fault and has_proof(contract, record):
        [target] = [process for process in record.processes if process.pid == record.fault.pid]
        return "nothing to recover from" if target.status == 0 else None
    return None


def list_expected_findings(contract, record):
    statuses = {process.status for process in record.processes if process.parent is None and not process.excused}
    alive = [process for process in record.processes if process.ended_s is None]
    conditions = {Finding.HANG: True}
    if record.ending is StopReason.EXITED:
        conditions = {
            Finding.ORPHANS: any(not process.excused for process in alive),
            Finding.SHM_LEAK: record.shm_left and not any(process.excused for process in alive),
        }
        if isinstance(contract, Fails):
            lacks_cause = contract.error and "cause" not in record.matches
            conditions[Finding.FALSE_SUCCESS] = statuses == {0}
            conditions[Finding.WRONG_STATUS] = statuses != {0} and contract.status not in {None, *statuses}
            conditions[Finding.WRONG_ERROR] = lacks_cause or (contract.wrong_error and "peer" in record.matches)
        else:
            hides_crash = record.trigger is Trigger.EXIT and record.fault
            conditions[Finding.FALSE_SUCCESS] = statuses == {0} and (hides_crash or not has_proof(contract, record))
            conditions[Finding.WRONG_STATUS] = statuses != {0}
    if isinstance(contract, Completes) and contract.memory_growth_mib:
        conditions[Finding.MEMORY_GROWTH] = record.memory.peak_after_fault > 150
    return sorted(finding for finding, is_met in conditions.items() if is_met)


@MANY_EXAMPLES
@given(CONTRACTS, generate_records())
def test_a_run_holds_exactly_when_it_is_valid_and_meets_every_term(contract, record):
    verdict = judge_record(contract, record)
    if expected_error := get_expected_error(contract, record):
        assert verdict.outcome is Outcome.ERROR
        assert expected_error in verdict.reason
        assert not verdict.findings
    else:
        expected_findings = list_expected_findings(contract, record)
        assert sorted(verdict.findings) == expected_findings
        assert verdict.outcome is (Outcome.VIOLATED if expected_findings else Outcome.HELD)


@MANY_EXAMPLES
@given(CONTRACTS, generate_records())
def test_a_hang_names_the_late_processes_and_the_limit(contract, record):
    findings = judge_record(contract, record).findings
    if record.ending in HANG_DESCRIPTIONS and not get_expected_error(contract, record):
        names = ", ".join(f"rank {p.rank}" for p in record.launched if p.ended_s is None and not p.excused)
        assert findings[Finding.HANG] == f"{names} had not exited {HANG_DESCRIPTIONS[record.ending]}"
    else:
        assert Finding.HANG not in findings


def has_leftovers(record):
    alive = [process for process in record.processes if process.ended_s is None]
    return record.has_exited and (any(not process.excused for process in alive) or (record.shm_left and not alive))


@MANY_EXAMPLES
@given(st.builds(Graceful, within=st.just(5), proof=COMPLETION_TERMS["proof"]), generate_records())
def test_a_graceful_exit_holds_exactly_with_status_0_its_proof_and_no_leftovers(contract, record):
    has_succeeded = record.has_exited and not any(process.status for process in record.awaited)
    is_valid = not get_expected_error(contract, record)
    is_expected = is_valid and has_succeeded and has_proof(contract, record) and not has_leftovers(record)
    assert (judge_record(contract, record).outcome is Outcome.HELD) == is_expected


@MANY_EXAMPLES
@given(
    st.builds(Survives, within=st.just(5), proof=COMPLETION_TERMS["proof"]),
    generate_records(endings=(StopReason.SURVIVED, StopReason.STALLED)).filter(lambda record: record.fault),
    st.sampled_from([None, "a line"]),
)
def test_survival_holds_exactly_with_evidence_from_after_the_fault(contract, record, progress_line):
    record.progress_after_fault = progress_line
    if record.has_exited:
        has_evidence = bool(progress_line or contract.proof)
    else:
        has_evidence = bool(progress_line) and record.ending is StopReason.SURVIVED
    has_failed = any(process.status for process in record.awaited)
    is_expected = has_evidence and has_proof(contract, record) and not (has_failed or has_leftovers(record))
    assert (judge_record(contract, record).outcome is Outcome.HELD) == is_expected


@given(generate_records())
def test_a_summary_states_the_exit_statuses_or_the_duration_of_the_hang(record):
    cause = find_root_cause(record)
    summary = summarize_record(record, cause)
    if record.ending is StopReason.EXITED:
        for process in record.awaited:
            assert f"{describe_exit(process.status)} after " in summary
        assert ("1 file stayed in /dev/shm" in summary) == bool(record.shm_left), summary
    elif cause.kind != "unknown":
        assert summary == cause.description
        assert f" {VERDICT_S - cause.at_s:.1f} s ago; " in summary
    elif record.fault:
        assert f" {VERDICT_S - FAULT_S} s ago; " in summary
    elif record.ending is StopReason.STALLED:
        assert summary.startswith(f"the last progress was {VERDICT_S - PROGRESS_S} s ago; ")
    else:
        assert summary.startswith(f"the job has run for {VERDICT_S} s; ")
    assert (" still running " in summary) == bool(record.alive), summary


def get_expected_mismatch(runtime, record):
    """Return a part of the reason for which `record` did not use `runtime`, or None if it did."""
    used = record.processes[0].used
    if runtime.origins and OTHER_FILE in record.imports.get("torch", ()):
        return f"imported torch from {OTHER_FILE}"
    if runtime.required and not record.imports:
        return "not seen to import torch"
    if runtime.hardware and used and used != (runtime.hardware,):
        return f"rank 0 ran on {used[0]}, not on {runtime.hardware}"
    if runtime.hardware == CUDA and not used and record.has_succeeded:
        return "no rank was seen to use CUDA, nccl"
    return None


@MANY_EXAMPLES
@given(CONTRACTS, generate_records(), EXPECTED_RUNTIMES)
def test_an_unexpected_runtime_is_an_error_and_an_expected_one_changes_nothing(contract, record, runtime):
    verdict, mismatch = judge_record(contract, record, runtime), get_expected_mismatch(runtime, record)
    if mismatch and not get_expected_error(contract, record):
        assert verdict.outcome is Outcome.ERROR
        assert mismatch in verdict.reason
    else:
        assert verdict == judge_record(contract, record)


@given(CONTRACTS, generate_records())
def test_serialization_does_not_change_a_verdict(contract, record):
    stored = msgspec.json.decode(msgspec.json.encode(record), type=Record)
    assert judge_record(contract, stored) == judge_record(contract, record)


@pytest.mark.parametrize(
    ("ending", "matches", "function", "expected"),
    [
        (StopReason.DEADLINE, {"cause": ""}, "join", []),
        (StopReason.DEADLINE, {}, "join", ["no line matches /cause/"]),
        (StopReason.DEADLINE, {"cause": ""}, "sleep", ["no process is in a frame that matches /^join/"]),
        (StopReason.EXITED, {"cause": ""}, "join", ["the findings are orphans, not hang"]),
    ],
)
def test_a_bug_is_reproduced_only_with_its_findings_and_signature(ending, matches, function, expected):
    ended = {"ended_s": 2.0, "status": 1} if ending is StopReason.EXITED else {}
    processes = [
        Process(pid=1, started_s=0, **ended),
        Process(pid=2, parent=1, started_s=0, stack=(Frame(function, "job.py", 1),)),
    ]
    record = Record(
        trigger=Trigger.MARK, ending=ending, fault=Fault(1.0), processes=processes, matches=matches, memory=Memory()
    )
    verdict = judge_record(Fails(within=5), record)
    assert find_symptom_differences(Hang(output="cause", stack="^join"), verdict, record) == expected
