"""A job that has to exit 0 destroys its process group first.

A gloo thread that frees a tensor while the interpreter exits aborts the process. That is rare, and would be reported
as a violation. So these tests list the threads at exit, and do not wait for the abort.
"""

import re
from copy import replace

import pytest

from failstop import probe
from failstop.catalogue import loader
from failstop.catalogue.specs import build_arm_spec
from failstop.model import Completes

THREAD_RECORDER = """
import atexit, glob, os

@atexit.register
def record_thread_names():
    with open(os.path.join(os.path.dirname(__file__), "threads"), "a") as threads:
        threads.writelines(open(name).read() for name in glob.glob("/proc/self/task/*/comm"))
"""


def joins_process_group(arm):
    script = (arm.directory / arm.job.command.split()[0]).read_text()
    return re.search("(init|destroy)_process_group|end_training|pytorch_lightning|darts", script)


CONTROL_ARMS = [arm for arm in loader.load_all_arms() if arm.name == "control" and joins_process_group(arm)]


@pytest.mark.slow
@pytest.mark.parametrize("arm", CONTROL_ARMS, ids=lambda arm: arm.case_id)
def test_no_gloo_thread_is_alive_at_interpreter_exit(session, arm, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(THREAD_RECORDER)
    spec = build_arm_spec(arm)
    job = replace(spec.job, env=spec.job.env | {"PYTHONPATH": f"{probe.DIRECTORY}:{tmp_path}"})
    result = session.run_spec(replace(spec, job=job))
    assert isinstance(arm.contract, Completes), result.summary
    assert result.expected, result.summary
    assert "gloo" not in (tmp_path / "threads").read_text()
