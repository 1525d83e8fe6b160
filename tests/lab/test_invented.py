"""The reasoning alone: no message in these incidents is in the catalogue."""

import pytest

from lab.invented import endings
from lab.invented.incidents import SCENARIOS, incident


@pytest.mark.parametrize("seed", range(60))
def test_an_invented_incident(report, seed):
    files, truth = incident(seed)
    verdict = report(files).verdict
    said = f"{truth.fault} {truth.ranks}: {verdict.summary}"
    assert truth.grade(verdict.cause, verdict.culprit_ranks) == "right", said
    assert not truth.accuses_a_waiting_rank(verdict.culprit_ranks, verdict.confidence), said


@pytest.mark.parametrize("seed", range(SCENARIOS.index(endings.crash_at_teardown), 60, len(SCENARIOS)))
def test_a_job_that_crashes_at_teardown_has_completed(report, seed):
    assert report(incident(seed)[0]).job.outcome == "completed"


def test_a_seed_always_gives_the_same_incident():
    assert all(incident(seed) == incident(seed) for seed in range(len(SCENARIOS)))
