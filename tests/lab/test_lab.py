"""The lab's grading, and a few of its simulated incidents."""

from dataclasses import replace

import pytest

from lab import tally
from lab.real import oracle
from lab.real.plan import CAUSES, Plan
from lab.simulated.faults import incident
from lab.truth import Truth

SHOWN = Truth("", "host-oom", [1], waiting=[0, 2, 3])
HIDDEN = replace(SHOWN, shows_cause=False, shows_ranks=False)


@pytest.mark.parametrize(
    ("truth", "cause", "ranks", "grade"),
    [
        (SHOWN, "host-oom", [1], "right"),
        (SHOWN, "host-oom", [], "abstained"),
        (SHOWN, "inconclusive", [], "abstained"),
        (SHOWN, "host-oom", [1, 2], "wrong"),
        (SHOWN, "killed", [1], "wrong"),
        (replace(SHOWN, weaker=["killed"]), "killed", [1], "right"),
        (replace(SHOWN, weaker=["killed"]), "host-oom", [1], "right"),
        (replace(SHOWN, weaker=["killed"]), "killed", [], "abstained"),
        (replace(SHOWN, shows_ranks=False), "host-oom", [], "right"),
        (replace(SHOWN, shows_cause=False), "inconclusive", [], "abstained"),
        (HIDDEN, "inconclusive", [], "right"),
        (HIDDEN, "host-oom", [1], "right"),
        (HIDDEN, "inconclusive", [2], "wrong"),
        (HIDDEN, "healthy", [], "wrong"),
        (replace(HIDDEN, lookalikes=[2]), "host-oom", [1, 2], "right"),
        (replace(HIDDEN, lookalikes=[2]), "host-oom", [2], "wrong"),
        (Truth("", "killed"), "killed", [], "right"),
        (Truth("", "killed"), "killed", [0], "wrong"),
    ],
)
def test_grades(truth, cause, ranks, grade):
    assert truth.grade(cause, ranks) == grade


def test_the_oracle_never_marks_the_injected_fault_wrong():
    for plan in map(Plan.of, range(500)):
        ranks = [] if plan.fault in ("none", "terminated") else [plan.rank]
        assert oracle.truth(plan).grade(CAUSES[plan.fault], ranks) == "right"


def test_the_tally_counts_waiting_ranks_that_are_blamed_with_high_confidence(report):
    verdict = replace(report("text\n").verdict, cause="host-oom")
    said = [((1,), "high"), ((2,), "high"), ((2,), "medium"), ((), "low")]
    results = [tally.Result(SHOWN, replace(verdict, culprit_ranks=ranks, confidence=sure)) for ranks, sure in said]
    assert list(tally.table(results))[-1] == "| All | 4 | 1 | 1 | 2 | 2 | 1 | 1 |"


@pytest.mark.parametrize("seed", range(12))
def test_a_simulated_incident(answer, seed):
    files, truth = incident(seed)
    assert truth.grade(*answer(files)) == "right"
