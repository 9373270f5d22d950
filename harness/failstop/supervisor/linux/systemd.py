"""Requests a delegated cgroup from systemd. systemd-run keeps the command's pid, and removes the scope on exit."""

import os
import subprocess
from collections.abc import Sequence

SCOPE_FLAG = "--in-scope"  # tells a failstop process that its cgroup is delegated to it


def wrap_in_scope(command: Sequence[str]) -> list[str]:
    manager = "--user" if os.geteuid() else "--system"
    options = ["--scope", "--quiet", "--collect", "--no-ask-password", "--property=Delegate=yes"]
    return ["systemd-run", manager, *options, "--", *command, SCOPE_FLAG]


def get_scope_error() -> str | None:
    try:
        completed = subprocess.run(
            wrap_in_scope(["true"]), stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
    except FileNotFoundError:
        return "systemd-run is not installed"
    if completed.returncode:
        return f"systemd-run failed: {' '.join(completed.stderr.split())}"
    return None
