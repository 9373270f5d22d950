"""Reads what a restart printed and did, and compares it with the uninterrupted run."""

from pathlib import Path

from failstop.analysis.resume.findings import is_more_work
from failstop.analysis.resume.lines import Output, ReferenceOutput
from failstop.analysis.resume.operations import describe_state
from failstop.crash_states.store import CrashStateStore
from failstop.model.record import Record
from failstop.model.results import Result
from failstop.model.resume import Comparison, Restart, Work
from failstop.model.text import strip_control_characters

_MAX_LISTED_FILE_COUNT = 20


class Reference:
    """The uninterrupted run, and the states that it went through."""

    def __init__(self, result: Result, store: CrashStateStore, compare: str | None) -> None:
        assert result.record
        self.store, self.output = store, ReferenceOutput(_read_output(result), compare)
        self._takes_steps = _count_steps(result.record) > 0
        final_entries = store.list_entries(len(store.states) - 1)
        self._checkpoint_bytes = max(
            (entry.size for entry in final_entries.values() if entry.kind == "file"), default=0
        )
        self._final_checkpoint = {
            path: entry.digest
            for path, entry in final_entries.items()
            if entry.kind == "file" and 2 * entry.size >= self._checkpoint_bytes
        }

    def compare_uninterrupted(self, result: Result) -> Comparison:
        return self.output.compare_output(_read_output(result))

    def describe_restart(self, result: Result, index: int) -> Restart:
        assert result.record
        output, state, entries = _read_output(result), self.store.states[index], self.store.list_entries(index)
        activity = result.record.file_activity
        has_final_checkpoint = all(
            path in entries and entries[path].digest == digest for path, digest in self._final_checkpoint.items()
        )
        return Restart(
            state_index=index,
            description=describe_state(state.operation, state.next_operation),
            files=self.list_files(index),
            work=Work(
                step_count=_count_steps(result.record) if self._takes_steps else None,
                line_count=self.output.count_repeated_lines(output),
                written_bytes=activity.written_bytes if activity else 0,
            ),
            comparison=self.output.compare_output(output, may_be_silent=has_final_checkpoint),
        )

    def list_files(self, index: int) -> tuple[str, ...]:
        entries = sorted(self.store.list_entries(index).items(), key=lambda item: item[0])[:_MAX_LISTED_FILE_COUNT]
        return tuple(f"{path} ({entry.size:,} bytes)" if entry.kind == "file" else path for path, entry in entries)

    def is_more_work(self, work: Work, earlier: Work, lines_show_progress: bool) -> bool:
        return is_more_work(work, earlier, self._checkpoint_bytes, lines_show_progress)


def _count_steps(record: Record) -> int:
    return max((process.counts.get("step", 0) for process in record.processes), default=0)


def _read_output(result: Result) -> Output:
    assert result.record
    paths = {stream.name: Path(result.folder, f"{stream.name}.log") for stream in result.record.streams}
    texts = {name: path.read_text("utf-8", errors="replace") for name, path in paths.items() if path.exists()}
    return {name: strip_control_characters(text).splitlines() for name, text in texts.items()}
