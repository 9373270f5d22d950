"""Reports the requests to terminate that a process receives, and the signals that it sends to others."""

import _signal  # type: ignore[import-not-found]
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from failstop.probe import failstop_hooks as hooks
    from failstop.probe import failstop_probe as probe
else:
    import failstop_hooks as hooks
    import failstop_probe as probe

_TERMINATION_SIGNALS = (_signal.SIGINT, _signal.SIGTERM)


def install_hooks() -> None:
    hooks.call_after_import("signal", probe.ignore_errors(_hook_handlers))
    hooks.add_builtin_hook(os, "kill", _report_kill)
    hooks.add_builtin_hook(os, "killpg", _report_group_kill)


class _ReportingHandler:
    def __init__(self, handler: "Any") -> None:
        self.handler = handler

    def __call__(self, number: int, frame: "Any") -> "Any":
        _report_signal(number)
        return self.handler(number, frame)


def _hook_handlers(module: "Any") -> None:
    """The job still gets its own handlers back from signal() and getsignal()."""
    original_signal, original_getsignal = module.signal, module.getsignal

    def set_handler(signalnum: int, handler: "Any") -> "Any":
        if signalnum in _TERMINATION_SIGNALS and callable(handler) and handler is not _signal.default_int_handler:
            handler = _ReportingHandler(handler)
        return _unwrap_handler(original_signal(signalnum, handler))

    hooks.patch_function(module, "signal", set_handler)
    hooks.patch_function(module, "getsignal", lambda signalnum: _unwrap_handler(original_getsignal(signalnum)))


def _unwrap_handler(handler: "Any") -> "Any":
    return handler.handler if isinstance(handler, _ReportingHandler) else handler


@probe.ignore_errors
def _report_signal(number: int) -> None:
    probe.send_report("signal", signal=int(number))


@probe.ignore_errors
def _report_kill(target: int, number: int) -> None:
    if number and target != os.getpid():  # signal 0 only tests whether the target exists
        probe.send_report("kill", target=int(target) or -os.getpgrp(), signal=int(number))


@probe.ignore_errors
def _report_group_kill(group: int, number: int) -> None:
    _report_kill(-group, number)
