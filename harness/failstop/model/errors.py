"""The ways in which failstop itself ends. Each message names the cause and the remedy."""

from enum import IntEnum


class ExitStatus(IntEnum):
    GOOD = 0
    BAD = 1
    USAGE = 2
    NOT_JUDGED = 3


class UsageError(ValueError):
    """The request is wrong: exit status 2."""


class CannotJudge(RuntimeError):
    """The request is fine, but this machine cannot carry it out: exit status 3."""


class DidNotInstall(CannotJudge):
    """The packages could not be installed, so their behaviour is unknown."""


class RunCancelled(Exception):
    """The session was interrupted or cancelled before the run had a record."""
