"""How a job's last lines are read: finished, interrupted, or failed in unknown words. All simulated."""

import pytest

STEPS = "".join(f"step {step} loss 0.{90 - step}\n" for step in range(1, 9))


@pytest.mark.parametrize(
    ("end", "confidence"),
    [
        (':::MLLOG {"key": "run_stop", "value": null, "metadata": {"status": "aborted"}}', "medium"),
        ("Benchmark results\n" + "".join(f"{name}: 3\n" for name in ("apples", "pears", "plums", "figs")), "medium"),
        ("ENDING TIMING RUN AT 2026-03-02 10:00:00", "medium"),
        ("Exiting the main loop.", "low"),
        ("{'loss': 0.82, 'rate': 14.0}", "low"),
    ],
)
def test_an_end_in_a_scripts_own_words(report, end, confidence):
    verdict = report(f"{STEPS}{end}\n").verdict
    assert (verdict.cause, verdict.confidence) == ("healthy", confidence)


@pytest.mark.parametrize("end", ["Exiting the evaluation.", "{'loss': 0.9}\nstep 9 loss 0.8\n{'loss': 0.8}"])
def test_what_a_job_also_prints_in_mid_run_is_no_end(report, end):
    assert report(f"{STEPS}{end}\n").verdict.cause == "inconclusive"


@pytest.mark.parametrize(
    ("line", "size"),
    [("World Size: 32", 32), ("INFO: Using 8 GPUs", 8), ("+ torchrun --nproc_per_node=4 train.py", 4)],
)
def test_a_size_that_the_script_states(report, line, size):
    assert report(f"{line}\n{STEPS}").job.world_size == size
