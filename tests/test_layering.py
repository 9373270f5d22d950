"""The import rules between the parts of the harness, as docs/architecture.md states them."""

import ast
import graphlib
import sys

import pytest

from support import CHECKOUT

PACKAGE = CHECKOUT / "harness" / "failstop"
RUNNER_DEPENDENCIES = {"model", "probe", "analysis", "environments", "supervisor", "catalogue", "crash_states"}
FRONT_END_DEPENDENCIES = {"model", "analysis", "environments", "catalogue", "runner", "workflows", "reports"}
ALLOWED_IMPORTS = {
    "model": set(),
    "probe": set(),
    "stock": {"model"},
    "template": {"model", "stock"},
    "analysis": {"model"},
    "environments": {"model"},
    "reports": {"model", "analysis"},
    "crash_states": {"model"},
    "supervisor": {"model", "probe", "crash_states"},
    "catalogue": {"model", "environments"},
    "runner": RUNNER_DEPENDENCIES,
    "workflows": RUNNER_DEPENDENCIES | {"runner"},
    "cli": FRONT_END_DEPENDENCIES,
    "plugin": FRONT_END_DEPENDENCIES,
}
IO_MODULES = {"subprocess", "socket", "select", "shutil", "tempfile", "time", "ctypes", "fcntl", "logging"}


def list_imports(path):
    """Yield the full name of everything that the file imports, lazily or not."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def find_imports(part, is_forbidden):
    paths = list((PACKAGE / part).rglob("*.py"))
    assert paths
    return [(path.name, name) for path in paths for name in list_imports(path) if is_forbidden(name.split("."))]


def test_every_part_has_a_rule():
    assert {path.parent.name for path in PACKAGE.glob("*/*.py")} == ALLOWED_IMPORTS.keys()


@pytest.mark.parametrize("part", ALLOWED_IMPORTS)
def test_a_part_imports_only_the_parts_below_it(part):
    allowed = ALLOWED_IMPORTS[part] | {part}
    assert find_imports(part, lambda name: name[0] == "failstop" and name[1] not in allowed) == []


@pytest.mark.parametrize("part", ["model", "analysis"])
def test_the_pure_parts_import_no_io_module(part):
    assert find_imports(part, lambda name: name[0] in IO_MODULES) == []


def test_the_probe_imports_only_the_standard_library():
    assert (
        find_imports("probe", lambda name: name[0] not in sys.stdlib_module_names and "failstop" not in name[0]) == []
    )


@pytest.mark.parametrize("part", ALLOWED_IMPORTS)
def test_no_part_uses_pickle(part):
    assert find_imports(part, lambda name: name[0] == "pickle") == []


def test_the_supervisor_does_not_know_the_contract_types_or_verdicts():
    forbidden = {"Contract", "Fails", "Completes", "Recovers", "Verdict", "Outcome", "Result"}
    assert find_imports("supervisor", lambda name: name[-1] in forbidden) == []


def test_the_modules_have_no_import_cycle():
    paths = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
    graph = {
        module: {prefix for name in list_imports(path) for prefix in (name, name.rpartition(".")[0]) if prefix in paths}
        for module, path in paths.items()
    }
    assert graph["failstop.runner.session"] >= {"failstop.runner.executor"}
    graphlib.TopologicalSorter(graph).prepare()  # raises CycleError
