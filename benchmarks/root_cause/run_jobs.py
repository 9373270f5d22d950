"""Runs the jobs of jobs.toml, which fail with no injection, and writes their results for score.py.

    python benchmarks/root_cause/run_jobs.py RESULTS.json [NAME...]

The exit status is 1 if a job did not fail with its signature. Such a run is left out of RESULTS.json.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
from labels import DIRECTORY, LabelledJob, load_jobs

from failstop import stock
from failstop.environments import build, locks
from failstop.model.results import Result, Results
from failstop.runner.result_loader import read_results

JOB_ENV = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
COMMON_OPTIONS = ("--timeout=60", "--within=10")


def build_job_arguments(name: str, job: LabelledJob) -> list[str]:
    values = {"python": shlex.quote(sys.executable), "script": shlex.quote(str(DIRECTORY / "jobs" / f"{name}.py"))}
    if "{torch" in job.arguments:
        python = shlex.quote(str(build.ensure_environment(locks.read_lock(stock.TORCH, DIRECTORY)).python))
        values["torch_python"] = python
        values["torchrun"] = f"{python} -m torch.distributed.run --standalone --local-addr=127.0.0.1"
    return shlex.split(job.arguments.format_map(values))


def run_job(name: str, job: LabelledJob, results_directory: Path) -> Result:
    with tempfile.TemporaryDirectory() as working_directory:
        json_path = Path(working_directory, "run.json")
        command = [sys.executable, "-m", "failstop", "run", f"--name={name}", f"--json={json_path}"]
        command += [f"--results={results_directory}", *COMMON_OPTIONS, *build_job_arguments(name, job)]
        subprocess.run(command, cwd=working_directory, env=os.environ | JOB_ENV, stdout=subprocess.DEVNULL)
        [run] = read_results(json_path).runs
    return run


def has_failed_with_signature(run: Result, signature: str) -> bool:
    if not (run.judged and run.record) or run.record.has_succeeded:
        return False
    lines = [log.read_text(errors="replace") for log in Path(run.folder).glob("*.log")]
    for process in run.record.processes:
        for stack in (process.stack, *process.threads.values()):
            lines += map(str, stack)
    return bool(re.search(signature, "\n".join(lines), re.MULTILINE))


def main() -> int:
    jobs = load_jobs()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_path", type=Path, metavar="RESULTS.json")
    parser.add_argument("names", nargs="*", choices=jobs, metavar="NAME")
    options = parser.parse_args()
    names, runs = options.names or list(jobs), []
    for name in names:
        run = run_job(name, jobs[name], Path("failstop-results").absolute())
        print(f"{name}: {', '.join(run.shown)}", flush=True)
        if has_failed_with_signature(run, jobs[name].signature):
            runs.append(run)
        else:
            print(f"    it did not fail with the signature {jobs[name].signature!r}; logs: {run.folder}", flush=True)
    options.output_path.write_bytes(msgspec.json.encode(Results(runs=runs)))
    print(f"{len(runs)} of {len(names)} jobs failed with their signatures")
    return int(len(runs) < len(names))


if __name__ == "__main__":
    sys.exit(main())
