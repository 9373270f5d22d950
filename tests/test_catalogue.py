"""The catalogue's coverage, the selection of arms, and private cases and launchers."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from failstop.catalogue import loader
from failstop.catalogue.selection import CaseSelection
from failstop.model import Kind
from support import CHECKOUT

REPORT_ARMS = [arm for arm in loader.load_all_arms() if not arm.is_in_matrix]
LAUNCHER = """
from failstop.model import Launcher
from failstop.stock import TORCH
careless = Launcher(
    source="", package="torch", environment=TORCH, delays=0, env={"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "{port}"},
    via='sh -c \\'for RANK in 0 1; do RANK=$RANK "$@" & done; wait\\' sh {python}',
)
"""


def select_run_ids(**options):
    return {spec.id for spec in CaseSelection.from_options(options).select_specs()}


@pytest.mark.parametrize("kind", Kind)
def test_every_failure_class_selects_its_cases(kind):
    assert select_run_ids(**{"class": [kind]}) == {arm.id for arm in REPORT_ARMS if arm.case.kind is kind}


@pytest.mark.parametrize("package", ["python", "accelerate", "datasets", "loky", "mpi4py", "jax"])
def test_a_runtime_selects_the_cases_of_its_package(package):
    expected_ids = {arm.id for arm in REPORT_ARMS if arm.case.package == package}
    assert expected_ids
    assert expected_ids <= select_run_ids(runtime=[package])


def test_new_releases_are_judged_on_the_arm_of_an_open_bug():
    for arm in REPORT_ARMS:
        if arm.declaration.unfixed and isinstance(arm.case.for_new_releases, str):
            assert arm.case.for_new_releases == arm.name, arm.id


def test_the_default_selection_is_the_reports_of_the_five_founding_projects():
    sources = {arm.case.source for arm in CaseSelection().select_arms() if arm.case_id == arm.directory.name}
    assert len(sources) == 5
    for project in ("analytics-zoo", "chainer", "Paddle", "pytorch-lightning", "darts"):
        assert any(f"/{project}/" in source for source in sources), sources


def test_the_default_selection_is_part_of_all_reports_and_excludes_the_matrix():
    assert select_run_ids() < select_run_ids(all=True)
    assert select_run_ids(all=True) == {arm.id for arm in REPORT_ARMS}
    assert select_run_ids(all=True).isdisjoint(select_run_ids(matrix=True))


@pytest.mark.parametrize(
    ("options", "cases"),
    [
        ({"runtime": ["polars,SafeTensors"]}, {"polars_24162", "safetensors_492"}),
        ({"runtime": ["loky"], "class": ["lost-error"]}, {"loky_663"}),
        ({"number": ["#4751"]}, {"cupy_fork_init"}),
        ({"runtime": ["lightning"], "class": ["false-success"]}, {"lightning_19916"}),
        ({"with": ["Chainer==5.0.0"]}, {"cupy_fork_init", "cupy_invalid_device"}),
    ],
)
def test_selection(options, cases):
    assert {run.partition("[")[0] for run in select_run_ids(**options)} == cases


@pytest.mark.parametrize(("version", "arm"), [("1.4.5", "fixed"), ("2.7.0", "current")])
def test_a_candidate_gets_the_contract_for_its_version(version, arm):
    runs = select_run_ids(names=["elastic_peer_hang"], **{"with": [f"pytorch-lightning=={version}"]})
    assert runs == {f"elastic_peer_hang[{arm}]", "elastic_peer_hang[control]"}


@pytest.mark.parametrize(
    ("options", "expected"), [([], {}), (["--all"], {"all": True}), (["--runtime", "loky"], {"runtime": ["loky"]})]
)
def test_pytest_collects_what_the_command_line_runs(options, expected):
    command = [sys.executable, "-m", "pytest", "-o", "testpaths=cases", "--collect-only", "-q", *options]
    output = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True).stdout
    assert {line.partition("::")[2] for line in output.splitlines() if "::" in line} == select_run_ids(**expected)


@pytest.mark.runtimes
def test_a_new_case_runs_from_a_private_directory(cli, tmp_path):
    completed = cli("new", "mylib_12", "--cases", "our cases")
    assert completed.returncode == 0, completed.stdout + completed.stderr
    completed = cli("repro", "--cases", "our cases")
    assert completed.returncode == 0, completed.stdout + completed.stderr
    assert "mylib_12: as declared" in completed.stdout, completed.stdout

    declaration = tmp_path / "our cases" / "mylib_12" / "case.py"
    declaration.write_text(declaration.read_text().replace("Kind.UNNOTICED_DEATH", "Kind.DEATH"))
    completed = cli("list", "--cases", "our cases")
    assert completed.returncode == 2, completed.stdout + completed.stderr
    assert completed.stderr.startswith(f"failstop: {declaration}:11: "), completed.stderr


@pytest.mark.runtimes
def test_a_private_launcher_is_judged_against_its_known_failures(cli, tmp_path):
    (tmp_path / "case.py").write_text(LAUNCHER)
    known_failure = (
        '[[breach]]\nruns = ["careless[{}]"]\nshows = ["false-success"]\nreason = "It drops the statuses."\n'
    )
    (tmp_path / "breaches.toml").write_text(known_failure.format("rank_raise-*") + known_failure.format("control"))
    completed = cli("matrix", "careless", "--cases=.", "--fault=rank_raise", "--fault=train", "--json=out.json")
    control, cell = json.loads((tmp_path / "out.json").read_text())["runs"]
    assert cell["findings"] == ["false-success"]
    assert cell["known"] == "It drops the statuses."
    assert cell["expected"]
    assert control["outcome"] == "held"
    assert control["scope"] == "CPU, gloo"
    assert not control["expected"]
    assert completed.returncode == 1, completed.stdout + completed.stderr


@pytest.mark.runtimes
@pytest.mark.needs("veth")
def test_a_lost_node_is_detected_only_by_the_process_group_timeout(cli, tmp_path):
    completed = cli("repro", "torchrun_two_agents[node_loss-train]", "--json=out.json")
    [run] = json.loads((tmp_path / "out.json").read_text())["runs"]
    assert completed.returncode == 0, completed.stdout + completed.stderr
    # The first line that reports the lost peer is the process group's timeout, and not a closed connection.
    first_match = next(iter(run["record"]["matches"].values()))
    assert "Timed out waiting 10000ms" in first_match
    output = "".join(path.read_text(errors="replace") for path in Path(run["folder"]).glob("*.log"))
    assert "Timed out waiting 10000ms" in output
    assert not re.search("Connection (closed|reset) by peer", output), output


def test_the_generated_docs_are_up_to_date():
    for path, text in runpy.run_path(CHECKOUT / "docs" / "generate.py")["generate_documents"]():
        assert path.read_text("utf-8") == text, "run python docs/generate.py"
