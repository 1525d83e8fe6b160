"""The lab's results, as a table by cause."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lab.truth import Grade, Truth
from stallscope.analyzer.result import Verdict

_HEADINGS = ("Incidents", "Right", "Abstained", "Wrong", "High confidence", "Of those right", "Blaming a waiting rank")


@dataclass(frozen=True)
class Result:
    truth: Truth
    verdict: Verdict

    @property
    def grade(self) -> Grade:
        return self.truth.grade(self.verdict.cause, self.verdict.culprit_ranks)

    @property
    def accuses_a_waiting_rank(self) -> bool:
        return self.truth.accuses_a_waiting_rank(self.verdict.culprit_ranks, self.verdict.confidence)


def table(results: Sequence[Result]) -> Iterator[str]:
    yield f"| Injected cause | {' | '.join(_HEADINGS)} |"
    yield "|---" * (1 + len(_HEADINGS)) + "|"
    for cause in sorted({result.truth.cause for result in results}):
        yield _row(f"`{cause}`", [result for result in results if result.truth.cause == cause])
    yield _row("All", results)


def _row(name: str, results: Sequence[Result]) -> str:
    grades = Counter(result.grade for result in results)
    high = [result for result in results if result.verdict.confidence == "high"]
    counts = [len(results), grades["right"], grades["abstained"], grades["wrong"], len(high)]
    counts += [sum(result.grade == "right" for result in high), sum(result.accuses_a_waiting_rank for result in high)]
    return f"| {name} | {' | '.join(map(str, counts))} |"
