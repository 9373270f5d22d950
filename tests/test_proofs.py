"""verify and bisect on the real runtimes, end to end."""

import importlib.metadata
import json
import re
import tarfile
import tomllib
import urllib.request
import zipfile

import pytest

from failstop.environments import index
from support import get_arm_python

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

LEAK = """
_optimize, _kept = optimize, []
def optimize(model, optimizer):
    model, optimizer = _optimize(model, optimizer=optimizer)
    step = optimizer.step
    optimizer.step = lambda: (_kept.append(torch.ones(1 << 20, dtype=torch.uint8)), step())[1]
    return model, optimizer
"""


@pytest.mark.parametrize(
    ("patch", "repeat", "status", "expected_message"),
    [
        ("os.makedirs(\\1, exist_ok=True)", 2, 0, "FIXED (CPU, gloo)"),
        ("os.mkdir(\\1)  # changed", 1, 1, "NOT FIXED (CPU, gloo)"),
    ],
)
def test_a_patch_for_the_race_in_darts(cli, tmp_path, patch, repeat, status, expected_message):
    locked = index.resolve_requirements(
        ["darts==0.48.1"], "--no-deps", "--format=pylock.toml", *index.build_target_options("3.11")
    )
    url = tomllib.loads(locked)["packages"][0]["sdist"]["url"]
    with urllib.request.urlopen(url) as source, tarfile.open(fileobj=source, mode="r|gz") as archive:
        archive.extractall(tmp_path, filter="data")
    model = tmp_path / "darts-0.48.1/darts/models/forecasting/torch_forecasting_model.py"
    patched, replacement_count = re.subn(r"os\.mkdir\((.*)\)", patch, model.read_text())
    assert replacement_count
    model.write_text(patched)
    completed = cli("verify", "nested_loop_ddp", "--with", "darts-0.48.1", f"--repeat={repeat}")
    print(completed.stdout)
    assert completed.returncode == status, completed.stdout + completed.stderr
    assert expected_message in completed.stdout, completed.stdout
    assert re.findall(r"^differs: +(\S+)", completed.stdout, re.MULTILINE) == ["darts"]


def test_an_ipex_build_that_leaks(cli, tmp_path):
    [site] = get_arm_python("ipex_sigkill[fixed]").parents[1].glob("lib/*/site-packages")
    [ipex] = importlib.metadata.distributions(name="intel-extension-for-pytorch", path=[str(site)])
    wheel = tmp_path / "intel_extension_for_pytorch-2.8.0-cp311-cp311-linux_x86_64.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for file in (
            file for file in ipex.files if file.parts[0] != ".." and file.name not in ("INSTALLER", "REQUESTED")
        ):
            content = file.read_binary()
            if str(file) == "intel_extension_for_pytorch/__init__.py":
                content += LEAK.encode()
            archive.writestr(str(file), content)
    completed = cli("verify", "ipex_sigkill", "--with", wheel, "--repeat=1")
    print(completed.stdout)
    assert completed.returncode == 1, completed.stdout + completed.stderr
    assert "the candidate shows memory-growth" in completed.stdout, completed.stdout


@pytest.mark.parametrize(
    ("case", "package", "release"),
    [("cupy_fork_init", "chainer", "4.2.0"), ("nested_loop_early_death", "pytorch-lightning", "2.1.0")],
)
def test_bisect_finds_the_fix(cli, tmp_path, case, package, release):
    completed = cli("bisect", case, f"--package={package}", "--json=out.json")
    print(completed.stdout)
    bisection = json.loads((tmp_path / "out.json").read_text())["bisection"]
    assert completed.returncode == 0, completed.stdout + completed.stderr
    assert bisection["after"] == release
    assert bisection["holds_after"] is True
    assert bisection["stepped_over"] == []
