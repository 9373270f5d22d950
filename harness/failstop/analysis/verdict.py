"""Judges a record. The same record gets the same verdict on any machine."""

import re
from collections.abc import Iterable

from failstop.analysis.checkers import CHECKERS
from failstop.analysis.resume.findings import convert_to_resume_findings
from failstop.analysis.validity import find_invalid_reason, find_runtime_mismatch, find_timing_uncertainty
from failstop.model.contracts import Contract, Finding, Resumes, Symptom
from failstop.model.hardware import ExpectedRuntime
from failstop.model.record import Record
from failstop.model.results import Outcome, Verdict
from failstop.model.text import describe_exit


def judge_record(contract: Contract, record: Record, expected_runtime: ExpectedRuntime | None = None) -> Verdict:
    if reason := (record.restart and record.restart.problem) or find_invalid_reason(contract, record):
        return Verdict(Outcome.ERROR, reason=reason)
    if expected_runtime and (reason := find_runtime_mismatch(expected_runtime, record)):
        return Verdict(Outcome.ERROR, reason=reason)
    findings = {finding: evidence for checker in CHECKERS for finding, evidence in checker(contract, record)}
    if isinstance(contract, Resumes):
        findings = convert_to_resume_findings(findings, record)
    if not findings and (reason := find_timing_uncertainty(contract, record)):
        return Verdict(Outcome.ERROR, reason=reason)
    return Verdict(Outcome.VIOLATED if findings else Outcome.HELD, findings, latency_s=_compute_latency(record))


def find_symptom_differences(symptom: Symptom, verdict: Verdict, record: Record) -> list[str]:
    """List how a judged run differs from `symptom`. An empty list means that the bug is reproduced."""
    differences = []
    if set(verdict.findings) != set(symptom.findings):
        actual, expected = _join_findings(verdict.findings), _join_findings(symptom.findings)
        differences.append(f"the findings are {actual}, not {expected}")
    differences += [f"no line matches /{pattern}/" for pattern in symptom.patterns if pattern not in record.matches]
    if symptom.status is not None and symptom.status not in (process.status for process in record.launched):
        differences.append(f"no launched process {describe_exit(symptom.status)}")
    if symptom.stack:
        frames = (str(frame) for process in record.alive for frame in process.stack)
        has_stacks = all(unchecked.check != "stacks" for unchecked in record.unchecked)
        if has_stacks and not any(re.search(symptom.stack, frame) for frame in frames):
            differences.append(f"no process is in a frame that matches /{symptom.stack}/")
    if symptom.leftover:
        leftovers = [*(process.command for process in record.alive), *record.shm_left]
        if not any(re.search(symptom.leftover, name) for name in leftovers):
            differences.append(f"nothing that was left matches /{symptom.leftover}/")
    return differences


def _compute_latency(record: Record) -> float | None:
    if not (record.has_exited and record.fault):
        return None
    last_exit_s = max((process.ended_s or 0.0 for process in record.awaited), default=0.0)
    return round(max(0.0, last_exit_s - record.fault.at_s), 4)


def _join_findings(findings: Iterable[Finding]) -> str:
    return ", ".join(findings) or "none"
