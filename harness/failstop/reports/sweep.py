"""Formats the runs of a sweep as text: the grid, the violations by root cause, and the totals."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from failstop.analysis.violation_groups import ViolationGroup, group_violations
from failstop.model.cells import parse_cell_id
from failstop.model.results import Outcome, Result
from failstop.model.text import format_paragraph
from failstop.reports import terminal
from failstop.reports.evidence import explain_result
from failstop.reports.grids import build_sweep_grid

_MAX_DETAIL_LENGTH = 160  # the default patterns of faults are several lines long


def name_cell(run: Result) -> str:
    """Return the id of `run` without that of its job."""
    cell = parse_cell_id(run.id)
    return run.id.removeprefix(f"{cell.job}/") if cell else run.id


def list_unexpected_groups(runs: Sequence[Result]) -> list[ViolationGroup]:
    return group_violations(run for run in runs if run.is_unexpected)


def describe_group(group: ViolationGroup) -> str:
    return f"{', '.join(group.findings)}: {group.description}"


def format_sweep(runs: Sequence[Result], colour: bool) -> str:
    """`runs` are the cells, or else the fault-free run that did not hold."""
    if not parse_cell_id(runs[0].id):
        return f"{explain_result(runs[0])}\n\nThe job does not hold with no fault, so the sweep has injected none."
    lines = [*_format_violations(runs), *_format_notes(runs), "", _format_totals(runs)]
    return "\n".join([terminal.format_grid(build_sweep_grid(runs), colour), *map(format_paragraph, lines)])


def _format_violations(runs: Sequence[Result]) -> Iterator[str]:
    groups = list_unexpected_groups(runs)
    if groups:
        yield "Violations, by root cause:"
    for number, group in enumerate(groups, 1):
        example = group.runs[0]
        yield from ("", f"{number}. {describe_group(group)}")
        yield f"   cells:    {', '.join(map(name_cell, group.runs))}"
        yield f"   example:  {example.summary}"
        yield from (f"   observed: {textwrap.shorten(detail, _MAX_DETAIL_LENGTH)}" for detail in example.details)
        yield f"   logs:     {example.folder}"
        yield f"   repeat:   {example.repeat}"


def _format_notes(runs: Sequence[Result]) -> Iterator[str]:
    for run in runs:
        if run.outcome is Outcome.ERROR and not run.known:
            yield from ("", f"error in {name_cell(run)}: {run.summary}", f"   repeat:   {run.repeat}")
    notes = [f"skipped {name_cell(run)}: {run.summary}" for run in runs if run.outcome is Outcome.SKIPPED]
    notes += [f"known {', '.join(run.shown)}: {run.known}" for run in runs if run.known]
    unchecked = (item for run in runs if run.record for item in run.record.unchecked)
    notes += [f"not checked: {item.check}: {item.why}" for item in unchecked]
    if notes:
        yield from ("", *dict.fromkeys(notes))


def _format_totals(runs: Sequence[Result]) -> str:
    counts = Counter("known" if run.known else str(run.outcome) for run in runs).most_common()
    cell = parse_cell_id(runs[0].id)
    return f"Cells of {cell.job if cell else runs[0].id}: {', '.join(f'{count} {word}' for word, count in counts)}."
