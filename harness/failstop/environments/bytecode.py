"""Precompiles interpreters and environments to bytecode. Without it, four IPEX ranks take a minute to start."""

import contextlib
import os
from pathlib import Path

from failstop.environments import cache

# uv's bytecode compiler needs Python 3.7. Errors are ignored, because packages ship files that do not compile.
_COMPILE_SCRIPT = "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('{}'), quiet=2, workers=0)"


def compile_standard_library(run: cache.ToolRunner, prefix: Path) -> None:
    """Compile the standard library in `prefix`. Stale bytecode in conda's packages adds 0.3 s to `import torch`."""
    run([prefix / "bin" / "python", "-I", "-c", _COMPILE_SCRIPT.format("stdlib")])


def compile_packages(run: cache.ToolRunner, prefix: Path) -> None:
    """Compile the packages in `prefix`, reusing the bytecode of environments that share the same source files."""
    other_prefixes = [other for other in prefix.parent.iterdir() if cache.is_ready(other)]
    for init_file in prefix.glob("lib/python*/site-packages/*/__init__.py"):
        counterparts = (other / init_file.relative_to(prefix) for other in other_prefixes)
        if counterpart := next(
            (counterpart for counterpart in counterparts if counterpart.exists() and counterpart.samefile(init_file)),
            None,
        ):
            _link_bytecode(counterpart.parent, init_file.parent)
    run([prefix / "bin" / "python", "-I", "-c", _COMPILE_SCRIPT.format("purelib")])


def _link_bytecode(source_package: Path, package: Path) -> None:
    """Hard-link the bytecode of `source_package` into `package`.

    Stale bytecode is harmless: Python validates it against the modification time and size of its source.
    """
    for directory in source_package.rglob("__pycache__"):
        target = package / directory.relative_to(source_package)
        with contextlib.suppress(OSError):  # compileall creates any file that is not linked
            target.mkdir()
            for name in os.listdir(directory):
                os.link(directory / name, target / name)
