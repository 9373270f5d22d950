"""Reduces a resume check to the one result that an arm of a case has."""

from copy import replace

from failstop.model.results import Result
from failstop.model.spec import RunSpec
from failstop.runner.resume.check import ResumeOutcome


def select_arm_result(spec: RunSpec, outcome: ResumeOutcome) -> Result:
    """A broken arm needs one restart with its symptom. Any other arm needs every restart to hold."""
    results = outcome.results
    preferred = [result for result in results if result.expected and result.findings] if spec.symptom else []
    unexpected = sorted((result for result in results if not result.expected), key=lambda result: not result.findings)
    return replace([*preferred, *unexpected, *results][0], id=spec.id)
