"""Kills an xdist worker's jobs when its controller exits."""

import contextlib
import threading

import pytest

from failstop.runner.session import Session

CANCELLED_MESSAGE = "failstop cancelled its runs, because the xdist controller has exited"


def cancel_on_controller_exit(config: pytest.Config, session: Session) -> None:
    """A worker outlives its controller by five seconds or more, but its channel closes at once."""
    plugins = config.pluginmanager.get_plugins()
    if not (worker := next((plugin for plugin in plugins if type(plugin).__name__ == "WorkerInteractor"), None)):
        return

    def wait_for_channel_close() -> None:
        with contextlib.suppress(Exception):  # a close with an error is a close too
            worker.channel.waitclose()
        session.cancel_runs()

    threading.Thread(target=wait_for_channel_close, name="failstop-controller-monitor", daemon=True).start()
