"""Checks that the outcomes of a normal run do not depend on how its arms were started.

    python benchmarks/agreement.py serial|cold|warm RESULTS.json [NAME...]

It runs the arms of RESULTS.json again, or those of them that are named, and prints each that differs. `serial` runs
one at a time. `cold` takes the arms that were warm, and `warm` the reports' arms that were cold and need not be.
"""

import ast
import itertools
import json
import shlex
import sys
from copy import replace
from pathlib import Path

from failstop.catalogue import loader
from failstop.catalogue.specs import ArmOverrides, build_arm_spec
from failstop.model import Kind
from failstop.runner.config import SessionConfig, choose_session_directory
from failstop.runner.session import Session


def build_cold_spec(arm):
    return build_arm_spec(arm, ArmOverrides(cold=True)) if build_arm_spec(arm).job.preload else None


def build_warm_spec(arm):
    """Return a spec that preloads the job's first imports, or None if the arm has to start cold or is warm already."""
    python_version = tuple(map(int, arm.declaration.environment.python.split(".")))
    if arm.job.preload or arm.is_in_matrix or arm.case.kind is Kind.FORK or python_version < (3, 8):
        return None
    if not (arm.job.via.startswith("{python}") and arm.job.can_start_warm and (modules := list_first_imports(arm))):
        return None
    spec = build_arm_spec(arm)
    return replace(spec, job=replace(spec.job, preload=modules))


def list_first_imports(arm):
    """Return the package of the launcher, or else the modules that the script imports before any other statement."""
    if "-m" in (launcher := shlex.split(arm.job.via)):
        return (launcher[launcher.index("-m") + 1].partition(".")[0],)
    script = ast.parse((arm.directory / shlex.split(arm.job.command)[0]).read_text())
    imports = itertools.takewhile(lambda node: isinstance(node, ast.Import | ast.ImportFrom), script.body[1:])
    return tuple(getattr(node, "module", None) or node.names[0].name for node in imports)


def main(mode, results_path, *names):
    reference = {run["id"]: run for run in json.loads(Path(results_path).read_text())["runs"] if run["record"]}
    arms = [arm for arm in (loader.select_arms(names) if names else loader.load_all_arms()) if arm.id in reference]
    build_spec = {"serial": build_arm_spec, "cold": build_cold_spec, "warm": build_warm_spec}[mode]
    specs, agreeing_count = list(filter(None, map(build_spec, arms))), 0
    with Session(SessionConfig(directory=choose_session_directory(None))) as session:
        for run in session.run_specs(specs, max_concurrency=1 if mode == "serial" else None):
            before = reference[run.id]
            if (run.outcome, run.findings, run.expected) == (before["outcome"], before["findings"], before["expected"]):
                agreeing_count += 1
            else:
                print(f"{run.id}: {' '.join([run.outcome, *run.findings])}; {run.summary}")
                print(f"    was {' '.join([before['outcome'], *before['findings']])}; logs: {run.folder}", flush=True)
    print(f"{agreeing_count} of {len(specs)} agree; {len(arms) - len(specs)} were left out")
    return agreeing_count < len(specs) or not specs


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
