"""failstop sweep"""

import argparse
import sys

from failstop.cli.console import open_console
from failstop.cli.interrupts import InterruptHandler
from failstop.cli.sessions import create_session, print_line
from failstop.model.errors import ExitStatus
from failstop.model.results import Result, get_exit_status
from failstop.model.sweep import Sweep
from failstop.model.text import format_duration
from failstop.reports import terminal
from failstop.reports.sweep import format_sweep, name_cell
from failstop.workflows.sweep import Progress, SweepRunner


def sweep_job(options: argparse.Namespace, interrupts: InterruptHandler) -> ExitStatus:
    sweep = Sweep.from_options(vars(options))
    with open_console(options.show_output) as console:
        session = create_session(options, interrupts, console)
        runner = SweepRunner(session, sweep, session.config.policy, print_line, _print_result)
        try:
            with session:
                runner.run_sweep(options.jobs)
        finally:  # an interruption between two runs is an exception
            if runner.results:
                print(f"\n{format_sweep(runner.results, sys.stdout.isatty())}\nResults: {session.config.directory}")
    return session.adjust_exit_status(get_exit_status(runner.results))


def _print_result(result: Result, progress: Progress) -> None:
    counts = f"[{progress.finished_count}/{progress.total_count}]"
    estimate = f" (about {format_duration(progress.remaining_s)} left)" if progress.remaining_s else ""
    print_line(f"{counts:>7} {name_cell(result)} {terminal.format_cell(result)}{estimate}")
