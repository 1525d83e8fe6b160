"""Whom to look at first, where the verdict names nobody. A suspect is a lead."""

from collections.abc import Iterator

from stallscope.analyzer.blame import elimination
from stallscope.analyzer.evidence.exits import SIGTERM, how_it_ended
from stallscope.analyzer.result import Suspect
from stallscope.analyzer.rules.claims import Case

_MOST = 4


def ranked(case: Case) -> tuple[Suspect, ...]:
    found: list[Suspect] = []
    named: set[int] = set()
    for ranks, reason in _leads(case):
        if (new := ranks - named) and not case.facts.roster.are_most(new):
            found.append(Suspect(tuple(sorted(new)), reason))
            named |= new
    return tuple(found[:_MOST])


def _leads(case: Case) -> Iterator[tuple[frozenset[int], str]]:
    facts, hang = case.facts, case.blame.hang
    silent = (
        elimination.silent_ranks(hang.waiting, list(case.blame.failures), facts)
        if hang and hang.waiting.ranks
        else frozenset()
    )
    quiet = silent or facts.progress.ranks - (hang.waiting.ranks if hang else frozenset())
    troubled = (rank for rank in quiet if any(m.is_alarming for m in facts.last_words.of(rank)[-1:]))
    yield frozenset(troubled), "last line looks like an error"
    yield from ((observation.ranks, observation.description) for observation in case.reported.observations)
    last = {rank: steps[-1].position for rank in facts.progress.ranks if (steps := facts.progress.steps_by(rank))}
    latest = facts.progress.latest.position if facts.progress.latest else ()
    yield frozenset(rank for rank, step in last.items() if step != latest and rank in quiet), "printed fewer steps"
    yield silent, "printed no error, unlike the others"
    for ended in [each for each in facts.exits if not each.is_cleanup and each.signal != SIGTERM][:1]:
        is_a_victim = hang is not None and not ended.ranks.isdisjoint(hang.waiting.ranks)
        yield frozenset() if is_a_victim else ended.ranks, f"ended first, with {how_it_ended(ended)}"
