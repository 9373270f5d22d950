"""The `failstop` fixture. pytest loads this in every project, so it has no hooks and imports nothing until used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from failstop.plugin.checker import Failstop


@pytest.fixture(scope="session")
def failstop(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Failstop]:
    """Runs a job under failstop: failstop.check(["torchrun", ...], inject="kill:rank=1,step=3")."""
    # Lazy imports would be resolved at once, because pytest reads every attribute of a plugin's module.
    from failstop.plugin.checker import Failstop
    from failstop.plugin.xdist import cancel_on_controller_exit
    from failstop.runner.config import SessionConfig
    from failstop.runner.session import Session

    with Session(SessionConfig(directory=tmp_path_factory.mktemp("failstop"))) as session:
        cancel_on_controller_exit(pytestconfig, session)
        yield Failstop(session)
