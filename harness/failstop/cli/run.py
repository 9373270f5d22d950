"""failstop run"""

import argparse
from collections import Counter

from failstop.cli.console import open_console
from failstop.cli.interrupts import InterruptHandler
from failstop.cli.sessions import create_session, print_line
from failstop.model.errors import ExitStatus
from failstop.model.results import Result, get_exit_status
from failstop.model.user_job import UserJob
from failstop.reports.evidence import explain_result, format_verdict
from failstop.workflows.user_job import build_repeated_specs


def run_job(options: argparse.Namespace, interrupts: InterruptHandler) -> ExitStatus:
    job = UserJob.from_options(vars(options))
    with open_console(options.show_output) as console:
        session = create_session(options, interrupts, console)
        specs = build_repeated_specs(job, session.redactor, options.repeat)
        with session:
            for result in session.run_specs(specs, options.jobs):
                if options.repeat > 1 and not options.show_output:
                    _print_verdict(result)
    results = session.results
    if results and options.repeat > 1:
        if options.show_output:  # only now, so that a blocked standard output does not delay the next run
            for result in results:
                _print_verdict(result)
        _print_repeated_results(results)
        print(f"Results: {session.config.directory}")
    elif results:
        print(explain_result(results[0]))
    return session.adjust_exit_status(get_exit_status(results))


def _print_verdict(result: Result) -> None:
    print_line(f"{result.id}: {format_verdict(result)}: {result.summary}")


def _print_repeated_results(results: list[Result]) -> None:
    """Explain the first violation, or else the first error, and count all verdicts."""
    worst = min(results, key=lambda result: (result.expected, not result.judged))
    if not worst.expected:
        print(f"\n{explain_result(worst)}")
    counts = Counter(map(format_verdict, results)).most_common()
    print(f"\nOf {len(results)} runs: {', '.join(f'{count} {verdict}' for verdict, count in counts)}.")
