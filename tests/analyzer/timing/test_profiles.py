"""Profiler traces, from their bytes to the verdict. Those of GPUs are simulated; the sample's are recorded."""

import gzip
import json

import pytest
from command import SAMPLES
from make_traces import FIRST_STEP, Job

from stallscope.analyzer import InputError, diagnose
from stallscope.analyzer.runs import store
from stallscope.analyzer.timing import of_profiles
from stallscope.parsers.formats import kineto

RECORDED = SAMPLES / "slow-loader"


def traces(job, absent=()):
    return {f"trace_{rank}.json": job.trace(rank) for rank in range(job.size) if rank not in absent}


def slow(ranks=(2,), where="data", ms=50, when=lambda step: True, **options):
    return Job(extra=lambda rank, step, phase: ms * (rank in ranks and phase == where) * when(step), **options)


def test_only_communication_that_compute_does_not_hide_is_waiting(report):
    diagnosis = report(traces(slow(jitter=0)))
    on_time, late = diagnosis.pace.ranks[0], diagnosis.pace.ranks[2]
    expected = {"data": 5, "forward": 30, "backward": 60, "optimizer": 5, "regions": 0, "operators": 0, "gaps": 0}
    assert on_time.phases_ms == pytest.approx(expected | {"waiting": 54}, abs=0.01)
    assert late.phases_ms == pytest.approx(expected | {"data": 55, "waiting": 4}, abs=0.01)
    assert diagnosis.verdict.summary == (
        "Rank 2 (node01, GPU 2) spends 50 ms more in the data loader on every step, which is 32% of the job's time."
    )
    assert (diagnosis.verdict.confidence, diagnosis.job.world_size) == ("high", 4)
    assert {each.kinds for each in diagnosis.inputs} == {("profile",)}


def test_ranks_that_are_slow_in_different_phases_are_different_incidents(report):
    jobs = (slow(), slow(ranks=[1], ms=80), slow(where="forward"))
    loader, again, forward = (report(traces(job)).verdict.fingerprint for job in jobs)
    assert loader == again != forward


def test_the_counts_are_those_of_the_json(report):
    text = Job().trace(1)
    events, (trace,) = json.loads(text)["traceEvents"], report({"t.json": text}).profiles
    kernels = [event["name"] for event in events if event["cat"] == "kernel"]
    assert (trace.rank, trace.world_size, trace.steps, trace.events) == (1, 4, 10, len(events))
    assert (trace.kernels, trace.nccl_kernels) == (len(kernels), sum("nccl" in name for name in kernels))


@pytest.mark.parametrize(
    ("job", "kind", "ranks", "words"),
    [
        (slow(where="backward"), "slow", (2,), "in the backward pass"),
        (slow(size=2, ranks=[0], where="forward"), "slow", (0,), "in the forward pass"),
        (slow(ranks=[1, 6], size=8), "slow", (1, 6), "Ranks 1, 6 (node01) spend"),
        (slow(ranks=[2, 3], size=6, ranks_on_a_host=2), "slow-host", (2, 3), "every rank of one host"),
        (slow(ms=300, when=lambda step: step % 4 == 1, steps=16), "periodic", (2,), "every 4 steps"),
        (slow(when=lambda step: step >= 12, steps=20), "onset", (2,), f"from step {FIRST_STEP + 12} on"),
        (slow(ms=200, when=lambda step: step in (1, 2, 6, 15), steps=20), "occasional", (2,), "on 4 of 20 steps"),
        (slow(ms=8, when=lambda step: step, steps=20), "worsening", (2,), "more as the run goes on"),
    ],
)
def test_the_slow_ranks_are_named_with_their_pattern(report, job, kind, ranks, words):
    verdict = report(traces(job)).verdict
    assert (verdict.cause, verdict.kind, verdict.culprit_ranks) == ("straggler", kind, ranks)
    assert words in verdict.summary


@pytest.mark.parametrize("seed", range(6))
def test_noise_accuses_nobody(report, seed):
    diagnosis = report(traces(Job(size=2 + seed, jitter=0.2, seed=seed)))
    assert (diagnosis.verdict.kind, diagnosis.pace.slow_ranks) == ("balanced", ())


def test_pauses_outweigh_a_small_steady_delay(report):
    job = Job(steps=12, extra=lambda rank, step, phase: (rank == 1 and phase == "data") * (300 if step % 3 == 0 else 3))
    assert report(traces(job)).verdict.kind == "periodic"


def test_long_transfers_do_not_hide_a_far_slower_rank(report):
    assert report(traces(slow(ms=30, transfer=300))).verdict.culprit_ranks == (2,)


def test_a_small_delay_is_only_a_finding(report):
    diagnosis = report(traces(slow(ms=8)))
    assert diagnosis.verdict.culprit_ranks == ()
    assert [each.ranks for each in diagnosis.findings if each.cause == "straggler"] == [(2,)]


def test_a_balanced_job_is_told_what_bounds_it(report):
    verdict = report(traces(slow(ranks=range(4), ms=200))).verdict
    assert (
        "Every rank spends 67% of a step in the data loader, so data loading limits the job's speed."
    ) in verdict.summary
    assert "num_workers" in verdict.next_steps[0]


def test_ranks_without_a_trace_are_neither_cleared_nor_accused(report):
    assert report(traces(slow(), absent=[0])).verdict.culprit_ranks == (2,)
    verdict = report(traces(slow(), absent=[2])).verdict
    assert (verdict.cause, verdict.culprit_ranks, verdict.confidence) == ("inconclusive", (), "low")
    assert "no complete trace of rank 2" in verdict.summary


def test_a_rank_is_not_guessed(report):
    files = {name: text.replace('"rank"', '"other"') for name, text in traces(slow()).items()}
    verdict = report(files).verdict
    assert (verdict.cause, verdict.culprit_ranks, verdict.evidence[0].file) == ("straggler", (), "trace_2.json")
    named = {name.replace("trace_", "rank"): text for name, text in files.items()}
    assert report(named).verdict.culprit_ranks == (2,)


def test_a_throttled_gpu_explains_its_slow_rank(report):
    smi = "index, name, clocks_throttle_reasons.hw_thermal_slowdown\n" + "".join(
        f"{index}, NVIDIA A100, {'Active' if index == 2 else 'Not Active'}\n" for index in range(4)
    )
    verdict = report(traces(slow(where="backward")) | {"smi.csv": smi}).verdict
    assert (verdict.cause, verdict.kind, verdict.culprit_ranks) == ("gpu-fault", "thermal-slowdown", (2,))
    assert "50 ms more in the backward pass" in verdict.summary


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: json.dumps(json.loads(text), separators=(",", ":")),
        lambda text: json.dumps(json.loads(text), indent=1),
        lambda text: json.dumps(json.loads(text), sort_keys=True),
        lambda text: text.replace("aten::as_strided", 'say "hi" \\ there').encode().replace(b"aten::t", b"\xff"),
    ],
)
def test_however_a_trace_was_saved_it_says_the_same(report, saved):
    files = traces(slow())
    diagnosis, plain = report({name: saved(text) for name, text in files.items()}), report(files)
    assert (diagnosis.verdict, diagnosis.pace, diagnosis.profiles) == (plain.verdict, plain.pace, plain.profiles)


def test_pieces_and_portions_change_nothing(report, monkeypatch):
    files = traces(slow(size=3, layers=60))
    whole = report(files)
    monkeypatch.setattr(kineto, "_PIECE_BYTES", 1)
    monkeypatch.setattr(of_profiles, "MOST_SPANS_AT_ONCE", 3000)
    assert report(files) == whole


@pytest.mark.parametrize("share", [0.02, 0.3, 0.5, 0.7, 0.9, 0.999])
def test_a_cut_trace_does_not_make_its_rank_look_slow(report, share):
    for files in (traces(slow()), {path.name: path.read_bytes() for path in RECORDED.glob("*.gz")}):
        name = min(files)
        diagnosis = report(files | {name: files[name][: int(share * len(files[name]))]})
        assert diagnosis.verdict.culprit_ranks == (2,)
        assert next(each for each in diagnosis.inputs if each.file == name).problems


def test_a_trace_that_ends_before_its_events_is_refused_with_the_reason(write):
    with pytest.raises(InputError, match="ends before its first event"):
        diagnose(write({"trace.json": Job().trace(0).partition('"traceEvents"')[0]}))


def test_without_step_marks_the_optimizer_gives_the_steps(report):
    files = {name: text.replace("ProfilerStep#", "turn ") for name, text in traces(slow()).items()}
    diagnosis = report(files)
    assert (diagnosis.verdict.culprit_ranks, diagnosis.pace.steps) == ((2,), 9)


def test_without_kernels_waiting_is_unknown_and_data_loading_still_shows(report):
    def without_kernels(job):
        return report({name: text.replace('"kernel"', '"unknown"') for name, text in traces(job).items()})

    assert without_kernels(slow()).verdict.culprit_ranks == (2,)
    assert without_kernels(slow(where="backward")).verdict.kind == "no-collectives"


def test_the_recorded_sample_survives_keeping_and_deriving_again(tmp_path):
    fresh = diagnose(RECORDED, store=tmp_path)
    assert (fresh.verdict.culprit_ranks, fresh.pace.slow_ranks[0].phase) == ((2,), "data")
    (manifest,) = tmp_path.glob(f"*/{store.MANIFEST}")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"read_with": "another release"}))
    assert diagnose(tmp_path) == fresh
