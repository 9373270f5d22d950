"""The placeholder {output_directory}."""

from pathlib import Path

import pytest

from support import format_verdict

WRITER = "assert not os.listdir(sys.argv[1]); open(sys.argv[1] + '/model', 'w').write(sys.argv[2])"


@pytest.mark.parametrize("options", [[], ["--preload=json"], ["--jobs=2"]])
def test_each_run_gets_a_new_empty_directory(cli, script, tmp_path, options):
    completed = cli("run", "--repeat=3", *options, "--", *script(WRITER), "{output_directory}", "x={output_directory}")
    assert completed.returncode == 0, completed.stdout
    files = list(tmp_path.glob("failstop-results/*/*/failstop-output/model"))
    assert len(files) == 3
    assert all(file.read_text() == f"x={file.parent}" for file in files)


def test_a_shells_variable_is_left_alone(failstop):
    result = failstop.check(["sh", "-c", "output_directory=x; test ${output_directory} = x"])
    assert not Path(result.folder, "failstop-output").exists()


def test_a_log_file_in_the_directory_is_searched(failstop, script):
    job = [*script(WRITER), "{output_directory}", "finished\n"]
    assert format_verdict(failstop.run(job, proof="finished", log="{output_directory}/model")) == "held"


def test_a_results_file_of_the_job_is_not_taken_for_one_of_failstop(cli):
    cli("run", "--", "sh", "-c", "echo 0.93 > {output_directory}/results.json")
    completed = cli("report", "failstop-results", "--check")
    assert completed.returncode == 0, completed.stdout + completed.stderr
