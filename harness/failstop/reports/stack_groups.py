"""Groups the processes of a run by their stacks, and selects the groups and threads that explain it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from failstop.analysis.diagnosis.job import get_stack
from failstop.analysis.diagnosis.wording import describe_processes
from failstop.model.frames import Frame, Stack
from failstop.model.record import Process, Record
from failstop.reports.sections import Section, indent_lines, limit_lines
from failstop.reports.stacks import format_collapsed_stack, format_frame, format_full_stack

_MAX_NATIVE_FRAME_COUNT = 6
_MAX_NAME_COUNT = 4
_MAX_TASK_STACK_COUNT = 8


def build_stack_sections(record: Record, cause_pid: int | None, max_count: int) -> list[Section]:
    """Return a section for each of the first `max_count` groups, and one that names the processes of the others."""
    groups = _group_processes(record, cause_pid)
    if len(groups) > max_count:  # the largest group is what the others differ from, so it stays too
        largest = max(groups, key=len)
        if groups.index(largest) >= max_count:
            groups.remove(largest)
            groups.insert(max_count - 1, largest)
    sections = [_build_section(group, record) for group in groups[:max_count]]
    if omitted := [process for group in groups[max_count:] for process in group]:
        sections.append(Section("stacks that are only in the JSON results", [describe_processes(omitted)]))
    return sections


def sort_by_relevance(record: Record, cause_pid: int | None) -> list[Process]:
    """Return the root cause's process first, then launchers, ranks and the rest, each with the rarest state first."""

    def get_state(process: Process) -> object:
        return process.status, process.state == "T", process.stack

    counts = Counter(map(get_state, record.processes))

    def get_sort_key(process: Process) -> tuple[bool, bool, bool, bool, int]:
        is_launcher = process.parent is None and process.rank is None
        is_finished_child = process.rank is None and process.ended_s is not None
        return (
            process.pid != cause_pid,
            not is_launcher,
            process.rank is None,
            is_finished_child,
            counts[get_state(process)],
        )

    return sorted(record.processes, key=get_sort_key)


def _group_processes(record: Record, cause_pid: int | None) -> list[list[Process]]:
    """Return the group of the root cause first, then those of ranks, and among those the rarest main stack first."""
    has_only_helpers = all(process.is_helper for process in record.alive)
    groups: dict[object, list[Process]] = {}
    for process in record.processes:
        stack = get_stack(process)
        if stack and (has_only_helpers or not process.is_helper):
            threads = frozenset(_select_threads(process).values())
            key = stack, threads, frozenset(_get_tasks(process).values()), _is_from_timeout(process, record)
            groups.setdefault(key, []).append(process)
    stack_counts = Counter(get_stack(process) for group in groups.values() for process in group)

    def get_sort_key(group: list[Process]) -> tuple[bool, bool, int, int]:
        has_cause = any(process.pid == cause_pid for process in group)
        has_rank = any(process.rank is not None for process in group)
        return not has_cause, not has_rank, stack_counts[get_stack(group[0])], len(group)

    return sorted(groups.values(), key=get_sort_key)


def _get_tasks(process: Process) -> Mapping[str, Stack]:
    return process.snapshot.tasks if process.snapshot else {}


def _is_from_timeout(process: Process, record: Record) -> bool:
    """Return whether the main stack of `process` is older than the verdict."""
    return bool(not process.stack and process.snapshot and process.snapshot.at_s < record.verdict_s)


def _select_threads(process: Process) -> dict[str, Stack]:
    """Return the threads that run the user's code, block the exit, are in a collective or work for an executor."""
    names = set()
    if snapshot := process.snapshot:
        names = {*snapshot.non_daemon_threads, *(entry.thread for entry in snapshot.collectives if entry.is_pending)}
    return {name: stack for name, stack in process.threads.items() if name in names or any(map(_is_job_work, stack))}


def _is_job_work(frame: Frame) -> bool:
    # An executor's thread is in _WorkItem.run only while it has a task; an idle one is in _worker.
    is_executor_task = frame.file.endswith("/concurrent/futures/thread.py") and frame.short_function == "run"
    return frame.is_user_code or is_executor_task or frame.file.endswith("/distributed_c10d.py")


def _build_section(group: list[Process], record: Record) -> Section:
    process = group[0]
    time_note = " when a collective timed out" if _is_from_timeout(process, record) else ""
    title = f"stack of {describe_processes(group)}{time_note}, innermost first"
    return Section(title, list(_format_collapsed(process)), list(_format_uncollapsed(process)))


def _format_collapsed(process: Process) -> Iterator[str]:
    threads, tasks = _select_threads(process), _get_tasks(process)
    yield from limit_lines([format_frame(frame) for frame in process.native], _MAX_NATIVE_FRAME_COUNT)
    yield from format_collapsed_stack(get_stack(process))
    non_daemon_names = process.snapshot.non_daemon_threads if process.snapshot else ()
    non_daemon_threads = {name: threads.get(name, ()) for name in non_daemon_names}
    other_threads = {name: stack for name, stack in threads.items() if name not in non_daemon_threads}
    yield from _format_named_stacks("non-daemon thread", non_daemon_threads, format_collapsed_stack)
    yield from _format_named_stacks("thread", other_threads, format_collapsed_stack)
    shown_stacks = list(dict.fromkeys(tasks.values()))[:_MAX_TASK_STACK_COUNT]
    shown_tasks = {name: stack for name, stack in tasks.items() if stack in shown_stacks}
    yield from _format_named_stacks("asyncio task", shown_tasks, format_collapsed_stack)
    if task_count := len(tasks) - len(shown_tasks):
        yield f"and {task_count} more asyncio {'task' if task_count == 1 else 'tasks'}"
    if thread_count := len(process.threads) - len(threads):
        yield f"and {thread_count} {'thread' if thread_count == 1 else 'threads'} with only library frames"


def _format_uncollapsed(process: Process) -> Iterator[str]:
    yield from format_full_stack((*process.native, *get_stack(process)))
    yield from _format_named_stacks("thread", process.threads, format_full_stack)
    yield from _format_named_stacks("asyncio task", _get_tasks(process), format_full_stack)


def _format_named_stacks(
    noun: str, stacks: Mapping[str, Stack], format_stack: Callable[[Stack], list[str]]
) -> Iterator[str]:
    """Yield each distinct stack once, after the names that have it."""
    names_by_stack: dict[Stack, list[str]] = {}
    for name, stack in stacks.items():
        names_by_stack.setdefault(stack, []).append(name)
    for stack, names in names_by_stack.items():
        remainder = f" and {len(names) - _MAX_NAME_COUNT} more" if len(names) > _MAX_NAME_COUNT else ""
        yield f"{noun}{'s' if len(names) > 1 else ''} {', '.join(names[:_MAX_NAME_COUNT])}{remainder}:"
        yield from indent_lines(format_stack(stack) or ["no Python frame was read"])
