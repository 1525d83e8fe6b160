"""Step times from progress lines, which are simulated in each framework's form."""

import random
from datetime import datetime, timedelta
from itertools import accumulate

import pytest

from stallscope.analyzer import load
from stallscope.app.reports.gathering_details import two_runs

FORMS = {
    "stamps": "{at:%F %T},{ms:03} INFO step {n} loss 1.5",
    "time of day": "{at:%T}.{ms:03} | iter={n} loss=1.5",
    "glog": "I{at:%m%d %T.%f} 77 train.py:9] global_step: {n}, loss 1.5",
    "torchtitan": "[titan] {at:%F %T},{ms:03} - root - INFO - \x1b[31mstep: {n:2}  \x1b[32mloss:  8.1  tps: 5,001",
    "epochs": "{at:%F %T.%f} Epoch {epoch}/9 [{within}/20] Loss: 1.5",
    "megatron": " [{at:%F %T}] iteration {n:8}/     900 | elapsed time per iteration (ms): {millis:.1f} | lm loss: 2",
    "tqdm": " 10%|█         | {n}/900 [00:10<01:30,  {rate:.3f}it/s]",
    "slow tqdm": "Epoch 0:  10%|█         | {n}/900 [00:10<01:30,  {seconds:.3f}s/it, loss=1.5]",
    "keras": "{n}/900 [==>...........] - 3s {millis:.0f}ms/step - loss: 1.5",
    "a field": "step {n} loss 1.5 step_time {seconds:.3f}",
    "json": '{{"step": {n}, "loss": 1.5, "step_time_ms": {millis:.1f}}}',
    "nanogpt": "iter {n}: loss 1.5, time {millis:.2f}ms, mfu 30%",
    "mmengine": "Epoch(train) [1][{n}/900]  lr: 0.01  eta: 1:02:03  time: {seconds:.4f}  data_time: 0.0100  loss: 1.5",
}


def log(form, lengths, **more):
    lines = []
    for n, (seconds, since) in enumerate(zip(lengths, accumulate(lengths), strict=True)):
        at = datetime(2025, 3, 4, 10) + timedelta(seconds=since)
        times = {"at": at, "ms": at.microsecond // 1000, "seconds": seconds, "millis": 1000 * seconds}
        lines.append(form.format(n=n + 1, epoch=n // 20, within=n % 20, rate=1 / seconds, **times, **more) + "\n")
    return lines


def noisy(seconds, count, seed=0, spread=0.03):
    choose = random.Random(seed)
    return [seconds * choose.lognormvariate(0, spread) for _ in range(count)]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_step_time_and_when_it_grew(report, form):
    pace = report("".join(log(FORMS[form], [9, *noisy(0.4, 44), *noisy(0.6, 15)]))).pace
    assert (pace.source, pace.step_ms) == ("log", pytest.approx(400, rel=0.03))
    assert (pace.slowdown.step, pace.slowdown.after_ms) == (pytest.approx(46, abs=1), pytest.approx(600, rel=0.03))


def test_a_bar_that_redraws_one_line_counts(report):
    bar = "".join("\r" + line.rstrip("\n") for line in log(FORMS["tqdm"], noisy(0.4, 30)))
    assert report(f"start\n{bar}\n").pace.step_ms == pytest.approx(400, rel=0.05)


def test_stamps_of_whole_seconds_are_taken_over_many_steps(report):
    assert report("".join(log("{at:%F %T} step {n}", [0.3] * 300))).pace.step_ms == pytest.approx(300, rel=0.05)


def test_stamps_of_a_buffers_bursts_yield_to_the_stated_time(report):
    lines = log("{at:%F %T.%f} step {n} step_time 0.500", ([0.0001] * 19 + [10]) * 3)
    assert report("".join(lines)).pace.step_ms == 500


def test_a_long_log_is_sampled_all_over(report):
    pace = report("".join(log(FORMS["stamps"], noisy(0.1, 30_000) + noisy(0.15, 10_000)))).pace
    assert pace.slowdown.step == pytest.approx(30_000, abs=500)


def test_trainers_summary_serves_where_nothing_else_does(report):
    text = "{'loss': 1.2, 'epoch': 0.5}\n{'train_runtime': 50.0, 'train_steps_per_second': 2.0, 'epoch': 1.0}\n"
    assert report(text).pace.step_ms == 500


@pytest.mark.parametrize(
    "lengths",
    [
        noisy(0.4, 200, spread=0.3),
        ([0.4] * 19 + [30]) * 3,
        [0.4] * 20 + [0.8] * 8 + [0.4] * 20,
        [0.8] * 20 + [0.4] * 20,
    ],
    ids=["noise", "checkpoints", "recovered", "faster"],
)
def test_no_slowdown_is_seen_in(report, lengths):
    assert report("".join(log(FORMS["stamps"], lengths))).pace.slowdown is None


def test_a_slowdown_before_a_death_is_a_finding_beside_the_cause(report):
    lines = log(FORMS["stamps"], noisy(0.4, 30) + noisy(2, 8))
    diagnosis = report("".join(lines) + "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB\n")
    (slowdown,) = (each for each in diagnosis.findings if each.kind == "slowdown")
    assert (diagnosis.verdict.cause, slowdown.evidence[0].line) == ("gpu-oom", 31)
    assert "until it failed" in slowdown.summary


def job(late_by, end="Training finished\n"):
    form = "{at:%F %T},{ms:03} [rank{rank}] step {n} loss 1.5 data_time {data:.3f} step_time {seconds:.3f}"
    lengths = noisy(0.12 + late_by, 40)
    ranks = [log(form, lengths, rank=rank, data=0.1 + late_by * (rank == 2)) for rank in range(3)]
    return "".join(line for step in zip(*ranks, strict=True) for line in step) + end


def test_a_data_time_that_keeps_growing_is_worsening(report):
    lines = (
        f"[rank{rank}] step {n} loss 1 data_time {0.1 + 0.004 * n * (rank == 2):.3f} step_time {0.2 + 0.004 * n:.3f}\n"
        for n in range(1, 41)
        for rank in range(3)
    )
    verdict = report("".join(lines) + "Training finished\n").verdict
    assert (verdict.kind, verdict.culprit_ranks) == ("worsening", (2,))


def test_a_ranks_data_time_names_it(report, write):
    verdict = report(job(0.035)).verdict
    assert (verdict.cause, verdict.culprit_ranks, verdict.confidence) == ("straggler", (2,), "medium")
    assert "35 ms more in the data loader" in verdict.summary
    assert report(job(0)).verdict.cause == "healthy"
    assert report(job(0.035, end="")).verdict.cause == "inconclusive"  # it may have hung
    comparison = two_runs(str(write(job(0))), str(write(job(0.035))), None, False)[0]
    assert (comparison.culprit_ranks, comparison.step_time_ratio) == ((2,), pytest.approx(0.155 / 0.12, abs=0.01))


@pytest.mark.parametrize(
    ("form", "reason"),
    [
        ("step {n} loss 1.5", "no time stamp"),
        ("{at:%F %T} Epoch {n} loss 1.5", "no step counter"),
        ("hi", "no progress"),
    ],
)
def test_an_unknown_step_time_has_its_reason(write, form, reason):
    comparison = two_runs(str(write(job(0))), str(write("".join(log(form, [1] * 9)))), None, False)[0]
    assert (comparison.step_time_ratio, reason in comparison.reason) == (None, True)


def test_notebooks_get_a_table_of_steps_and_a_diagnosis_that_shows_itself(write):
    with load(write(job(0.035).replace("loss", "<b>loss"))) as run:
        assert run.steps.filter(rank=2)["data_ms"].unique().to_list() == [135]
        shown = run.diagnosis._repr_html_()
        assert ("Rank 2 spends" in shown, "<b>loss" in shown, "&lt;b&gt;loss" in shown) == (True, False, True)
    with load(write("text\n")) as run:
        assert (run.steps.height, run.steps.columns[:3]) == (0, ["rank", "step", "step_ms"])


def test_a_training_time_in_milliseconds_is_that_of_one_step(report):
    lines = (f"[Iteration {100 * n}] training time: {88 + n % 3 - 1}.0 [ms], loss={9 / n:.3f}\n" for n in range(1, 13))
    assert report("".join(lines)).pace.step_ms == 88
