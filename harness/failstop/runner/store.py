"""The directory of a session, with one subdirectory for each run. Everything is redacted before it is written."""

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Mapping
from copy import replace
from datetime import UTC, datetime
from pathlib import Path
lazy import importlib.metadata

import msgspec

from failstop.model.redaction import Redactor
from failstop.model.results import Machine, Result, Results
from failstop.model.text import format_paragraph, quote_command
from failstop.runner.files import write_atomically
from failstop.supervisor.linux import cpus, resources

_RUN_FILE = "result.json"


class ResultStore:
    def __init__(self, directory: Path, redactor: Redactor) -> None:
        self.directory, self._redactor = directory, redactor
        self._name_counts: Counter[str] = Counter()

    def create_run_directory(self, name: str) -> Path:
        """On a full disk the directory is not created. The run goes on, and reports that it has no logs."""
        while True:
            self._name_counts[name] += 1
            count = self._name_counts[name]
            directory = self.directory / (name if count == 1 else f"{name}-{count}")
            try:
                self._create_session_directory()
                directory.mkdir()
            except OSError:
                if directory.exists():  # another thread or xdist worker has taken the name
                    continue
            return directory

    def save_run(self, result: Result) -> Result:
        """Return the redacted result. It keeps its real `folder`, so that the caller can read the logs."""
        redacted = self._redactor.redact_fields(result)
        with contextlib.suppress(OSError):  # `save_session` stores the run too, and reports its own failure
            write_atomically(Path(result.folder, _RUN_FILE), _format_json(Results(runs=[redacted])))
        return replace(redacted, folder=result.folder)

    def discard_run(self, directory: Path) -> None:
        """Keep the run's logs, but remove it from the reports."""
        (directory / _RUN_FILE).unlink(missing_ok=True)

    def import_run(self, result: Result, logs: Mapping[str, bytes]) -> Result:
        """Store a run from another machine. `logs` has the content of its log files, by name."""
        directory = self.create_run_directory(Path(result.folder).name)
        for name, content in logs.items():
            (directory / Path(name).name).write_bytes(content)
        return self.save_run(replace(result, folder=str(directory)))

    def save_session(self, results: Results, json_path: Path | None) -> bool:
        """Return whether `json_path` was written, or results.json if it is None."""
        program = "pytest" if "pytest" in sys.modules else "failstop"
        content = encode_json(
            replace(
                results,
                command=quote_command([program, *map(self._redactor.redact_text, sys.argv[1:])]),
                written=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
                machine=_describe_machine(),
            ),
            self._redactor,
        )
        with contextlib.suppress(OSError):  # the write below reports it
            self._create_session_directory()
        is_stored = _try_write(self.directory / "results.json", content)
        return _try_write(json_path, content) if json_path else is_stored

    def _create_session_directory(self) -> None:
        if not self.directory.parent.exists():
            self.directory.parent.mkdir(parents=True, exist_ok=True)
            (self.directory.parent / ".gitignore").write_text("*\n")
        self.directory.mkdir(exist_ok=True)


def create_process_redactor() -> Redactor:
    """Return a Redactor with the secrets of this process's environment and arguments."""
    return Redactor(os.environ, sys.argv)


def encode_json(content: object, redactor: Redactor) -> bytes:
    return _format_json(redactor.redact_fields(content))


def write_json(path: Path, content: object) -> None:
    write_atomically(path, encode_json(content, create_process_redactor()))


def read_logs(result: Result) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in Path(result.folder).glob("*.log")}


def _format_json(redacted_content: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(redacted_content), indent=1) + b"\n"


def _try_write(path: Path, content: bytes) -> bool:
    try:
        write_atomically(path, content)
    except OSError as error:
        print(format_paragraph(f"failstop: {error}"), file=sys.stderr)
        return False
    return True


def _describe_machine() -> Machine:
    return Machine(
        failstop=importlib.metadata.version("failstop"),
        system=f"Linux {os.uname().release} {os.uname().machine}",
        processor=cpus.read_processor_name() or "unknown",
        cores=resources.count_cpus(),
        memory_gib=round(resources.read_total_memory() / 2**30),
    )
