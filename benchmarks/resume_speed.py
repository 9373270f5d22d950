"""Times `failstop resume` against killing and restarting the job at every crash state, and the cost of recording.

    python benchmarks/resume_speed.py [--samples N] [--compare REGEX] -- COMMAND... {output_directory}

The baseline is timed at N evenly spaced states, and scaled to all of them. Its runs are one at a time.
"""

import argparse
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from failstop.crash_states.store import CrashStateStore
from failstop.model.contracts import DEFAULT_MAX_STATES
from failstop.model.user_job import UserJob
from failstop.runner.config import SessionConfig
from failstop.runner.resume.launches import ResumeLauncher
from failstop.runner.session import Session
from failstop.workflows.resume import build_resume_spec

RECORDING_ROUND_COUNT = 5


def time_plain_run(command, directory):
    arguments = [argument.replace("{output_directory}", str(directory)) for argument in command]
    started = time.monotonic()
    subprocess.run(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
    return time.monotonic() - started


def measure_recording(command, create_launcher):
    """Return the ratio of each recorded run to the plain run just before it, and the last launcher."""
    ratios = []
    for _ in range(RECORDING_ROUND_COUNT):
        launcher = create_launcher()
        plain_s = time_plain_run(command, launcher.job_directory)
        launcher.empty_job_directory()
        ratios.append(launcher.record_states().record.verdict_s / plain_s)
    return ratios, launcher


def measure_baseline(command, launcher, sample_count):
    """Return the mean seconds for one state: the job until its kill, and a plain restart."""
    states = CrashStateStore(launcher.store_directory).states
    seconds = []
    for number in range(sample_count):
        state = states[(2 * number + 1) * len(states) // (2 * sample_count)]
        until_kill_s = launcher.run_until_killed(state.next_operation, "kill").record.verdict_s
        seconds.append(until_kill_s + time_plain_run(command, launcher.job_directory))
        launcher.empty_job_directory()
    return statistics.mean(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--samples", type=int, default=4)
    parser.add_argument("--compare")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    directory = Path(tempfile.mkdtemp())
    with Session(SessionConfig(directory=directory / "results")) as session, session.open_executor() as executor:
        spec = build_resume_spec(UserJob(options.command), session.redactor, options.compare, None, DEFAULT_MAX_STATES)
        ratios, launcher = measure_recording(
            options.command, lambda: ResumeLauncher(spec, Path(tempfile.mkdtemp(dir=directory)), executor)
        )
        started = time.monotonic()
        _, report = session.check_resume(spec, None, lambda _: None)
        resume_s = time.monotonic() - started
        baseline_s = report.state_count * measure_baseline(options.command, launcher, options.samples)
    shutil.rmtree(directory)
    print(f"recording: {statistics.median(ratios) - 1:+.1%} ({min(ratios) - 1:+.1%} to {max(ratios) - 1:+.1%})")
    print(f"resume: {resume_s:.0f} s, {report.tested_count} restarts for {report.state_count} states")
    print(f"kill and restart at every state: {baseline_s:.0f} s; ratio {baseline_s / resume_s:.1f}")


if __name__ == "__main__":
    main()
