"""Builds the environments of a session, in the background while the runs that have theirs proceed."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from failstop.environments import build, fingerprints, inventory, locks, overrides
from failstop.environments.inventory import Interpreter
from failstop.environments.locks import Lock
from failstop.model.candidates import Candidate
from failstop.model.errors import CannotJudge, DidNotInstall, RunCancelled
from failstop.model.hardware import ExpectedRuntime
from failstop.model.spec import EnvironmentSpec, RunSpec
from failstop.runner import preparation, scheduler
from failstop.runner.planner import Runtime
from failstop.supervisor.linux import named_locks

_MAX_CONCURRENT_BUILDS = 3  # downloading and compiling overlap
_ANY_BUILD_LOCK = "building"


@dataclass(frozen=True)
class BuildRequest:
    """A pinned environment, in which `candidate` replaces some pins."""

    lock: Lock
    candidate: Candidate | None = None
    package: str = ""  # the package to upgrade, if `candidate` is a release channel

    @classmethod
    def from_environment(cls, environment: EnvironmentSpec) -> BuildRequest:
        assert environment.pinned
        candidate = environment.candidate
        package = environment.package if candidate and candidate.channel else ""
        return cls(locks.read_lock(environment.pinned, environment.directory), candidate, package)

    @property
    def key(self) -> str:
        return repr((self.lock.key, self.candidate, self.package))

    def __str__(self) -> str:
        if not self.candidate:
            return f"environment {self.lock.environment.name}"
        prefix = f"{self.package}@" if self.package else ""
        return f"{prefix}{self.candidate} on {self.lock.environment.name}"


class EnvironmentBuilder:
    def __init__(self, session_directory: Path) -> None:
        self._session_directory = session_directory
        self._outcomes: dict[str, Interpreter | DidNotInstall] = {}
        self._request_locks: dict[str, threading.Lock] = {}
        self._threads = ThreadPoolExecutor(_MAX_CONCURRENT_BUILDS)

    def start_builds(self, specs: Sequence[RunSpec], report_progress: Callable[[str], None], wait: bool) -> None:
        """Call it once. A failed build is reported by the runs that need it."""
        requests = {request.key: request for spec in scheduler.order_specs(specs) for request in _list_requests(spec)}
        if unbuilt := [request.lock for request in requests.values() if not request.candidate]:
            noun = "environments" if len(unbuilt) > 1 else "environment"
            report_progress(f"Building {len(unbuilt)} {noun}: {preparation.check_disk_space(unbuilt)}.")
        if not requests:
            return
        progress = _BuildProgress(len(requests), self._acquire_lock(_ANY_BUILD_LOCK), report_progress)
        for key, request in requests.items():
            finish = functools.partial(progress.finish_build, self._acquire_lock(key))
            self._threads.submit(self._build_and_describe, request, progress).add_done_callback(finish)
        self._threads.shutdown(wait=wait)

    def cancel_builds(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def is_building(self) -> bool:
        """Return whether any process of the session is building environments."""
        return named_locks.is_locked(self._session_directory, _ANY_BUILD_LOCK)

    def prepare_runtime(self, spec: RunSpec, is_cancelled: Callable[[], bool]) -> Runtime:
        environment = spec.environment
        assert environment
        for request in _list_requests(spec):  # otherwise each xdist worker would start its own build
            while named_locks.is_locked(self._session_directory, request.key):
                if is_cancelled():
                    raise RunCancelled
                time.sleep(named_locks.POLL_INTERVAL_S)
        interpreter, library_directory = self.get_interpreter(environment), None
        if environment.libraries:
            library_directory = build.ensure_libraries(environment.libraries, environment.directory, interpreter)
        return Runtime(
            python=interpreter.python,
            library_directory=library_directory,
            versions=_select_versions(environment, interpreter),
            expected=_build_expected_runtime(spec, environment, interpreter),
        )

    def get_interpreter(self, environment: EnvironmentSpec) -> Interpreter:
        if environment.existing_python:
            return inventory.inspect_interpreter(environment.existing_python)
        return self.ensure_built(BuildRequest.from_environment(environment))

    def ensure_built(self, request: BuildRequest) -> Interpreter:
        """Each request is resolved and built once in a session, whether it succeeds or fails."""
        with self._request_locks.setdefault(key := request.key, threading.Lock()):
            if key not in self._outcomes:
                self._outcomes[key] = _try_build(request)
        if isinstance(outcome := self._outcomes[key], DidNotInstall):
            raise outcome
        return outcome

    def _acquire_lock(self, name: str) -> named_locks.NamedLock:
        return named_locks.acquire_lock(self._session_directory, name)

    def _build_and_describe(self, request: BuildRequest, progress: _BuildProgress) -> str:
        start_time = time.monotonic()
        progress.start_build(request)
        try:
            self.ensure_built(request)
        except CannotJudge as error:
            return str(error)
        return f"built {request} in {time.monotonic() - start_time:.0f} s"


class _BuildProgress:
    """Reports each build, and releases `session_lock` after the last."""

    def __init__(self, build_count: int, session_lock: named_locks.NamedLock, report: Callable[[str], None]) -> None:
        self._build_count, self._session_lock, self._report = build_count, session_lock, report
        self._finished_count, self._mutex = 0, threading.Lock()

    def start_build(self, request: BuildRequest) -> None:
        with self._mutex:
            self._report(f"building {request}")

    def finish_build(self, request_lock: named_locks.NamedLock, future: Future[str]) -> None:
        with request_lock, self._mutex:
            self._finished_count += 1
            if self._finished_count == self._build_count:
                self._session_lock.close()
            if not future.cancelled():
                self._report(f"{future.result()} ({self._finished_count} of {self._build_count})")


def _try_build(request: BuildRequest) -> Interpreter | DidNotInstall:
    try:
        if request.candidate:
            return build.ensure_environment(overrides.apply_overrides(request.lock, request.candidate, request.package))
        return build.ensure_environment(request.lock)
    except (CannotJudge, OSError) as error:
        return DidNotInstall(f"{request} did not install: {error}")


def _list_requests(spec: RunSpec) -> list[BuildRequest]:
    """Return what has to be built, or at least resolved, before `spec` can run."""
    requests = [BuildRequest(lock) for lock in preparation.list_unbuilt_locks([spec])]
    environment = spec.environment
    overrides_pins = environment and environment.candidate and not environment.existing_python
    if environment and overrides_pins and not preparation.find_skip_reason(spec):
        with contextlib.suppress(CannotJudge):  # the run itself reports the invalid lock file
            requests.append(BuildRequest.from_environment(environment))
    return requests


def _select_versions(environment: EnvironmentSpec, interpreter: Interpreter) -> dict[str, str]:
    """Return the installed versions of the package under test, the candidate's packages and the pins."""
    names = [*interpreter.find_providers(environment.package), *environment.verified_packages]
    if environment.pinned:
        names += locks.get_pinned_versions(environment.pinned)
    return {name: interpreter.versions[name] for name in names if name in interpreter.versions}


def _build_expected_runtime(
    spec: RunSpec, environment: EnvironmentSpec, interpreter: Interpreter
) -> ExpectedRuntime | None:
    if not (environment.candidate or spec.expected_hardware):
        return None
    origins = _find_origins(interpreter, environment.verified_packages)
    required_modules = tuple(_find_origins(interpreter, environment.required_packages))
    return ExpectedRuntime(spec.expected_hardware, origins, required_modules)


def _find_origins(interpreter: Interpreter, packages: Iterable[str]) -> dict[str, str]:
    """Return the main module of each of `packages`, with the directory that it is installed in."""
    origins: dict[str, str] = {}
    for package in packages:
        if providers := interpreter.find_providers(package):
            origins |= fingerprints.find_origin(interpreter.python, providers[0])
    return origins
