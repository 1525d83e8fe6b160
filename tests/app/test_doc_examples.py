"""The scripts in the docs, and the GitHub Action. The job always ends in a GPU fault."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from command import ROOT, SAMPLES

BIN = Path(sys.executable).parent
EXAMPLES = {
    f"{page.stem}-{number}": block
    for page in sorted((ROOT / "docs").glob("*.md"))
    for number, block in enumerate(re.findall(r"```(sh|python|yaml)\n(.*?)```", page.read_text(), re.DOTALL))
    if not re.search("uses:|benchmarks/|apiVersion:|-m lab", block[1])
}
FAULT = f"cat {SAMPLES}/lost-gpu/job.log {SAMPLES}/lost-gpu/dmesg-node02.txt"
LAUNCHER = f"""while [[ $1 == -* || $1 == 7 ]]; do shift; done
if [ "$2" = train.py ]; then {FAULT}; exit 1; fi
exec "$@" --interval 0"""
STAND_INS = {
    "srun": LAUNCHER,
    "mpirun": LAUNCHER,
    "jq": "grep -m1 -o gpu-fault",
    "curl": "cat",
    "mail": "cat > /dev/null; echo $2",
    "kubectl": f'case $1 in exec) shift 4; exec "$@" --interval 0;; logs) {FAULT};; esac',
}
# Those that pass the job's failure on.
STATUSES = {"--fail-on failure": 1, "exit 75": 75, "#SBATCH": 1, "stallscope run": 1}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, tmp_path):
    language, script = EXAMPLES[name]
    for folder, sample in {
        "logs": "two-host-oom",
        "good": "healthy",
        "jobs/1": "lost-gpu",
        "jobs/2": "healthy",
    }.items():
        shutil.copytree(SAMPLES / sample, tmp_path / folder)
    for tool, body in STAND_INS.items():
        (tmp_path / tool).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / tool).chmod(0o755)
    if language == "yaml":
        script = "\n".join(yaml.safe_load(script)["train"]["script"])
    command = [sys.executable, "-c", script] if language == "python" else ["bash", "-ec", script]
    variables = os.environ | {"PATH": f"{tmp_path}:{BIN}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == next((status for mark, status in STATUSES.items() if mark in script), 0), done.stderr
    assert "Traceback" not in done.stderr
    assert "--notify" not in script or "gpu-fault\nfailure: gpu-fault\n" in done.stderr
    has_verdict = "\ngpu-fault, " in done.stdout or "stallscope: gpu-fault" in done.stderr
    assert has_verdict or "train" not in script.replace("train-0", "")


def test_the_action_writes_its_summary_annotations_and_outputs(tmp_path, write):
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    step = action["runs"]["steps"][-1]
    logs = write("[1,1]<stderr>:ValueError: 100%\r::warning::injected\n")
    inputs = {name: spec.get("default") for name, spec in action["inputs"].items()}
    inputs |= {"path": f"{logs}\n", "fail-on": "failure", "exit-code": "1"}
    variables = {name: inputs[re.search(r"inputs\.(\S+)", value)[1]] for name, value in step["env"].items()}
    variables |= {"RUNNER_TEMP": tmp_path, "GITHUB_ACTION_PATH": ROOT}
    variables |= {"GITHUB_OUTPUT": tmp_path / "outputs", "GITHUB_STEP_SUMMARY": tmp_path / "summary"}
    (tmp_path / "stallscope").symlink_to(BIN.parent)  # in place of the step that installs it
    done = subprocess.run(
        ["bash", "-ec", step["run"]], env=os.environ | variables, capture_output=True, text=True, check=False
    )
    outputs = dict(line.split("=", 1) for line in (tmp_path / "outputs").read_text().splitlines())
    assert outputs.keys() == action["outputs"].keys()
    assert (done.returncode, outputs["cause"], outputs["culprit-ranks"]) == (1, "rank-crash", "1")
    assert "## Rank 1 failed with an error" in (tmp_path / "summary").read_text()
    (annotation,) = re.findall(r"(?m)^\s*::.*", done.stdout)
    assert annotation.startswith("::error title=stallscope%3A rank-crash::Rank 1")
    assert "100%25" in annotation
