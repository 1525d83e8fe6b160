"""The plans and the oracle of the framework jobs. The jobs themselves need the frameworks, and are not run here."""

import pytest

from lab.frameworks import oracle
from lab.frameworks.plan import CAUSES, PAIRS, Plan

PLANS = [Plan.of(seed) for seed in range(10 * len(PAIRS))]


@pytest.mark.parametrize("first", [0, 1000])
def test_consecutive_seeds_cover_every_pair(first):
    plans = map(Plan.of, range(first, first + len(PAIRS)))
    assert {(plan.framework, plan.fault) for plan in plans} == set(PAIRS)


def test_the_oracle_never_marks_the_injected_fault_wrong():
    for plan in PLANS:
        assert oracle.truth(plan).grade(CAUSES[plan.fault], plan.culprits) == "right"


def test_a_fault_is_never_healthy_nor_a_waiting_ranks():
    for plan in PLANS:
        truth = oracle.truth(plan)
        assert (truth.grade("healthy", []) == "right") == (plan.fault == "none")
        assert truth.waiting
        assert all(truth.grade(truth.cause, [rank]) == "wrong" for rank in truth.waiting)
