"""Machines unlike the developer's: missing system calls, container limits, other projects' settings and mirrors."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import tinypool
from failstop.catalogue.selection import CaseSelection
from failstop.environments import build, inventory
from failstop.model import Need
from failstop.runner import preparation
from failstop.supervisor.linux import cgroup, resources
from support import CHECKOUT, CONFINE

HANGING_JOB = (
    "--fault-line=FAULT",
    "--within=0.3",
    "--",
    sys.executable,
    "-c",
    "import time; print('FAULT'); time.sleep(600)",
)


def test_a_failed_collector_does_not_change_the_verdict_and_reports_its_cause(run_job):
    run = run_job(*HANGING_JOB, prefix=[*CONFINE, "--refuse=memfd_create"])
    assert run["verdict"] == "violated hang"
    assert "stacks" in run["unchecked"]
    assert "memfd_create: Operation not permitted" in run["stdout"]


@pytest.mark.parametrize(
    ("option", "check"), [("--refuse=memfd_create", "ptrace"), ("--kill-on=unshare", "namespaces")]
)
def test_a_crashed_capability_check_is_an_error(cli, option, check):
    completed = cli("doctor", prefix=[*CONFINE, option])
    assert completed.returncode == 3, completed.stdout + completed.stderr
    assert f"the check for {check} crashed" in completed.stderr, completed.stderr


def test_a_crashed_capability_check_fails_the_tests_that_need_it():
    command = [*CONFINE, "--refuse=memfd_create", sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]
    completed = subprocess.run([*command, "tests/test_evidence.py", "-x"], cwd=CHECKOUT, capture_output=True, text=True)
    assert completed.returncode == 1, completed.stdout + completed.stderr
    assert "the check for ptrace crashed" in completed.stdout, completed.stdout


def test_signals_are_injected_without_pidfds(run_job, script):
    job = script("""
        if "RANK" in os.environ: print("started"); time.sleep(600)
        env = os.environ | {"RANK": "0", "TORCHELASTIC_RUN_ID": "a"}
        sys.exit(f"the rank ended with {subprocess.call([sys.executable, __file__], env=env)}")
    """)
    options = ["--inject=kill:rank=0,line=started", "--error=ended with -9", "--startup=60"]
    assert run_job(*options, "--", *job, prefix=[*CONFINE, "--refuse=pidfd_open"])["verdict"] == "held"


def test_an_empty_dist_info_and_a_module_in_the_working_directory_do_not_break_the_inventory(tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    [site_packages] = tmp_path.glob("venv/lib/*/site-packages")
    for name in ("empty-1.dist-info", "whole-2.dist-info"):
        (site_packages / name).mkdir()
    (site_packages / "whole-2.dist-info/METADATA").write_text("Name: whole\nVersion: 2\n")
    (tmp_path / "json.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)
    assert inventory.inspect_interpreter(tmp_path / "venv/bin/python").versions.keys() == {"python", "whole"}


CGROUP_FILES = {
    "v1": {
        "cpu.cfs_quota_us": "50000",
        "cpu.cfs_period_us": "100000",
        "memory.limit_in_bytes": str(8 << 20),
        "memory.usage_in_bytes": str(5 << 20),
        "memory.stat": f"inactive_file 1\ntotal_inactive_file {1 << 20}",
    },
    "v2": {
        "cpu.max": "50000 100000",
        "memory.max": str(8 << 20),
        "memory.current": str(5 << 20),
        "memory.stat": f"active_file 1\ninactive_file {1 << 20}",
    },
}


@pytest.mark.parametrize("version", CGROUP_FILES)
def test_the_limits_of_an_ancestor_cgroup_apply(tmp_path, monkeypatch, version):
    """The cgroup tree is emulated. tests/kernel tests a real one."""
    unlimited = {"cpu.cfs_quota_us": "-1"} if version == "v1" else {"cpu.max": "max 100000", "memory.max": "max"}
    for directory, files in ((tmp_path, CGROUP_FILES[version]), (tmp_path / "leaf", unlimited)):
        directory.mkdir(exist_ok=True)
        for name, content in (files | {"cgroup.procs": ""}).items():
            (directory / name).write_text(content + "\n")
    monkeypatch.setattr(cgroup, "find_current", lambda _: cgroup.Cgroup(tmp_path / "leaf", version == "v2"))
    assert resources.count_cpus() == 1
    assert resources.read_total_memory() == 8 << 20
    assert resources.read_available_memory() == 4 << 20


def test_the_founding_reports_fit_a_hosted_runner_with_cpu_builds(tmp_path, monkeypatch):
    monkeypatch.setenv("FAILSTOP_CACHE", str(tmp_path))
    monkeypatch.setenv("UV_TORCH_BACKEND", "cpu")
    specs = [spec for spec in CaseSelection().select_specs() if Need.GPU not in spec.needs]
    assert build.estimate_disk_mib(preparation.read_locks(specs), known=[]) << 20 < 14e9


@pytest.mark.runtimes
@pytest.mark.usefixtures("tiny")
def test_the_uv_settings_of_the_working_directory_do_not_change_pins(cli, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.uv]\noverride-dependencies = ["tinypool==1.0"]\n')
    completed = cli("repro", "--with=tinypool==1.5", "--json=out.json")
    assert completed.returncode == 0, completed.stdout + completed.stderr
    runs = json.loads((tmp_path / "out.json").read_text())["runs"]
    assert {run["subject"]["versions"]["tinypool"] for run in runs} == {"1.5"}


@pytest.mark.runtimes
@pytest.mark.usefixtures("tiny")
def test_an_index_without_upload_times_is_named_as_the_cause(cli):
    with tinypool.serve_index(upload_times=False) as url:
        completed = cli(
            "repro", "--with=tinypool==1.5", "--as-of=2020-08-01", env=os.environ | {"UV_DEFAULT_INDEX": url}
        )
    assert completed.returncode == 3, completed.stdout + completed.stderr
    assert "The index gives no upload times" in completed.stdout, completed.stdout


def test_pythons_come_from_the_configured_conda_channel():
    with tempfile.TemporaryDirectory() as channel:
        record = {"name": "python", "version": "3.99.1", "build": "0", "build_number": 0, "depends": []}
        for subdir in ("linux-64", "linux-aarch64", "noarch"):
            Path(channel, subdir).mkdir()
            Path(channel, subdir, "repodata.json").write_text(
                json.dumps({"packages": {"python-3.99.1-0.tar.bz2": record}})
            )
        env = os.environ | {"FAILSTOP_CONDA_CHANNEL": Path(channel).as_uri(), "FAILSTOP_CACHE": f"{channel}/cache"}
        script = "from failstop.environments import pythons; print(*pythons.list_releases())"
        assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True) == "3.99.1\n"
