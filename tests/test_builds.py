"""Environments are built in the background, while the arms whose environments are ready run."""

import json
import os
import subprocess
import sys

import pytest

import tinypool
from support import create_cache_with_python, wait_until

COMMANDS = {
    "cli": ["failstop", "repro", "tiny"],
    "xdist": ["pytest", "-p", "failstop.plugin.cases", "-n3", "--dist=worksteal", "cases/tiny"],
}


@pytest.mark.runtimes
@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_a_slow_download_delays_only_its_own_arm(tiny_world, tmp_path, command):
    def has_other_arm_finished():
        """A run that has only started has a placeholder result.json, whose outcome is `error`."""
        paths = tmp_path.glob("failstop-results/*/tiny.[fc]*/result.json")
        return any(run["outcome"] == "held" for path in paths for run in json.loads(path.read_text())["runs"])

    def may_serve(path):
        return "tinypool-1.0" not in path or wait_until(has_other_arm_finished, 100)

    (tmp_path / "cases").symlink_to(tiny_world["FAILSTOP_CASES"])
    with tinypool.serve_index(may_serve) as url:
        overrides = {
            "UV_DEFAULT_INDEX": url,
            "UV_HTTP_TIMEOUT": "200",
            "FAILSTOP_CACHE": str(create_cache_with_python(tmp_path)),
        }
        completed = subprocess.run(
            [sys.executable, "-m", *command],
            env=os.environ | tiny_world | overrides,
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
    assert completed.returncode == 0, completed.stdout + completed.stderr
    assert (
        0
        < completed.stdout.find("built environment tinypool-1.4")
        < completed.stdout.find("built environment tinypool-1.0")
    )
