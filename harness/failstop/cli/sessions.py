"""Connects a Session to the command line."""

import argparse
import sys

from failstop.cli.interrupts import InterruptHandler
from failstop.model.console import Console
from failstop.model.text import format_paragraph
from failstop.runner.config import SessionConfig
from failstop.runner.session import Session


def create_session(
    options: argparse.Namespace, interrupts: InterruptHandler, console: Console | None = None
) -> Session:
    session = Session(SessionConfig.from_options(vars(options), console))
    interrupts.interrupt_runs = session.interrupt_runs
    return session


def print_line(line: str) -> None:
    sys.stdout.write(f"{format_paragraph(line)}\n")  # one write, because build threads print too
