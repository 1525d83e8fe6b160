"""Under `ulimit -v` or `-d` there is a report or a plain refusal."""

import resource
import subprocess
import sys

import pytest
from command import SAMPLES, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce these limits")


def limited(megabytes, kind=resource.RLIMIT_AS):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (megabytes << 20,) * 2), "timeout": 300}


@pytest.mark.parametrize("kind", [resource.RLIMIT_AS, resource.RLIMIT_DATA])
@pytest.mark.parametrize(("megabytes", "statuses"), [(100, {2}), (325, {0, 2}), (400, {0, 2}), (1000, {0})])
def test_a_report_or_a_plain_refusal(kind, megabytes, statuses):
    done = run("diagnose", SAMPLES / "two-host-oom", **limited(megabytes, kind))
    assert done.returncode in statuses
    assert "raise that limit" in done.stderr if done.returncode else "\ngpu-oom, " in done.stdout


def test_the_exit_status_passes_through():
    assert run("diagnose", SAMPLES / "lost-gpu", "--fail-on", "failure", **limited(2000)).returncode == 1


@pytest.mark.parametrize(
    "work",
    [
        "os.abort()",
        "held = []\nwhile True:\n  try: held.append(bytes(1 << 20))\n  except MemoryError: pass",
    ],
    ids=["abort", "spin"],
)
def test_native_code_that_runs_out_is_refused_plainly(work):
    script = f"import os\nfrom stallscope.app import memory_limit\nmemory_limit.supervise()\n{work}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False, **limited(400))
    assert (done.returncode, "ulimit -v 409600" in done.stderr) == (2, True)
