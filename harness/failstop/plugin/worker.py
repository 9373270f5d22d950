"""The hooks of an xdist worker, which runs arms and sends their results to the controller."""

from collections.abc import Generator
from typing import Any

import pytest

from failstop.plugin.items import SESSION_KEY, ArmItem
from failstop.plugin.xdist import cancel_on_controller_exit
from failstop.runner import store
from failstop.runner.scheduler import order_specs

SESSION_DIRECTORY_INPUT = "failstop_session_directory"  # only a worker on the controller's machine gets this key


class WorkerHooks:
    def __init__(self, config: pytest.Config, worker_count: int, is_remote: bool) -> None:
        self._config, self._session = config, config.stash[SESSION_KEY]
        self._worker_count, self._is_remote = worker_count, is_remote

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """xdist's worksteal gives each worker a contiguous slice of `items`."""
        arm_items = [item for item in items if isinstance(item, ArmItem)]
        if len(arm_items) == len(items):
            items_by_spec = {id(item.spec): item for item in arm_items}
            ordered = order_specs([item.spec for item in arm_items], self._worker_count)
            items[:] = [items_by_spec[id(spec)] for spec in ordered]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        cancel_on_controller_exit(self._config, self._session)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if isinstance(item, ArmItem) and item.result and report.when == "call":  # xdist sends all attributes
            report.failstop_result = store.encode_json(item.result, self._session.redactor).decode()
            report.failstop_logs = store.read_logs(item.result) if self._is_remote else None
        return report

    def pytest_sessionfinish(self) -> None:
        self._session.close()
