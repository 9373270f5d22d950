"""Builds the stand-in for the CuPy of one interpreter. Run as: build.py OUT_DIR JOB_PYTHON.

The result is one library, linked under the name of each CUDA library that CuPy loads. It needs the ziglang
and pyelftools packages, and no compiler of the system's. To use it by hand, put OUT_DIR on LD_LIBRARY_PATH.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from elftools.elf.elffile import ELFFile

# CuPy names libgomp too but calls nothing in it, and a machine with no compiler may lack it.
CUDA_LIBRARY = re.compile(r"lib(cu|nv|nccl|gomp)")
CUDA_FUNCTION = re.compile(r"_*(cu|nv|nccl)")
FIND_CUPY = "import importlib.util; print(importlib.util.find_spec('cupy').origin)"


def what_cupy_links(cupy):
    """The libraries' names, and the functions by symbol version."""
    libraries, functions = set(), defaultdict(set)
    for module in cupy.rglob("*.cpython-*.so"):
        with module.open("rb") as file:
            elf = ELFFile(file)
            needed = (tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED"))
            libraries.update(filter(CUDA_LIBRARY.match, needed))
            wanted = elf.get_section_by_name(".gnu.version_r").iter_versions()
            names = {version["vna_other"]: version.name for _, versions in wanted for version in versions}
            version_of = elf.get_section_by_name(".gnu.version")
            for index, symbol in enumerate(elf.get_section_by_name(".dynsym").iter_symbols()):
                if symbol["st_shndx"] == "SHN_UNDEF" and CUDA_FUNCTION.match(symbol.name):
                    functions[names.get(version_of.get_symbol(index)["ndx"])].add(symbol.name)
    return libraries, functions


def stub(function):
    """A weak definition, which one in driver.c overrides."""
    # Each module registers its kernels as it loads. They are never launched.
    body = "return 0;" if function.startswith("__cuda") else f'fputs("stand-in: no {function}\\n", stderr); abort();'
    return f"__attribute__((weak)) long {function}(void) {{ {body} }}\n"


def build(out, python):
    cupy = Path(subprocess.check_output([python, "-B", "-c", FIND_CUPY], text=True).strip()).parent
    libraries, functions = what_cupy_links(cupy)
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        stubs = "".join(stub(function) for function in sorted(set().union(*functions.values())))
        Path(scratch, "stubs.c").write_text(f"#include <stdio.h>\n#include <stdlib.h>\n{stubs}")
        nodes = [f"{version} {{ {'; '.join(names)}; }};" for version, names in functions.items() if version]
        Path(scratch, "versions.map").write_text("\n".join(nodes))
        compiler = [sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-linux-gnu.2.17", "-O1", "-shared"]
        sources = [Path(__file__).resolve().with_name("driver.c"), "stubs.c", "-Wl,--version-script=versions.map"]
        caches = {"ZIG_GLOBAL_CACHE_DIR": scratch, "ZIG_LOCAL_CACHE_DIR": scratch}
        subprocess.run(
            [*compiler, *sources, "-o", out / "standin.so"], cwd=scratch, env={**os.environ, **caches}, check=True
        )
    for library in libraries:
        (out / library).symlink_to("standin.so")


if __name__ == "__main__":
    build(Path(sys.argv[1]).resolve(), sys.argv[2])
