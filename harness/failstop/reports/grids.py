"""Arranges the runs of a sweep, or of the launcher matrix, in rows and columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from failstop.model.cells import Phase, parse_cell_id
from failstop.model.results import Result


@dataclass(frozen=True)
class Grid:
    columns: Sequence[str]
    rows: Mapping[str, Mapping[str, Result]]  # the run of each row and column


def build_matrix_grid(runs_by_launcher: Mapping[str, Sequence[Result]]) -> Grid:
    entries = ((run.subject.arm, name, run) for name, runs in runs_by_launcher.items() for run in runs if run.subject)
    return _build_grid(entries, list(runs_by_launcher))


def build_sweep_grid(runs: Iterable[Result]) -> Grid:
    return _build_grid(((cell.row, cell.phase, run) for run in runs if (cell := parse_cell_id(run.id))), list(Phase))


def _build_grid(entries: Iterable[tuple[str, str, Result]], column_order: Sequence[str]) -> Grid:
    """Of several runs of one cell, the grid has the first that is not as expected."""
    rows: dict[str, dict[str, Result]] = {}
    for row, column, run in entries:
        cells = rows.setdefault(row, {})
        if column not in cells or _get_severity(run) > _get_severity(cells[column]):
            cells[column] = run
    return Grid([str(column) for column in column_order if any(column in cells for cells in rows.values())], rows)


def _get_severity(run: Result) -> tuple[bool, bool, bool]:
    return run.is_unexpected, bool(run.findings), run.judged
