"""failstop resume"""

import argparse
import sys

from failstop.cli.interrupts import InterruptHandler
from failstop.cli.sessions import create_session
from failstop.model.errors import ExitStatus
from failstop.model.results import get_exit_status
from failstop.model.user_job import UserJob
from failstop.reports.resume import explain_resume
from failstop.workflows.resume import build_resume_spec


def check_resume(options: argparse.Namespace, interrupts: InterruptHandler) -> ExitStatus:
    job, session = UserJob.from_options(vars(options)), create_session(options, interrupts)
    spec = build_resume_spec(job, session.redactor, options.compare, options.resume_command, options.max_states)
    with session:
        results, session.resume = session.check_resume(spec, options.jobs, _print_progress)
    print(explain_resume(session.resume, results))
    print(f"Results: {session.config.directory}")
    return session.adjust_exit_status(get_exit_status(results))


def _print_progress(message: str) -> None:
    print(f"failstop: {message}", file=sys.stderr, flush=True)
