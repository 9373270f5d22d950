"""Which commands can start warm."""

import itertools
import re
from collections.abc import Sequence

_PYTHON = re.compile(r"(.*/)?python[\d.]*t?")
_KEEPS_PROBE_OUT = re.compile(r"-[^-cmWX]*[IES]")


def get_python_options(command: Sequence[str]) -> Sequence[str]:
    """Return the arguments of `command` between the interpreter and its script, module or code."""
    for count, (before, word) in enumerate(itertools.pairwise(command)):
        if before not in ("-W", "-X") and (not word.startswith("-") or re.match("-[cm].", word)):
            return command[1 : count + 1]
    return command[1:]


def find_isolating_option(command: Sequence[str]) -> str | None:
    """Return the option of the interpreter in `command` that keeps out the probe, if there is one."""
    return next(filter(_KEEPS_PROBE_OUT.match, get_python_options(command)), None)


def find_preload_problem(modules: Sequence[str], command: Sequence[str]) -> str | None:
    if not all(map(str.isidentifier, ".".join(modules).split("."))):
        return "--preload takes one module's name each time, as in --preload torch; in Python, give a list"
    if not _PYTHON.fullmatch(command[0]):
        return "--preload forks an interpreter, so the command must start with python; for ranks, use --ranks"
    if word := find_isolating_option(command):
        return f"Python's {word} keeps out the probe, which --preload needs; leave out one of them"
    return None
