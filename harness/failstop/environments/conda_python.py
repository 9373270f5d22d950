"""Installs Python from conda-forge, which has the old versions that uv lacks.

With the arguments CACHE PREFIX SPEC..., installs the specs. With CACHE alone, prints every Python release.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler

_CHANNEL = os.environ.get("FAILSTOP_CONDA_CHANNEL") or "conda-forge"  # the variable holds the URL of a mirror


async def install(cache: Path, gateway: rattler.Gateway, prefix: str, *specs: str) -> None:
    virtual_packages = rattler.VirtualPackage.detect()
    records = await rattler.solve([_CHANNEL], specs, gateway=gateway, virtual_packages=virtual_packages)
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)


async def list_releases(gateway: rattler.Gateway) -> None:
    [records] = await gateway.query([_CHANNEL], [rattler.Platform.current()], ["python>=3.6"], recursive=False)
    print(*{str(record.version) for record in records}, flush=True)


if __name__ == "__main__":
    cache, install_arguments = Path(sys.argv[1]), sys.argv[2:]
    try:
        gateway = rattler.Gateway(cache_dir=cache / "repodata")
        asyncio.run(install(cache, gateway, *install_arguments) if install_arguments else list_releases(gateway))
    except Exception as error:
        sys.exit(f"cannot get {' '.join(install_arguments[1:]) or 'the list of Pythons'} from {_CHANNEL}: {error}")
    os._exit(0)  # rattler's threads are still running, so a normal interpreter shutdown occasionally segfaults
