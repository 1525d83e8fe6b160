"""Lasting NaNs, collapsed loss scales and leaks, each beside what only looks like one. All simulated."""

import pytest

FINISHED = "Training finished\n"
GPU_OOM = "RuntimeError: CUDA out of memory. Tried to allocate 2 GiB\n"
HOST_OOM = (
    "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.0. Some of your processes may have been killed\n"
)


def steps(fields, numbers=range(10, 410, 10)):
    return "".join(f"step {step} {fields(step)}\n" for step in numbers)


def overflows(count):
    line = "[deepspeed] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: {}, reducing to {}\n"
    return "".join(line.format(2 ** (16 - n), 2 ** (15 - n)) for n in range(count))


SOUND = steps(lambda n: "loss 2.0 grad_norm 1.0")
LOST = {
    "loss": (steps(lambda n: f"loss {2.0 if n < 200 else 'nan'}"), "loss is NaN or infinite from step 200 on"),
    "gradients": (
        steps(lambda n: "loss 2 grad_norm 1" if n < 200 else "loss 0 grad_norm nan"),
        ("finite value is at step 190"),
    ),
    "gradients beside a flat loss": (steps(lambda n: f"loss 2 grad_norm {1 if n < 200 else 'inf'}"), "not fallen"),
    "most terms": (steps(lambda n: "a_loss 0.0 b_loss nan c_loss nan d_loss nan"), "loss is NaN"),
    "from the start": (steps(lambda n: "loss nan"), "no finite value"),
    "scale": (steps(lambda n: f"loss 2 loss_scale {max(2 ** (16 - n // 10), 1)}"), "collapsed from 32,768 to 1"),
    "a scaler's lines": (SOUND + overflows(16), "collapsed"),
}
NOT_LOST = {
    "overflows now and then": steps(lambda n: f"loss 2 grad_norm {1 if n % 100 else 'inf'}"),
    "a scaler's search": steps(lambda n: "loss 2 grad_norm nan", range(1, 12)),
    "a mean that saw one overflow": steps(lambda n: f"loss {900 / n:.3f} grad_norm {1 if n < 100 else 'nan'}"),
    "a scale that holds": steps(lambda n: f"loss 2 loss_scale 4096 grad_norm {1 if n < 100 else 'nan'}"),
    "as it did before": steps(lambda n: f"loss 2 grad_norm {1 if n % 200 == 10 else 'nan'}"),
    "the scale of bf16": steps(lambda n: "loss 2 loss_scale 1.0"),
    "a low scale that works": steps(lambda n: f"loss 2 gnorm 0.7 loss_scale {max(2 ** (9 - n // 10), 0.5)}"),
    "a few overflows": SOUND + overflows(5),
    "a scale that came back": overflows(16) + SOUND,
    "one term": steps(lambda n: "box_loss 0.4 mask_loss nan"),
    "terms beside a sum": steps(lambda n: "loss 0.4 b_loss nan c_loss nan d_loss nan"),
    "validation": steps(lambda n: "loss 2 val_loss nan"),
}


@pytest.mark.parametrize(("log", "words"), LOST.values(), ids=LOST)
def test_a_run_that_was_lost_is_numerical_although_it_finished(report, log, words):
    verdict = report(log + FINISHED).verdict
    assert verdict.cause == "numerical"
    assert words in verdict.summary


@pytest.mark.parametrize("log", NOT_LOST.values(), ids=NOT_LOST)
def test_what_mixed_precision_does_anyway_is_healthy(report, log):
    assert report(log + FINISHED).verdict.cause == "healthy"


def test_a_nan_that_passed_is_a_harmless_finding(report):
    found = report(steps(lambda n: f"loss {'nan' if n == 50 else 2}") + FINISHED)
    assert found.verdict.cause == "healthy"
    assert [(each.role, each.kind) for each in found.findings] == [("harmless", "nan-recovered")]


@pytest.mark.parametrize("end", ["", "ValueError: loss is NaN\n"], ids=["going on", "raising"])
def test_the_checkpoint_is_the_last_before_the_first_nan(report, end):
    log = steps(lambda n: f"loss {2 if n < 200 else 'nan'}\nSaved checkpoint to out/{n}.pt")
    cited = [each.text for each in report(log + end).verdict.evidence if "checkpoint" in each.note]
    assert cited == ["Saved checkpoint to out/190.pt"]


@pytest.mark.parametrize(("start", "first"), [(0, "Lower the learning rate (0.3 at"), (90_000, "Start again, or")])
def test_the_learning_rate_comes_first_only_early_in_the_run(report, start, first):
    losses = enumerate([2, 2, 2, 900, "nan", "nan"], start + 1)
    verdict = report("".join(f"step {step} loss {loss} lr 0.3\n" for step, loss in losses)).verdict
    assert "had reached 900" in verdict.summary
    assert verdict.next_steps[0].startswith(first)


@pytest.mark.parametrize(
    ("fields", "end", "rate"),
    [
        (lambda n: f"rss {500 + 8 * n} MB", HOST_OOM, "8 MiB per step"),
        (lambda n: f"max mem: {9000 + 20 * n}", GPU_OOM, "20 MiB per step"),
        (lambda n: f"memory: {2 if n == 10 else 30 + n / 10}GiB(50%)", GPU_OOM, "102 MiB per step"),
    ],
    ids=["host", "a maximum", "after warm-up"],
)
def test_steady_growth_before_an_oom_is_a_leak(report, fields, end, rate):
    verdict = report(steps(lambda n: f"loss 2 {fields(n)}") + end).verdict
    assert rate in verdict.summary
    assert "leak" in verdict.next_steps[0]


NO_LEAK = {
    "warm-up": (lambda n: f"memory: {min(n * 300, 20000)}", GPU_OOM),
    "a maximum that levels off": (lambda n: f"max mem: {30000 - 200000 // (n + 10)}", GPU_OOM),
    "a jump": (lambda n: f"memory: {9000 + n + 9000 * (n > 300)}", GPU_OOM),
    "a creep": (lambda n: f"memory: {70000 + n}", GPU_OOM),
    "a saw": (lambda n: f"memory: {9000 + (n - 10) % 100 * 90}", GPU_OOM),
    "the host's, before a GPU's OOM": (lambda n: f"rss {500 + 8 * n} MB", GPU_OOM),
    "a GPU's, before the host's OOM": (lambda n: f"gpu_mem {500 + 8 * n} MB", HOST_OOM),
}


@pytest.mark.parametrize(("fields", "end"), NO_LEAK.values(), ids=NO_LEAK)
def test_other_rises_are_no_leak(report, fields, end):
    verdict = report(steps(lambda n: f"loss 2 {fields(n)}") + end).verdict
    assert verdict.cause.endswith("-oom")
    assert "leak" not in verdict.summary
