"""The steps use what the log says, and promise nothing that it speaks against."""

import pytest


def on_every_rank(error):
    lines = ["Traceback (most recent call last):", '  File "fit.py", line 4, in main', "    go()", error]
    return "".join(f"[rank{rank}]: {line}\n" for rank in range(4) for line in lines)


@pytest.mark.parametrize(
    ("error", "is_promised"), [("ValueError: no depth", True), ("AssertionError: the shards do not add up", False)]
)
def test_only_an_error_that_needs_no_peers_is_said_to_show_in_one_process(report, error, is_promised):
    assert ("with one process" in " ".join(report(on_every_rank(error)).verdict.next_steps)) is is_promised


def test_sacct_is_asked_about_the_job_that_slurm_named(report):
    log = "step 1\nstep 2\nslurmstepd: error: *** STEP 5150.0 ON n1 CANCELLED AT 2026-03-04T10:00:00 ***\n"
    assert "sacct -j 5150 " in report(log).verdict.next_steps[0]
