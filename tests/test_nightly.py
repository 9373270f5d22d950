"""The commands of the nightly run: latest releases, known failures, shards and the action."""

import codecs
import json
import os
import subprocess
import sys
from collections import Counter
from copy import replace

import pytest
import yaml

from failstop.catalogue import loader
from failstop.catalogue.known_failures import read_known_failures
from failstop.catalogue.selection import CaseSelection
from failstop.environments import build, pythons
from failstop.model import Environment
from failstop.runner import preparation
from failstop.workflows.nightly import build_shards
from support import CHECKOUT
from tinypool import RAISES, SWALLOWS, write_wheel

KNOWN = '[[breach]]\nruns = ["tiny[fixed]@*"]\nshows = ["wrong-error", "false-success"]\nreason = "Reported as #9."\n'
HOSTED_DISK_MIB = 14_000 * 0.9


@pytest.mark.runtimes
@pytest.mark.usefixtures("tiny")
def test_a_regression_fails_until_it_is_a_known_failure_and_a_failed_install_is_not_a_regression(cli, tmp_path):
    assert [cli("repro", track, "--results=night").returncode for track in ("--latest", "--pre")] == [1, 3]
    report = cli("report", "night", "--check")
    assert report.returncode == 1, report.stdout + report.stderr
    assert "Upstream regressed (1)\n    tiny[fixed]@latest: false-success, wrong-error on tinypool 2.0" in report.stdout
    assert "Did not install (2)\n    tiny[fixed]@pre: " in report.stdout

    (tmp_path / "known.toml").write_text(KNOWN)
    with_known = cli("repro", "--latest", "--known=known.toml", "--results=entered")
    assert with_known.returncode == 0, with_known.stdout + with_known.stderr
    assert "tiny@latest: candidate has a known failure" in with_known.stdout, with_known.stdout
    completed = cli("report", "entered", "--check")
    assert completed.returncode == 0, completed.stdout + completed.stderr
    (tmp_path / "known.toml").write_text(KNOWN.replace("false-success", "hang"))
    completed = cli("repro", "--latest", "--known=known.toml")
    assert completed.returncode == 1, completed.stdout + completed.stderr


@pytest.mark.runtimes
@pytest.mark.usefixtures("tiny")
def test_changes_since_the_previous_run_come_first_and_a_missing_shard_fails(cli, tmp_path):
    for name, version in (("bad", "1.2"), ("good", "1.5")):
        cli("repro", f"--with=tinypool=={version}", f"--json={name}.json")
    regression, fix = cli("report", "bad.json", "--since=good.json"), cli("report", "good.json", "--since=bad.json")
    assert regression.stdout.startswith("New regressions (1)\n    tiny[fixed]: it held on tinypool 1.5, and now false-")
    assert fix.stdout.startswith("New fixes (1)\n")

    (tmp_path / "plan.json").write_text(json.dumps({"shards": {"here": ["tiny[fixed]"], "lost": ["other[fixed]"]}}))
    missing = cli("report", "good.json", "--expect=plan.json", "--check")
    assert missing.returncode == 1, missing.stdout + missing.stderr
    assert missing.stderr == "failstop: shard lost lacks 1 of its 1 runs\n"


def test_a_list_of_known_failures_is_the_same_when_saved_on_windows(tmp_path):
    (tmp_path / "clean.toml").write_text(KNOWN)
    (tmp_path / "windows.toml").write_bytes(codecs.BOM_UTF8 + KNOWN.replace("\n", " \r\n").encode())
    assert read_known_failures(tmp_path / "windows.toml") == read_known_failures(tmp_path / "clean.toml")


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("reason =", "why =", "unknown field `why`"),
        ("Reported as #9.", " ", "empty"),
        ("wrong-error", "wrong", "wrong-error"),
    ],
)
def test_a_known_failure_needs_its_reason_and_real_findings(cli, tmp_path, old, new, expected_message):
    (tmp_path / "known.toml").write_text(KNOWN.replace(old, new))
    completed = cli("repro", "--known=known.toml")
    assert completed.returncode == 2, completed.stdout + completed.stderr
    assert expected_message in completed.stderr, completed.stderr


def test_every_committed_known_failure_matches_a_run():
    ids = [spec.id for specs in build_shards((), gpu=True).values() for spec in specs]
    for path in (CHECKOUT / "known-failures.toml", CHECKOUT / "cases/matrix/breaches.toml"):
        for known_failure in read_known_failures(path):
            for run in known_failure.runs:
                assert any(map(replace(known_failure, runs=(run,)).matches_run, ids)), run


def test_the_shards_have_each_arm_once_and_run_what_they_list():
    shards = build_shards((), gpu=True)
    ids = Counter(spec.id for specs in shards.values() for spec in specs)
    assert {arm.id for arm in loader.load_all_arms()} <= ids.keys()
    assert set(ids.values()) == {1}
    for name, specs in shards.items():
        assert CaseSelection.from_options({"shard": name}).select_specs() == specs


def test_each_shard_fits_a_hosted_runner_even_with_cuda_builds(tmp_path, monkeypatch):
    monkeypatch.setenv("FAILSTOP_CACHE", str(tmp_path))
    for name, specs in build_shards((), gpu=False).items():
        assert build.estimate_disk_mib(preparation.read_locks(specs), known=[]) < HOSTED_DISK_MIB, name


@pytest.mark.runtimes
def test_the_workflows_pass_actionlint_and_have_minimal_permissions():
    bin_directory = pythons.ensure_python(
        Environment("actionlint", python="3.11.7", conda=("actionlint", "shellcheck"))
    ).parent
    workflows = sorted(CHECKOUT.glob(".github/workflows/*.yml"))
    subprocess.run(
        [bin_directory / "actionlint", f"-shellcheck={bin_directory}/shellcheck", *workflows], cwd=CHECKOUT, check=True
    )
    for workflow in (yaml.safe_load(path.read_text()) for path in workflows):
        assert workflow["permissions"] == {"contents": "read"}
        assert {name for name, job in workflow["jobs"].items() if "permissions" in job} <= {"publish"}


@pytest.mark.runtimes
@pytest.mark.usefixtures("tiny")
@pytest.mark.parametrize(("source", "status"), [(RAISES, 0), (SWALLOWS, 1)])
def test_the_actions_own_steps_judge_a_wheel(tmp_path, source, status):
    (tmp_path / "failstop").symlink_to(sys.prefix)
    wheel = write_wheel(tmp_path / "$(touch x) dist", source)
    inputs = {"WITH": f"{wheel}\ntinydep\n", "KNOWN": "", "ARGUMENTS": "-n 2\r\n\n  --json=second-line.json\n"}
    env = os.environ | inputs | {"RUNNER_TEMP": str(tmp_path), "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    *_, judge, report = yaml.safe_load((CHECKOUT / "action.yml").read_text())["runs"]["steps"]
    statuses = [
        subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], cwd=tmp_path, env=env).returncode
        for step in (judge, report)
    ]
    assert statuses == [status, 0]
    summary = (tmp_path / "summary").read_text()
    assert ("RED" in summary) == bool(status), summary
    assert (tmp_path / "second-line.json").exists()
