"""Running the command as its users do."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "sample_logs"
KEPT_RUNS = ROOT / "tests" / "kept_runs"
COMMAND = str(Path(sys.executable).with_name("stallscope"))


def run(*arguments, **options):
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False, **options)


def as_json(*arguments):
    return json.loads(run("diagnose", *arguments, "--format", "json").stdout)
