"""failstop repro and failstop matrix"""

import argparse
import sys
from collections.abc import Sequence
from copy import replace

from failstop.catalogue.selection import CaseSelection
from failstop.cli.interrupts import InterruptHandler
from failstop.cli.sessions import create_session, print_line
from failstop.model.errors import ExitStatus, UsageError
from failstop.model.launchers import MATRIX_FAULTS, MATRIX_POINTS
from failstop.model.results import get_exit_status
from failstop.model.spec import RunSpec
from failstop.model.text import suggest_choice
from failstop.reports import evidence, terminal
from failstop.runner.session import Session


def run_cases(options: argparse.Namespace, interrupts: InterruptHandler) -> ExitStatus:
    session = create_session(options, interrupts)
    return _run_and_report(session, CaseSelection.from_options(vars(options)).select_specs(), options.jobs)


def run_matrix(options: argparse.Namespace, interrupts: InterruptHandler) -> ExitStatus:
    session, choices = create_session(options, interrupts), [*MATRIX_FAULTS, *MATRIX_POINTS]
    for name in options.fault:
        if name not in choices:
            raise UsageError(f"the matrix has no fault or injection point '{name}'; {suggest_choice(name, choices)}")
    selection = replace(CaseSelection.from_options(vars(options)), matrix=True)
    if report := next((arm for arm in selection.select_arms() if not arm.is_in_matrix), None):
        raise UsageError(f"{report.case_id} is a case and not a launcher; run it with `failstop repro`")
    faults = set(options.fault).intersection(MATRIX_FAULTS) or MATRIX_FAULTS
    points = set(options.fault).intersection(MATRIX_POINTS) or MATRIX_POINTS
    cells = {"control", *(f"{fault}-{point}" for fault in faults for point in points)}
    specs = [spec for spec in selection.select_specs() if spec.labels.case and spec.labels.case.arm in cells]
    return _run_and_report(session, specs, options.jobs)


def _run_and_report(session: Session, specs: Sequence[RunSpec], max_concurrency: int | None) -> ExitStatus:
    with session:
        session.start_builds(specs, print_line, wait=max_concurrency == 1)
        for count, result in enumerate(session.run_specs(specs, max_concurrency), 1):
            print_line(f"{f'[{count}/{len(specs)}]':>7} {result.id} {terminal.format_outcome(result)}")
    results = session.results
    for result in results:
        if result.is_unexpected or (len(results) == 1 and result.judged):
            print(f"\n{evidence.explain_result(result)}")
    print(f"\n{terminal.format_summary(results, colour=sys.stdout.isatty())}\nResults: {session.config.directory}")
    return session.adjust_exit_status(get_exit_status(results))
