"""Formats the answer of a resume check."""

from collections.abc import Iterator, Sequence

from failstop.model.results import Outcome, Result
from failstop.model.resume import Confirmation, ResumeReport, Window
from failstop.model.text import format_count, format_paragraph
from failstop.reports.evidence import explain_result
from failstop.reports.stacks import format_collapsed_stack

_CONFIRMATIONS = {
    Confirmation.CONFIRMED: "confirmed by a real SIGKILL",
    Confirmation.REFUTED: "NOT confirmed: after a real SIGKILL that left the same files, the job resumed",
    Confirmation.MISSED: "not confirmed: a real SIGKILL did not leave the same state",
    Confirmation.NOT_TRIED: "not confirmed: the check was interrupted",
}


def explain_resume(report: ResumeReport, results: Sequence[Result]) -> str:
    if not report.tested_count:
        return explain_result(results[0])
    lines = [describe_resume(report)]
    for result in results:
        if result.outcome is Outcome.ERROR:
            lines.append(format_paragraph(f"error: {result.id}: {result.summary}"))
    if reasons := dict.fromkeys(result.known for result in results if result.known):
        lines += (format_paragraph(f"known: {reason}") for reason in reasons)
    return "\n".join([*lines, format_paragraph(f"repeat: {results[0].repeat}")])


def describe_resume(report: ResumeReport) -> str:
    return "\n".join(map(format_paragraph, _generate_lines(report)))


def _generate_lines(report: ResumeReport) -> Iterator[str]:
    for window in report.windows:
        yield from (*_describe_window(window), "")
    if omitted_count := report.window_count - len(report.windows):
        yield from (f"and {omitted_count} more windows", "")
    inferred_note = f", and {report.inferred_count} more are inferred to fail" if report.inferred_count else ""
    windows = format_count(report.window_count, "failing window") if report.window_count else "no failing window"
    restarts = f"{format_count(report.tested_count, 'restart')} cover{'s' if report.tested_count == 1 else ''}"
    yield f"{report.state_count} crash states, with {windows}: {restarts} {report.covered_count} of them{inferred_note}"
    yield from (f"not checked: {note}" for note in report.notes)


def _describe_window(window: Window) -> Iterator[str]:
    yield f"{', '.join(window.findings)} {window.description}"
    is_single = window.first_index == window.last_index
    states = f"state {window.first_index}" if is_single else f"states {window.first_index} to {window.last_index}"
    yield f"  {states}, {_CONFIRMATIONS[window.confirmation]}; see {window.run_id}"
    yield from (f"  restart: {error}" for error in window.errors)
    if window.stack:
        yield "  writer, innermost frame first:"
        yield from (f"    {line}" for line in format_collapsed_stack(window.stack))
