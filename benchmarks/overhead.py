"""Measures how much failstop slows a job. Each ratio is a median of paired samples, with its 95% interval."""

import argparse
import contextlib
import itertools
import math
import os
import random
import socket
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from speed import FAILSTOP, JOBS, LOOPBACK, print_measurement, time_call

from failstop import stock
from failstop.environments import build, locks
from failstop.model.candidates import Candidate
from failstop.model.events import PointCounted
from failstop.plugin.checker import Failstop
from failstop.runner.builds import BuildRequest, EnvironmentBuilder
from failstop.runner.config import SessionConfig
from failstop.runner.session import Session

MONITORING_PYTHON = "3.13.16"
UNREACHED_COUNT = 1_000_000
RANK_COUNT, STARTUP_TIMEOUT_S = 2, 300
IMPORT_ROUND_COUNT = 6
BATCH_COUNT, BATCH_STEP_COUNT, WARMUP_STEP_COUNT = 90, 10, 50

BASELINE = "plain"
IMPORT_VARIANTS = {
    BASELINE: [],
    "call=train_step": [f"kill:call=train_step,nth={UNREACHED_COUNT}"],
    "call=forward, which torch defines too": [f"kill:call=forward,nth={UNREACHED_COUNT}"],
}
# The options of `failstop run`, or None to run without failstop.
STEP_VARIANTS = {
    BASELINE: None,
    "plain again, as a control": None,
    "failstop run": [],
    "step=": [f"--inject=kill:rank=1,step={UNREACHED_COUNT}"],
    "call=train_step": [f"--inject=kill:rank=1,call=train_step,nth={UNREACHED_COUNT}"],
}


class StepTime(NamedTuple):
    cpu_s: float  # summed over the ranks
    wall_s: float  # of the slowest rank


class TrainingJob:
    """A running jobs/ddp_steps.py, which is idle between batches."""

    def __init__(self, python, failstop_options, socket_path):
        self._listener = socket.create_server(str(socket_path), family=socket.AF_UNIX)
        self._listener.settimeout(STARTUP_TIMEOUT_S)
        self._streams, self._step_count = [], 0
        self._has_injection = bool(failstop_options)
        command = [python, JOBS / "ddp_steps.py", socket_path]
        if failstop_options is None:
            rank_variables = [{"RANK": str(rank)} for rank in range(RANK_COUNT)]
        else:
            command, rank_variables = (
                [*FAILSTOP, "run", f"--ranks={RANK_COUNT}", *failstop_options, "--", *command],
                [{}],
            )
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        # failstop and torchrun start each rank in a new session, which Linux's autogroups schedule differently.
        options["start_new_session"] = failstop_options is None
        self._processes = [
            subprocess.Popen(command, env=os.environ | LOOPBACK | variables, **options) for variables in rank_variables
        ]

    def wait_for_ranks(self):
        for _ in range(RANK_COUNT):
            with self._listener.accept()[0] as connection:
                self._streams.append(connection.makefile("rw"))

    def time_steps(self, step_count):
        for stream in self._streams:
            print(step_count, file=stream, flush=True)
        cpu_times, wall_times = zip(*(map(float, stream.readline().split()) for stream in self._streams), strict=True)
        self._step_count += step_count
        return StepTime(sum(cpu_times) / step_count, max(wall_times) / step_count)

    def close(self):
        """End the job, and check that an injection has counted every step."""
        for stream in (*self._streams, self._listener):
            stream.close()
        for process in self._processes:
            output, _ = process.communicate()
            if self._has_injection:
                assert f"rank 1 reached {self._step_count}" in output, output
            else:
                assert process.returncode == 0, output


def compute_median_interval(values):
    """Return the order statistics that enclose the true median with a probability of at least 95%."""
    ordered, count = sorted(values), len(values)
    tail_probabilities = itertools.accumulate(math.comb(count, index) / 2**count for index in range(count))
    index = sum(probability <= 0.025 for probability in tail_probabilities) - 1
    assert index >= 0, f"a 95% interval needs at least 6 values, not {count}"
    return ordered[index], ordered[-1 - index]


def print_ratios(title, rounds):
    """Each of `rounds` has the seconds of every variant, measured back to back."""
    print_measurement(f"{title}: {BASELINE}", [1000 * seconds[BASELINE] for seconds in rounds], "ms")
    for variant in sorted(rounds[0].keys() - {BASELINE}):
        increases = [seconds[variant] / seconds[BASELINE] - 1 for seconds in rounds]
        low, high = compute_median_interval(increases)
        print(f"    {variant:58}{statistics.median(increases):+8.1%}    ({low:+.1%} to {high:+.1%})", flush=True)


def shuffle_variants(variants):
    return random.sample(list(variants), len(variants))


def time_import(failstop, python, injections):
    record = failstop.run([python, JOBS / "import_torch.py"], inject=injections, env=LOOPBACK).record
    assert record.has_succeeded, record.streams
    assert not injections or record.list_events(PointCounted), f"{injections} counted no call"
    return float(record.streams[0].tail)


def measure_import(failstop, version, python, round_count):
    time_import(failstop, python, [])  # fills the page cache and writes the bytecode
    rounds = [
        {name: time_import(failstop, python, IMPORT_VARIANTS[name]) for name in shuffle_variants(IMPORT_VARIANTS)}
        for _ in range(round_count)
    ]
    print_ratios(f"Python {version}, import torch, CPU time", rounds)


def time_batches(python):
    """Start every variant, and then let them take turns."""
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        jobs = {}
        for index, name in enumerate(shuffle_variants(STEP_VARIANTS)):
            jobs[name] = TrainingJob(python, STEP_VARIANTS[name], Path(directory, str(index)))
            stack.callback(jobs[name].close)
        for job in jobs.values():
            job.wait_for_ranks()
            job.time_steps(WARMUP_STEP_COUNT)
        return [
            {name: jobs[name].time_steps(BATCH_STEP_COUNT) for name in shuffle_variants(jobs)}
            for _ in range(BATCH_COUNT)
        ]


def measure_step(version, python, launch_count):
    rounds = [times for _ in range(launch_count) for times in time_batches(python)]
    for clock, field in (("CPU", "cpu_s"), ("wall", "wall_s")):
        seconds = [{name: getattr(step_time, field) for name, step_time in times.items()} for times in rounds]
        print_ratios(f"Python {version}, DDP step, {clock} time", seconds)


def measure_run(failstop):
    failstop.check(["true"])
    extra = [time_call(failstop.check, ["true"]) - time_call(subprocess.run, ["true"]) for _ in range(200)]
    print_measurement("a run through the fixture, less subprocess.run", [1000 * seconds for seconds in extra], "ms")


def ensure_torch_pythons():
    """Return two interpreters with the same torch, by version: one without sys.monitoring and one with it."""
    candidate = Candidate(requirements=stock.TORCH_2_13.pins, date=stock.TORCH_2_13.date)
    request = BuildRequest(locks.read_lock(stock.cpython(MONITORING_PYTHON), JOBS), candidate)
    return {
        stock.TORCH_2_13.python: build.ensure_environment(locks.read_lock(stock.TORCH_2_13, JOBS)).python,
        MONITORING_PYTHON: EnvironmentBuilder(Path.cwd()).ensure_built(request).python,
    }


def main():
    all_names = ["run", "import", "step"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=all_names, help="the measurements (default: all)")
    parser.add_argument("--scale", type=int, default=1, metavar="N", help="take N times as many samples")
    parser.add_argument("--results", type=Path, default=".benchmarks", metavar="DIR", help="for the logs")
    options = parser.parse_args()
    names = options.names or all_names
    options.results.mkdir(parents=True, exist_ok=True)
    os.chdir(options.results)
    with Session(SessionConfig(directory=Path("results").absolute())) as session:
        failstop = Failstop(session)
        if "run" in names:
            measure_run(failstop)
        pythons = ensure_torch_pythons() if {"import", "step"} & set(names) else {}
        for version, python in pythons.items():
            if "import" in names:
                measure_import(failstop, version, python, options.scale * IMPORT_ROUND_COUNT)
            if "step" in names:
                measure_step(version, python, options.scale)


if __name__ == "__main__":
    main()
