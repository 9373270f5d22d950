"""Formats the outcome of a verification as plain text."""

from failstop.model.text import format_paragraph
from failstop.model.verification import Build, Rate, Side, Verification

_MAX_DIFFERENCE_COUNT = 12


def describe_verification(verification: Verification) -> str:
    inputs, decision = verification.terms, verification.decision
    scope = f" ({decision.scope or 'no device or backend seen'})" if decision.scope or decision.candidate.runs else ""
    lines = [f"{decision.answer.upper()}{scope}: {decision.reason}", ""]
    lines += _describe_side("baseline: ", inputs.baseline, decision.baseline, decision.shown.get(Side.BASELINE, {}))
    lines += _describe_side("candidate:", inputs.candidate, decision.candidate, decision.shown.get(Side.CANDIDATE, {}))
    differences = sorted(decision.differences.items(), key=lambda item: item[0] not in inputs.packages)
    lines += [
        f"differs:   {name} {old or '(absent)'} -> {new or '(absent)'}"
        for name, (old, new) in differences[:_MAX_DIFFERENCE_COUNT]
    ]
    if len(differences) > _MAX_DIFFERENCE_COUNT:
        lines.append(f"           and {len(differences) - _MAX_DIFFERENCE_COUNT} more packages")
    return "\n".join(map(format_paragraph, lines))


def _describe_side(title: str, build: Build, rate: Rate, outcome_counts: dict[str, int]) -> list[str]:
    lines = [f"{title} {build.label}"]
    if outcome_counts:
        lines.append(
            f"{'':11}showed: {'; '.join(f'{outcome} in {count}' for outcome, count in outcome_counts.items())}"
        )
    if rate.runs:
        lines.append(
            f"{'':11}the bug in {rate.shown} of {rate.runs} runs; 95% bounds {rate.low:.0%} to {rate.high:.0%}"
        )
    lines += [f"{'':11}sha256 of {name} as given: {digest}" for name, digest in build.sources.items()]
    return lines + [f"{'':11}sha256 of {name} as installed: {digest}" for name, digest in build.digests.items()]
