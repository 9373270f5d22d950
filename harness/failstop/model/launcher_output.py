"""What launchers print when a process fails: which process they name as the cause, and which ones they stop.

Each pattern is searched in one line. It should contain a long literal text, which makes the search fast.
"""

from dataclasses import dataclass
from enum import StrEnum


class RankScope(StrEnum):
    """What the number in the `rank` group of a launcher's patterns counts."""

    GLOBAL = "global"  # the ranks of the job
    LOCAL = "local"  # the processes that one instance of the launcher has started; on one node, usually the ranks
    TASK = "task"  # the launcher's tasks on all nodes; they are the ranks unless each task is another launcher


@dataclass(frozen=True, kw_only=True)
class LauncherOutput:
    rank_scope: RankScope = RankScope.GLOBAL
    # The forms in which it names the cause. Each has one pattern per line, in order, with the groups `pid` or `rank`.
    attributions: tuple[tuple[str, ...], ...] = ()
    # Cleanup lines that say that it stops the process `pid` with `signal` or, with neither group, all processes.
    stop_lines: tuple[str, ...] = ()
    # Lines about the exit of the process `pid`, or of any process. They are cleanup lines if the launcher has stopped
    # that process, unless `signal` is one that it has not sent.
    exit_lines: tuple[str, ...] = ()
    other_cleanup_lines: tuple[str, ...] = ()


_NUMBER = r"[0-9]{1,9}\b"
_PID = rf"(?P<pid>{_NUMBER})"
_RANK = rf"(?P<rank>{_NUMBER})"
_SIGNAL = rf"(?:Signals\.)?(?P<signal>SIG[A-Z0-9]+|{_NUMBER})"
_EXIT_CODE = rf"(?:-{_SIGNAL}|{_NUMBER})"

LAUNCHER_OUTPUTS = {
    # Also `accelerate launch`, and torch.distributed.launch since torch 1.9: both run torchrun's agent.
    "torchrun": LauncherOutput(
        attributions=(
            (
                r"Root Cause(?: \(first observed failure\))?:\s*$",
                rf"  rank *: {_RANK} \(local_rank: ",
                rf"  exitcode *: -?\d+ \(pid: {_PID}\)",
            ),
        ),
        stop_lines=(
            rf"Sending process {_PID} closing signal {_SIGNAL}",
            rf"Closing process {_PID} via signal {_SIGNAL}",
            rf"Unable to shutdown process {_PID} via \S+, forcefully exiting via {_SIGNAL}",
        ),
        exit_lines=(
            rf"  exitcode *: {_EXIT_CODE} \(pid: {_PID}\)",
            rf"failed \(exitcode: {_EXIT_CODE}\) local_rank: \d+ \(pid: {_PID}\)",
            rf"Signal {_SIGNAL} \(\S+\) received by PID {_PID}",
        ),
    ),
    # Before torch 1.9. It names no process as the cause.
    "torch.distributed.launch": LauncherOutput(other_cleanup_lines=(r"Killing subprocess \d+\s*$",)),
    "torch.multiprocessing.spawn": LauncherOutput(
        rank_scope=RankScope.LOCAL,
        attributions=(
            (rf"Exception: process {_RANK} terminated with (?:signal|exit code)\b",),
            (rf"-- Process {_RANK} terminated with the following error:",),
        ),
        stop_lines=(
            rf"Terminating process {_PID} via signal {_SIGNAL}",
            rf"Unable to shutdown process {_PID} via SIGTERM , forcefully exiting via {_SIGNAL}",
        ),
    ),
    # The "[rank: N]" before this line is a local index, so only the pid is read.
    "Lightning": LauncherOutput(attributions=((rf"Child process with PID {_PID} terminated with code -?\d+\.",),)),
    # Of the processes that have failed by its next poll, it shows only the one with the lowest index.
    "paddle.distributed.launch": LauncherOutput(
        rank_scope=RankScope.LOCAL,
        attributions=((r"Container failed !!!", rf"Container rank {_RANK} status failed "),),
    ),
    # It names the first process of a node that died of a signal, even if it has sent that signal itself.
    "MPICH": LauncherOutput(
        attributions=((r"BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES", rf"=   PID {_PID} RUNNING AT "),),
        other_cleanup_lines=(r"=   (?:CLEANING UP REMAINING PROCESSES|YOU CAN IGNORE THE BELOW CLEANUP MESSAGES)",),
    ),
    # Version 4 prints "PID 0", so only the rank is read.
    "Open MPI": LauncherOutput(
        rank_scope=RankScope.TASK,
        attributions=(
            (rf" noticed that process rank {_RANK} with PID \d+ on node ",),
            (r"The first process to do so was:", rf"Process name: \[\S+,{_RANK}\]"),
        ),
        other_cleanup_lines=(r"Per user-direction, the job has been aborted",),
    ),
    # It lists every failed task. One of them is the cause only if srun then ends the step (--kill-on-bad-exit).
    "srun": LauncherOutput(
        rank_scope=RankScope.TASK,
        attributions=((rf"srun: error: \S+: task {_RANK}: ", r"srun: (?:\S+: )*Terminating (?:StepId=|job step )"),),
        stop_lines=(r"srun: (?:(?:\S+: )*Terminating (?:StepId=|job step )|forcing job termination)",),
        exit_lines=(
            r"srun: error: \S+: tasks? [\d,-]+: (?:Terminated|Killed|Exited with exit code)",
            r"\*\*\* STEP \S+ ON \S+ CANCELLED AT \S+ (?:DUE TO TASK FAILURE )?\*\*\*",
        ),
        other_cleanup_lines=(r"srun: Force Terminated (?:StepId=|job step )",),
    ),
}

# "[Rank N]" is an index in the collective's process group. Only the prefix of torch's C++ log has the global rank.
COLLECTIVE_TIMEOUT_PATTERN = (
    rf"(?:\[rank{_RANK}\]:\[E[^\]]{{0,200}}\] )?\[Rank \d+\] Watchdog caught collective operation timeout"
)
# libstdc++ prints this before it aborts a process on an uncaught exception.
ABORT_PATTERN = r"  what\(\):  (?P<message>.+)"
