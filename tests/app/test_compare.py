"""`stallscope compare`, on simulated traces and logs."""

import json
from xml.etree import ElementTree

import jsonschema
import pytest
import simulate
from command import ROOT, SAMPLES, run
from make_traces import Job
from simulate import Timeline, tagged

from stallscope.analyzer import diagnose
from stallscope.app.reports.gathering_details import two_runs


def traces(job):
    return {f"trace_{rank}.json": job.trace(rank) for rank in range(job.size)}


def slow(ranks=(2,), where="data", ms=52, **options):
    return traces(Job(extra=lambda rank, step, phase: ms * (rank in ranks and phase == where), **options))


@pytest.fixture
def compared(write):
    return lambda good, new, rules=None: two_runs(str(write(good)), str(write(new)), rules, False)[0]


def test_every_format_leads_with_the_difference_and_the_gate_trips(write, tmp_path):
    good, new = write(traces(Job())), write(slow())
    diagnose(good, store=tmp_path / "kept")
    files = [tmp_path / f"report.{extension}" for extension in ("json", "md", "html", "xml")]
    outputs = [part for file in ("-", *files) for part in ("-o", file)]
    done = run("compare", tmp_path / "kept", new, "--fail-above", "40%", *outputs)
    report = json.loads(files[0].read_text())
    jsonschema.validate(report, json.loads((ROOT / "docs/compare.schema.json").read_text()))
    assert (done.returncode, report["culprit_ranks"], report["culprit_hosts"]) == (1, [2], ["node01"])
    assert report["step_time_ratio"] == pytest.approx(1.5, abs=0.02)
    assert done.stdout.splitlines()[0].endswith("% slower")
    assert all("more in the data loader than the others" in file.read_text() for file in files)
    assert ElementTree.parse(files[3]).getroot().get("failures") == "1"
    assert run("compare", good, new, "--fail-above", "60").returncode == 0
    assert {each.skipped for each in diagnose([*files, new]).inputs if "report" in each.file} == {True}


@pytest.mark.parametrize("typed", ["-5", "ten", "nan"])
def test_a_bad_percentage_is_refused(typed):
    done = run("compare", SAMPLES / "healthy", SAMPLES / "healthy", "--fail-above", typed)
    assert (done.returncode, "takes a percentage" in done.stderr) == (2, True)


@pytest.mark.parametrize("seed", range(4))
def test_noise_is_no_regression(compared, seed):
    comparison = compared(*(traces(Job(jitter=0.25, seed=seed + other)) for other in (0, 100)))
    assert (comparison.is_slower_by_more_than(0), comparison.culprit_ranks) == (False, ())


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (slow(ranks=range(4), where="optimizer"), "Every rank spends 52 ms more in the optimizer."),
        (traces(Job(transfer=44)), "Every rank spends 40 ms more waiting in collectives."),
    ],
    ids=["optimizer", "network"],
)
def test_what_grew_on_every_rank_names_none(compared, new, words):
    comparison = compared(traces(Job()), new)
    assert (words in comparison.summary, comparison.culprit_ranks) == (True, ())


def test_a_rank_that_was_as_slow_before_is_not_the_cause(compared):
    comparison = compared(slow(), slow(transfer=44))
    assert (comparison.is_slower_by_more_than(20), comparison.culprit_ranks) == (True, ())


def test_a_faster_run_trips_nothing(compared):
    comparison = compared(slow(), traces(Job()))
    assert (comparison.is_slower_by_more_than(0), comparison.step_time_ratio < 0.7) == (False, True)


def test_what_else_changed_is_listed(compared):
    def job(network, version, host, clock, warning):
        init = "".join(tagged(rank, simulate.nccl_init(rank, 8, network=network)) for rank in range(8))
        smi = "index, name, utilization.gpu [%], clocks.current.sm [MHz]\n"
        smi += f"0, A100, 99 %, {clock} MHz\n1, A100, 0 %, 210 MHz\n"
        return {"job.log": f"NCCL version {version}\n{init.replace('node02', host)}{warning}\n", "smi.csv": smi}

    comparison = compared(
        job("IB", "2.18.3", "node02", 1410, ""), job("Socket", "2.19.4", "node07", 705, "WARNING: the slow tokenizer")
    )
    told = {change.kind: change.summary for change in comparison.changes}
    assert told.keys() >= {"regression-transport", "changed-versions", "regression-new-messages"}
    assert ("705 MHz, down from 1,410" in told["changed-clocks"], "node07" in told["changed-hosts"]) == (True, True)
    assert (comparison.step_time_ratio, "no progress lines" in comparison.reason) == (None, True)


def test_a_sites_noise_is_no_new_warning(compared, write):
    rules = write({"rules.toml": '[ignore.quota]\ncontains = "soft quota"\n'})
    good, new = "Training finished\n", "WARNING: soft quota is near\nTraining finished\n"
    assert [change.kind for change in compared(good, new).changes] == ["regression-new-messages"]
    assert compared(good, new, rules / "rules.toml").changes == ()
    done = run(
        "diagnose", write(new), "--baseline", write(good), "--rules", rules / "rules.toml", "--fail-on", "warning"
    )
    assert done.returncode == 0


def test_horovods_waiting_is_explained(compared):
    def job(ms):
        return {"timeline.json": Timeline().train(8, 20, late=lambda step, rank: ms * (rank == 3)).text()}

    comparison = compared(job(0), job(60))
    assert (comparison.culprit_ranks, "Rank 3 is 59 ms late on every step" in comparison.summary) == ((3,), True)
    cached = ROOT / "tests/cases/recorded/hvd-slow-rank-hidden-by-cache/input"
    hidden = two_runs(str(SAMPLES / "healthy"), str(cached), None, False)[0]
    assert (hidden.culprit_ranks, "HOROVOD_CACHE_CAPACITY=0" in hidden.next_steps[0]) == ((), True)


def test_a_baselines_regression_stands_under_the_headline(write):
    lines = run("diagnose", write(slow()), "--baseline", write(traces(Job())), "-v").stdout.splitlines()
    assert any(line.startswith("Worse") for line in lines[:7])
    assert any(line.startswith("  Rank 2  on average, in ms: 57.0 data") for line in lines)


def test_a_slow_rank_is_named_beside_a_larger_change_on_all_ranks(compared):
    def extra(rank, step, phase):
        return 25 * (rank == 2 and phase == "data") + 70 * (phase == "forward")

    comparison = compared(traces(Job()), traces(Job(extra=extra)))
    assert (comparison.culprit_ranks, "70 ms more in the forward pass" in comparison.summary) == ((2,), True)
    assert {each.phase: each.ranks for each in comparison.phases[:2]} == {"forward": (), "data": (2,)}
