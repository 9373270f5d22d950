"""The job's side of an injection. It reports each process's injection points; the supervisor decides."""

import atexit
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from failstop.probe import failstop_calls as calls
    from failstop.probe import failstop_cuda as cuda
    from failstop.probe import failstop_delivery as delivery
    from failstop.probe import failstop_hooks as hooks
    from failstop.probe import failstop_probe as probe
    from failstop.probe.failstop_exit import ExitWatcher, exit_with_exception
    from failstop.probe.failstop_identity import WORKER_MODULES, identity
    from failstop.probe.failstop_raise import build_exception
    from failstop.probe.failstop_saves import SaveWatcher
else:
    import failstop_calls as calls
    import failstop_cuda as cuda
    import failstop_delivery as delivery
    import failstop_hooks as hooks
    import failstop_probe as probe
    from failstop_exit import ExitWatcher, exit_with_exception
    from failstop_identity import WORKER_MODULES, identity
    from failstop_raise import build_exception
    from failstop_saves import SaveWatcher

_OPTIMIZERS = ("torch.optim.optimizer", "paddle.optimizer.optimizer")
_TOTAL_COUNTERS = ("step", "save", "join", "exit")
# A count must not cost each training step a message, so later ones are sent at intervals and at the exit.
_EXACT_COUNT_LIMIT, _COUNT_INTERVAL_S = 20, 1.0


class Agent:
    def __init__(self) -> None:
        self._target_counts: dict[str, list[int]] | None = None  # by counter; None while modules are being preloaded
        self._pid = os.getpid()
        self._counts: dict[str, int] = {}
        self._next_count_at = 0.0
        self._reports_totals = False
        self._exit_watcher = ExitWatcher(lambda: self._count_event("exit"))
        self._discard_watcher = delivery.DiscardWatcher()
        self._in_step = False
        self._wrapped_optimizers: set[type] = set()

    def install_hooks(self) -> None:
        """Call it before the job's first import."""
        # Until a process has reported its role, the supervisor could not know whose counts they were.
        identity.role_callbacks.append(self._reset_counts)
        identity.join_callbacks.append(lambda: self._count_event("join"))
        atexit.register(probe.ignore_errors(self._send_counts))
        self._discard_watcher.install_hooks()
        for name in _OPTIMIZERS:
            hooks.call_after_import(name, self._watch_optimizers)
        SaveWatcher(lambda: self._count_event("save"), lambda: self._may_count("save")).install_hooks()

    def configure(self, config: str) -> None:
        """`config` has COUNTER=COUNT items, wakeup_signal=NUMBER if a signal may announce a reply, and totals=1."""
        self._target_counts = {}
        for name, _, number in (item.partition("=") for item in config.split()):
            self._target_counts.setdefault(name, []).append(int(number))
        wakeup_signals = self._target_counts.pop("wakeup_signal", [])
        self._reports_totals = bool(self._target_counts.pop("totals", None))
        if self._reports_totals:
            for counter in _TOTAL_COUNTERS:
                self._target_counts.setdefault(counter, [])
            hooks.add_builtin_hook(os, "_exit", probe.ignore_errors(lambda *_: self._send_counts()))
        if "exit" in self._target_counts:
            self._exit_watcher.install_hooks()
        call_counters = [counter for counter in self._target_counts if counter.startswith("call:")]
        if call_counters:
            calls.watch_calls(call_counters, self._count_event)
        for wakeup_signal in wakeup_signals:
            __import__("_signal").signal(wakeup_signal, self._handle_wakeup)
        for name in WORKER_MODULES:
            hooks.call_after_import(name, probe.ignore_errors(lambda _: probe.send_message("data-loader", "", None)))
        probe.send_message("ready", "", None)

    def _send_message(self, kind: str, note: str = "") -> None:
        # Every Python process reaches its exit, including those that have only inherited the variables of a rank.
        probe.send_message(kind, note, None if self._has_exited else identity.get_rank())

    @property
    def _has_exited(self) -> bool:
        return "exit" in self._counts

    def _may_count(self, counter: str) -> bool:
        return self._target_counts is None or counter in self._target_counts

    def _reset_counts(self) -> None:
        self._counts = {}

    def _watch_optimizers(self, module: "Any") -> None:
        for constructor in ("__init__", "__setstate__"):
            hooks.add_pre_call_hook(
                module.Optimizer, constructor, lambda arguments: self._count_steps(type(arguments["self"]))
            )

    def _count_steps(self, optimizer_class: "Any") -> None:
        if not self._may_count("step") or optimizer_class in self._wrapped_optimizers:
            return
        self._wrapped_optimizers.add(optimizer_class)
        real = optimizer_class.step

        def step(*arguments: "Any", **keywords: "Any") -> "Any":
            # An optimizer that wraps or extends another takes one step, not two.
            if self._in_step:
                return real(*arguments, **keywords)
            self._count_event("step")
            self._in_step = True
            try:
                return real(*arguments, **keywords)
            finally:
                self._in_step = False

        hooks.patch_function(optimizer_class, "step", step)

    def _count_event(self, counter: str) -> None:
        if not self._target_counts or counter not in self._target_counts or probe.MARKS_VARIABLE not in os.environ:
            return
        if self._pid != os.getpid():  # a fork counts for itself
            self._pid, self._counts = os.getpid(), {}
        count = self._counts[counter] = self._counts.get(counter, 0) + 1
        if count in self._target_counts[counter]:
            self._send_message("reached", f"{counter} {count}")
            self._wait_for_reply()
        elif count < _EXACT_COUNT_LIMIT or counter in ("save", "join") or time.monotonic() >= self._next_count_at:
            self._send_counts()

    def _send_counts(self) -> None:
        self._next_count_at = time.monotonic() + _COUNT_INTERVAL_S
        if not (self._target_counts and self._counts and self._pid == os.getpid()):
            return
        for counter, count in list(self._counts.items()):
            # The first count also tells the supervisor this process's rank.
            if count < max(self._target_counts[counter], default=2):
                self._send_message("count", f"{counter} {count}")
        if self._reports_totals:
            probe.send_report("counts", counts=dict(self._counts, **({"cuda": 1} if cuda.is_initialized() else {})))

    def _handle_wakeup(self, _: int, frame: "Any") -> None:
        """The supervisor repeats the signal for as long as its request is unread."""
        if delivery.is_in_probe(frame):
            return
        if delivery.is_in_startup(frame):
            probe.send_message("deferred", "", None)
            return
        reply = _take_reply()
        if not reply:
            return
        try:
            self._handle_reply(reply)
        except BaseException as exception:
            self._discard_watcher.watch_exception(exception, lambda: _restore_reply(reply))
            raise

    def _wait_for_reply(self) -> None:
        reply = _take_reply()
        while not reply and os.path.exists(os.environ[probe.MARKS_VARIABLE]):
            time.sleep(0.001)
            reply = _take_reply()
        self._handle_reply(reply or probe.RESUME)

    def _handle_reply(self, reply: str) -> None:
        """`reply` is RESUME, or "KIND ARGUMENT" to request a fault."""
        if reply == probe.RESUME:
            return
        kind, _, argument = reply.partition(" ")
        try:
            prepared_argument = _PREPARATIONS.get(kind, str)(argument)
        except ValueError as error:
            probe.mark("missed", str(error))
            return
        if not self._discard_watcher.take_pending_repeat():
            self._send_message("injected")
        try:
            _FAULTS[kind](prepared_argument)
        except BaseException as exception:
            if not self._exit_watcher.is_shutting_down:
                raise
            exit_with_exception(exception)


def _get_reply_path() -> str:
    return f"{os.environ[probe.MARKS_VARIABLE]}.{os.getpid()}"


def _take_reply() -> "str | None":
    try:
        reply = os.readlink(_get_reply_path())
        os.unlink(_get_reply_path())
    except FileNotFoundError:
        return None
    return reply


@probe.ignore_errors
def _restore_reply(reply: str) -> None:
    os.symlink(reply, _get_reply_path())
    probe.send_message("deferred", "", None)


def _raise_exception(exception: BaseException) -> None:
    raise exception


def _exit_successfully(_: str) -> None:
    threading = sys.modules.get("threading")
    if threading and threading.current_thread() is not threading.main_thread():
        os._exit(0)  # SystemExit would end only this thread
    sys.exit(0)


def _exhaust_memory(size_mib: str) -> None:
    blocks = [b"\1" * (1 << 20) for _ in range(int(size_mib))]
    probe.mark("missed", f"it allocated {len(blocks)} MiB, and the kernel did not kill it")


# The in-process faults, by the values of FaultKind.
_FAULTS: "dict[str, Callable[[Any], None]]" = {
    "raise": _raise_exception,
    "exit0": _exit_successfully,
    "oom": _exhaust_memory,
    "cuda-oom": cuda.exhaust_memory,
    "cuda-assert": cuda.fail_assertion,
}
# Each converts the argument of a fault before the clock starts, or raises ValueError with the reason why it cannot.
_PREPARATIONS: "dict[str, Callable[[str], Any]]" = {
    "raise": build_exception,
    "cuda-oom": cuda.limit_allocator,
    "cuda-assert": cuda.get_torch,
}


agent = Agent()
