"""Describes what the live processes of a job are doing."""

from collections.abc import Callable, Iterable

from failstop.analysis.diagnosis.job import JobIndex, get_stack
from failstop.analysis.diagnosis.waits import explain_wait, is_waiting_for_result
from failstop.analysis.diagnosis.wording import describe_position, describe_processes, name_process, shorten_command
from failstop.model.frames import find_user_frame
from failstop.model.record import Process
from failstop.model.root_cause import CauseKind

_MAX_CLAUSE_COUNT = 4


def describe_live_processes(job: JobIndex, excluded: Iterable[Process] = ()) -> list[str]:
    """Return a clause for each group of processes that do the same."""
    # If any rank is alive, omit the launcher and the ranks' workers, which only wait for the ranks.
    alive = [process for process in job.working_processes if process.rank is not None] or job.working_processes
    excluded_ids = set(map(id, excluded))
    selected = [process for process in alive if id(process) not in excluded_ids and not _is_wrapper(job, process)]
    if not all(map(_is_idle_worker, alive)):
        selected = [process for process in selected if not _is_idle_worker(process)]
    return describe_groups(job, selected, lambda process: describe_activity(job, process))


def describe_groups(job: JobIndex, processes: Iterable[Process], describe: Callable[[Process], str]) -> list[str]:
    """Group `processes` by their predicates. Of many groups, keep the largest and the smallest: the odd ones out."""
    groups: dict[str, list[Process]] = {}
    for process in processes:
        groups.setdefault(describe(process), []).append(process)
    by_size = sorted(groups, key=lambda predicate: len(groups[predicate]))
    kept = {*by_size[: _MAX_CLAUSE_COUNT - 1], *by_size[-1:]}
    clauses = [_format_clause(job, group, predicate) for predicate, group in groups.items() if predicate in kept]
    if omitted := [process for predicate in groups.keys() - kept for process in groups[predicate]]:
        clauses.append(_format_clause(job, omitted, "is elsewhere"))
    return clauses


def describe_activity(job: JobIndex, process: Process) -> str:
    """Return a predicate in the singular, such as "is still in all_reduce at train.py:31"."""
    stack, command = get_stack(process), shorten_command(process.command)[:60]
    if process.state == "T":
        return f"is stopped {describe_position(stack)}" if stack else f"is stopped in `{command}`"
    wait = explain_wait(job, process)
    if wait and wait.kind is not CauseKind.DEADLOCK:  # which says no more than the position
        return wait.predicate
    if stack:
        return f"is still {describe_position(stack)}"
    return "is still in the shutdown of its interpreter" if process.finished_s else f"is still running `{command}`"


def _format_clause(job: JobIndex, group: list[Process], predicate: str) -> str:
    if len(group) == 1:
        return f"{group[0].name if 'running `' in predicate else name_process(job, group[0])} {predicate}"
    verb, _, complement = predicate.partition(" ")
    plural_verb = {"is": "are", "was": "were", "has": "have"}.get(verb, verb.removesuffix("s"))
    return f"{describe_processes(group)} {plural_verb} {complement}"


def _is_idle_worker(process: Process) -> bool:
    """Return whether it is a worker of a pool or a DataLoader that waits for a task."""
    is_worker = (process.title or process.worker is not None) and process.rank is None and process.state != "T"
    stack = get_stack(process)
    return bool(is_worker and not find_user_frame(stack) and is_waiting_for_result(process))


def _is_wrapper(job: JobIndex, process: Process) -> bool:
    """Return whether it is a shell or the like that only waits for a Python program."""
    is_waiting = any(child.is_python and child.ended_s is None for child in job.list_children(process))
    return is_waiting and not (process.is_python or get_stack(process))
