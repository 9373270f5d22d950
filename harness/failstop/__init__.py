"""Checks that a multi-process job stops promptly, with the true error, when one process fails."""
