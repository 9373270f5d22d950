"""Formats the results of a session as tables for a terminal."""

import io
import itertools
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from failstop.model.cases import PYTHON
from failstop.model.contracts import Survives
from failstop.model.errors import ExitStatus
from failstop.model.results import (
    Outcome,
    Result,
    get_case_status,
    get_exit_status,
    get_scope,
    group_by_case,
    split_matrix,
)
from failstop.model.text import format_paragraph, strip_control_characters
from failstop.reports.evidence import describe_extended_deadlines
from failstop.reports.grids import Grid, build_matrix_grid

_CONSOLE_WIDTH = 200  # wide enough that rows never wrap: the table is read in CI logs as often as in a terminal
_LAUNCHERS_PER_TABLE = 3
_CASE_VERDICTS = {ExitStatus.GOOD: "as declared", ExitStatus.BAD: "FAILED", ExitStatus.NOT_JUDGED: "not judged"}


def format_outcome(result: Result) -> str:
    """Return the outcome of `result`, in upper case if it makes the session fail."""
    outcome = ", ".join(result.shown)
    if result.tries and result.judged:
        outcome += f" in run {result.tries}" if result.findings else f" {result.tries} times"
    if result.known:
        return f"known: {outcome}"
    if result.judged and (result.shows or not (result.expected or result.findings)):
        return f"reproduced: {outcome}" if result.expected else f"NOT REPRODUCED: {outcome}"
    if result.outcome is Outcome.VIOLATED:
        return f"VIOLATED: {outcome}"
    if result.subject and result.subject.moot:
        return "does not apply"
    return outcome.upper() if result.outcome is Outcome.ERROR else outcome


def format_latency(run: Result) -> str:
    if run.latency_s is not None:
        return f"{run.latency_s:.1f} s"
    if isinstance(run.contract, Survives):  # it does not have to exit
        return "-"
    return f"> {run.contract.within:g} s" if run.judged and run.record and run.record.fault else "-"


def format_versions(run: Result) -> str:
    """Return the versions of the case's package and of the next pinned package."""
    versions = run.subject.versions if run.subject else {}
    names = [name for name in versions if name != PYTHON or (run.subject and run.subject.package == PYTHON)]
    return ", ".join(f"{name} {versions[name]}" for name in names[:2])


def format_summary(results: Sequence[Result], colour: bool) -> str:
    cases, runs_by_launcher = split_matrix(results)
    tables = []
    if cases:
        rows = [_build_row(case, run) for case, runs in cases.items() for run in runs]
        tables.append(
            format_table(["case", "arm", "versions", "how real", "scope", "outcome", "fault to exit"], rows, colour)
        )
    # One table with all the launchers would be too wide for a terminal.
    for batch in itertools.batched(runs_by_launcher.items(), _LAUNCHERS_PER_TABLE, strict=False):
        tables.append(format_grid(build_matrix_grid(dict(batch)), colour))
    notes = [note for case, runs in (cases | runs_by_launcher).items() for note in _format_notes(case, runs)]
    return "\n".join([*tables, "\n".join(map(format_paragraph, notes)), "", format_totals(results)])


def format_table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]], colour: bool) -> str:
    table = Table(
        *(Column(Text(strip_control_characters(heading))) for heading in headings),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    for row in rows:
        table.add_row(*(Text(strip_control_characters(cell)) if isinstance(cell, str) else cell for cell in row))
    output = io.StringIO()
    Console(
        file=output, width=_CONSOLE_WIDTH, force_terminal=colour, color_system="standard" if colour else None
    ).print(table)
    return "\n".join(line.rstrip() for line in output.getvalue().replace("─", "-").splitlines()) + "\n"


def _build_row(case: str, run: Result) -> list[str | Text]:
    assert run.subject
    oom_note = " (kernel OOM kill)" if run.record and run.record.oom_kills else ""
    return [
        case,
        run.subject.arm,
        format_versions(run),
        run.realism,
        run.scope,
        _style_outcome(run, format_outcome(run) + oom_note),
        format_latency(run),
    ]


def format_cell(run: Result) -> str:
    return f"{format_outcome(run)}, {format_latency(run)}" if run.judged else format_outcome(run)


def format_grid(grid: Grid, colour: bool) -> str:
    def build_cell(run: Result | None) -> str | Text:
        return _style_outcome(run, format_cell(run)) if run else ""

    rows = [[row, *(build_cell(cells.get(column)) for column in grid.columns)] for row, cells in grid.rows.items()]
    return format_table(["fault", *grid.columns], rows, colour)


def _style_outcome(run: Result, text: str) -> Text:
    if run.is_unexpected:
        return Text(text, "bold red")
    return Text(text, "green" if run.expected and not run.known else "yellow")


def _format_notes(case: str, runs: list[Result]) -> Iterable[str]:
    subject = runs[0].subject
    assert subject
    status = get_case_status(runs)
    verdict = _CASE_VERDICTS[status]
    if subject.candidate and status is ExitStatus.GOOD:
        verdict = "candidate has a known failure" if any(run.known for run in runs) else "candidate holds"
    scope_note = f" ({scope})" if (scope := get_scope(runs)) else ""
    yield f"{case}: {verdict}{scope_note}. {subject.caveat}".rstrip()
    reasons = [f"{run.outcome}: {run.summary.splitlines()[0]}" for run in runs if not run.judged]
    reasons += [f"known {', '.join(run.shown)}: {run.known}" for run in runs if run.known]
    reasons += [f"not checked: {u.check}: {u.why}" for run in runs if run.record for u in run.record.unchecked]
    reasons += [f"{run.id}: {note}" for run in runs if not run.findings for note in describe_extended_deadlines(run)]
    yield from (f"    {reason}" for reason in dict.fromkeys(reasons))


def format_totals(results: Sequence[Result]) -> str:
    statuses = [get_case_status(runs) for runs in group_by_case(results).values()]
    counts = [f"{statuses.count(status)} {word}" for status, word in _CASE_VERDICTS.items() if status in statuses]
    totals = f"Cases: {', '.join(counts) or 'none'}."
    if get_exit_status(results) is ExitStatus.NOT_JUDGED and ExitStatus.GOOD not in statuses:
        return f"{totals} Nothing was judged, so this is no success."
    return totals
