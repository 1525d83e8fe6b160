"""Find the known problems whose symptoms are in a text, by words and word pairs weighted by their rarity.

The index is compiled ahead of time: `python -m stallscope.analyzer.catalogue.index`, which `make catalogue` runs.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import polars as pl

from stallscope.analyzer.catalogue import Message, known_problems
from stallscope.analyzer.catalogue.known_problems import GAP, Problem

COMPILED = Path(__file__).resolve().with_name("index.parquet")
_WORD = re.compile(r"[^\W_]+(?:\+\+)?|>=|(?<![\w-])--(?=[a-z]|$)")
_FOLDERS = re.compile(r"(?:\w+/)+(?=\w+\.(?:cc|cpp|h|cu|c|py):)")  # of the file that printed the line
_QUOTED_NAME = re.compile(r"""(?<!\w)['"`]([\w.]+)['"`]""")
_LONGEST_TEXT = 3000
_PAIR_WEIGHT = 0.5  # a rewording keeps more words than pairs
_LEAST_LISTED_SHARE, _LEAST_LISTED_WEIGHT = 0.2, 40


class Hit(NamedTuple):
    problem: Problem
    symptom: int  # its place among the problem's
    weight: float  # of the symptom's terms that the text has
    share: float  # of the symptom's whole weight
    has_the_names: bool  # that the symptom quotes; they can be common words, and still decide

    @property
    def score(self) -> float:
        return self.weight * self.share**3


def terms(text: str) -> set[str]:
    parts = [_WORD.findall(part.lower()) for part in text[:_LONGEST_TEXT].split(GAP)]
    return {term for words in parts for term in (*words, *map(" ".join, pairwise(words)))}


def _quoted_names(text: str) -> set[str]:
    """With the packages of a dotted one, since a submodule has its package's problems."""
    names = (name.split(".") for name in _QUOTED_NAME.findall(text[:_LONGEST_TEXT]))
    return {package for parts in names for package in accumulate(parts, "{}.{}".format)}


def _terms_of(problems: Iterable[Problem]) -> pl.DataFrame:
    rows = [
        (problem.id, number, term)
        for problem in problems
        for number, symptom in enumerate(problem.symptoms)
        for term in sorted(terms(_FOLDERS.sub(GAP, symptom)))
    ]
    return pl.DataFrame(rows, {"id": pl.String, "symptom": pl.UInt8, "term": pl.String}, orient="row")


def _with_totals(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(total=pl.col("weight").sum().over("id", "symptom"))


def build() -> pl.DataFrame:
    """A term's weight is the cube of its inverse document frequency, in percent of that of a term used once."""
    rows = _terms_of(known_problems.all_problems())
    count = rows["id"].n_unique()
    rarity = (count / pl.col("id").n_unique().over("term")).log(count)
    of_kind = pl.when(pl.col("term").str.contains(" ")).then(_PAIR_WEIGHT).otherwise(1)
    return _with_totals(rows.with_columns(weight=(100 * rarity**3 * of_kind).ceil().cast(pl.UInt32)))


@cache
def _compiled() -> pl.DataFrame:
    return pl.read_parquet(COMPILED, glob=False)


class Index:
    def __init__(self, site_messages: Iterable[Message] = ()) -> None:
        self._of_site = {problem.id: problem for problem in known_problems.from_messages(site_messages)}
        self._rows = _compiled()
        if self._of_site:
            weights = self._rows.select("term", "weight").unique("term")
            own = _terms_of(self._of_site.values()).join(weights, "term", "left").fill_null(100)
            self._rows = pl.concat([_with_totals(own), self._rows])

    def search(self, texts: Sequence[str], least_share: float) -> list[list[Hit]]:
        """For each text the problems of which it has that share of a symptom, the best first."""
        own_terms = list(map(terms, texts))
        asked = [(number, term) for number, own in enumerate(own_terms) for term in own]
        queries = pl.DataFrame(asked, {"text": pl.UInt32, "term": pl.String}, orient="row")
        found = (
            self._rows.join(queries, "term")
            .group_by("text", "id", "symptom")
            .agg(pl.col("weight").sum(), share=pl.col("weight").sum() / pl.col("total").first())
            .filter(pl.col("share") >= least_share)
            .sort("id", "symptom")
        )
        hits: list[list[Hit]] = [[] for _ in texts]
        for number, name, symptom, weight, share in found.iter_rows():
            problem = self._of_site.get(name) or known_problems.by_id(name)
            if own_terms[number].isdisjoint(problem.unless):
                has_the_names = _quoted_names(problem.symptoms[symptom]) <= _quoted_names(texts[number])
                hits[number].append(Hit(problem, symptom, weight, share, has_the_names))
        return [_best_of_each(own) for own in hits]

    def nearest(self, text: str, most: int) -> list[Hit]:
        """For people to read, so a few of a symptom's words are enough."""
        hits = [hit for hit in self.search([text], _LEAST_LISTED_SHARE)[0] if hit.weight >= _LEAST_LISTED_WEIGHT]
        listed = (hit for hit in hits if not hit.problem.is_general)
        return sorted(listed, key=lambda hit: -hit.weight * hit.share)[:most]


def _best_of_each(hits: list[Hit]) -> list[Hit]:
    best: dict[str, Hit] = {}
    for hit in sorted(hits, key=lambda hit: -hit.score):
        best.setdefault(hit.problem.id, hit)
    return list(best.values())


if __name__ == "__main__":
    build().write_parquet(COMPILED, compression_level=19, statistics=False)
