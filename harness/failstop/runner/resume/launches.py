"""The runs of a resume check, and the directories that they use."""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from copy import replace
from pathlib import Path

from failstop.crash_states.store import CrashStateStore
from failstop.model.errors import CannotJudge
from failstop.model.faults import Trigger
from failstop.model.file_watch import FileOperation, FileWatch, WatchMode
from failstop.model.job_spec import JobSpec, PortIsolation
from failstop.model.results import Result
from failstop.model.spec import RunSpec
from failstop.runner.executor import RunExecutor

# Without --timeout, a restart may take this many times as long as the uninterrupted run, and this much more.
_TIMEOUT_FACTOR, _TIMEOUT_MARGIN_S = 3, 20.0


class ResumeLauncher:
    """Every run sees the same absolute path, because a checkpoint may contain it."""

    def __init__(self, spec: RunSpec, scratch_directory: Path, executor: RunExecutor) -> None:
        self.job_directory, self.store_directory = scratch_directory / "job", scratch_directory / "store"
        self._spec = replace(spec, trigger=Trigger.EXIT, max_attempts=1)
        self._scratch_directory, self._executor = scratch_directory, executor
        self.job_directory.mkdir(parents=True)
        self.store_directory.mkdir()

    def record_states(self) -> Result:
        watch = FileWatch(
            mode=WatchMode.RECORD, directory=str(self.job_directory), store_directory=str(self.store_directory)
        )
        result = self._run_job(replace(self._spec.job, samples_ports=True), watch, "uninterrupted")
        if result.record and not self._spec.timeouts.timeout_s:
            timeout_s = round(_TIMEOUT_FACTOR * result.record.verdict_s + _TIMEOUT_MARGIN_S)
            self._spec = replace(self._spec, timeouts=replace(self._spec.timeouts, timeout_s=timeout_s))
        self.empty_job_directory()
        return result

    def run_uninterrupted(self, is_concurrent: bool) -> Result:
        with self._provide_directory(is_concurrent) as directory:
            return self._run_job(self._spec.job, self._watch_restart(directory), "uninterrupted-again")

    def restart_from_state(self, store: CrashStateStore, index: int, is_concurrent: bool) -> Result:
        with self._provide_directory(is_concurrent) as directory:
            try:
                store.restore_state(index, directory)
            except OSError as error:
                raise CannotJudge(f"crash state {index} could not be restored: {error}") from None
            return self._restart_job(f"state-{index}", directory)

    def run_until_killed(self, operation: FileOperation | None, label: str) -> Result:
        """With no `operation`, the job runs to its end. `job_directory` keeps what it has left."""
        watch = self._watch_restart(self.job_directory)
        if operation:
            watch = replace(watch, mode=WatchMode.KILL, kill_before=operation)
        return self._run_job(self._spec.job, watch, label)

    def restart_after_kill(self, label: str) -> Result:
        return self._restart_job(label, self.job_directory)

    def empty_job_directory(self) -> None:
        remove_tree(self.job_directory)
        self.job_directory.mkdir()

    def _restart_job(self, label: str, directory: Path) -> Result:
        return self._run_job(self._spec.restart_job or self._spec.job, self._watch_restart(directory), label)

    def _watch_restart(self, directory: Path) -> FileWatch:
        backing_directory = None if directory == self.job_directory else str(directory)
        return FileWatch(mode=WatchMode.RESTART, directory=str(self.job_directory), backing_directory=backing_directory)

    @contextlib.contextmanager
    def _provide_directory(self, is_concurrent: bool) -> Iterator[Path]:
        if not is_concurrent:
            yield self.job_directory
            self.empty_job_directory()
            return
        directory = Path(tempfile.mkdtemp(dir=self._scratch_directory))
        shutil.copymode(self.job_directory, directory)
        yield directory
        remove_tree(directory)

    def _run_job(self, job: JobSpec, watch: FileWatch, label: str) -> Result:
        spec, labels = self._spec, self._spec.labels
        isolation = PortIsolation.NETWORK if watch.backing_directory else None
        directory_name = f"{labels.directory_name}.{label}" if labels.case else label
        result = self._executor.execute_spec(
            replace(
                spec,
                id=f"{spec.id}[{label}]",
                job=replace(job, file_watch=watch, counts_events=True, port_isolation=isolation),
                labels=replace(labels, directory_name=directory_name),
            )
        )
        self._executor.store.discard_run(Path(result.folder))  # the check stores those that count, with their verdicts
        return result


def remove_tree(directory: Path) -> None:
    """The job may have made directories read-only, or removed `directory` itself."""
    if directory.is_symlink() or not directory.is_dir():
        directory.unlink(missing_ok=True)
        return
    directory.chmod(stat.S_IRWXU)
    for parent, directory_names, _ in directory.walk():
        for name in directory_names:
            os.chmod(parent / name, stat.S_IRWXU)
    shutil.rmtree(directory)
