"""Times `failstop sweep -n auto` against a shell loop over its cells' repeat commands, and compares the verdicts.

    python benchmarks/sweep_speed.py [SWEEP OPTIONS] -- COMMAND...

The sweep's time includes its fault-free runs, which the loop does not need. The exit status is 1 if a verdict differs.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

_JUDGED_STATUSES = (0, 1, 3)


def time_command(command: list[str]) -> float:
    """The repeat commands start with `failstop`, so it is taken from this interpreter's environment."""
    search_path = os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)])
    start_time = time.monotonic()
    completed = subprocess.run(command, env=os.environ | {"PATH": search_path}, stdout=subprocess.DEVNULL)
    if completed.returncode not in _JUDGED_STATUSES:
        sys.exit(f"{shlex.join(command)} exited with status {completed.returncode}")
    return time.monotonic() - start_time


def read_runs(path: Path) -> list[dict[str, Any]]:
    return list(json.loads(path.read_text())["runs"])


def format_verdict(run: dict[str, Any]) -> str:
    return " ".join([run["outcome"], *run["findings"]])


def write_loop_script(runs: list[dict[str, Any]], directory: Path) -> Path:
    lines = []
    for index, run in enumerate(runs):
        options = shlex.join([f"--json={directory}/{index}.json", f"--results={directory}/loop"])
        lines.append(run["repeat"].replace("failstop run", f"failstop run {options}", 1))
    script = directory / "loop.sh"
    script.write_text("\n".join(lines) + "\n")
    return script


def compare_sweep_with_loop(arguments: list[str], directory: Path) -> int:
    options = ["-n", "auto", f"--json={directory}/sweep.json", f"--results={directory}/sweep"]
    sweep_s = time_command([sys.executable, "-m", "failstop", "sweep", *options, *arguments])
    runs = read_runs(directory / "sweep.json")
    if not all("--inject=" in run["repeat"] for run in runs):
        sys.exit(f"the job does not hold with no fault: {runs[0]['summary']}")
    print(f"sweep -n auto: {sweep_s:.1f} s for {len(runs)} cells on {os.process_cpu_count()} cores", flush=True)
    loop_s = time_command(["bash", str(write_loop_script(runs, directory))])
    print(f"shell loop:    {loop_s:.1f} s\nspeed-up:      {loop_s / sweep_s:.2f}x")
    # Only a sweep knows that a fault was mistimed, so a skipped cell has no verdict to compare.
    pairs = [(run, read_runs(directory / f"{index}.json")[0]) for index, run in enumerate(runs)]
    compared = [(run, rerun) for run, rerun in pairs if run["outcome"] != "skipped"]
    different = [(run, rerun) for run, rerun in compared if format_verdict(run) != format_verdict(rerun)]
    print(f"verdicts:      {len(compared) - len(different)} of {len(compared)} agree")
    for run, rerun in different:
        print(f"  {run['id']}: {format_verdict(run)} in the sweep, and {format_verdict(rerun)} in the loop")
        print(*(f"    {detail}" for detail in [*run["details"], *rerun["details"]]), sep="\n")
    return int(bool(different))


if __name__ == "__main__":
    if "--" not in sys.argv:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(prefix="sweep-speed-") as temporary_directory:
        sys.exit(compare_sweep_with_loop(sys.argv[1:], Path(temporary_directory)))
