"""Errors that end a run early."""


class Aborted(Exception):
    """The run cannot lead to a verdict."""
