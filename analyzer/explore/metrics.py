"""Loss, gradient norm and the like for the charts, at a size that they can draw."""

import polars as pl

from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.explore.model import MetricLine, MetricSeries
from stallscope.analyzer.identity.attempts import attempts_of
from stallscope.analyzer.records.metric_fields import FIGURES
from stallscope.analyzer.records.metrics import Metrics, series_of
from stallscope.analyzer.result import Verdict
from stallscope.analyzer.runs.store import Run

_MOST_POINTS = 500
_MOST_LINES = 4


def of_job(job: Judged) -> tuple[MetricSeries, ...]:
    return _charts(job.case.facts.metrics, sorted(job.claim.ranks))


def with_rank(run: Run, verdict: Verdict, rank: int) -> tuple[MetricSeries, ...]:
    """Reads the run again, since only a few ranks' series are kept."""
    output, _ = list(attempts_of(run))[verdict.attempt]
    return _charts(Metrics(output), [rank, *verdict.culprit_ranks])


def _charts(metrics: Metrics, first: list[int]) -> tuple[MetricSeries, ...]:
    """Those ranks come first. A figure with a single value has no chart."""
    places = {rank: place for place, rank in enumerate(list(dict.fromkeys(first))[:_MOST_LINES])}
    rows, charts = metrics.of_a_few(places), []
    is_only_the_hosts = rows["memory_mib"].equals(rows["host_memory_mib"])
    for figure in FIGURES:
        series = [own for own in series_of(rows, figure) if own["position"].n_unique() > 1]
        if series and not (figure == "memory_mib" and is_only_the_hosts):
            series.sort(
                key=lambda own: (places.get(own["rank"][0], _MOST_LINES), own["rank"][0] is None, own["rank"][0])
            )
            alike = [own for own in series if own["axis"][0] == series[0]["axis"][0]]
            lines = tuple(_line(own, figure) for own in alike[:_MOST_LINES])
            charts.append(MetricSeries(figure, alike[0]["axis"][0], lines, len(alike) > _MOST_LINES))
    return tuple(charts)


def _line(rows: pl.DataFrame, figure: str) -> MetricLine:
    """The highest of each stretch, so that no spike is lost; and its first NaN."""
    value = pl.col(figure)
    rows = rows.with_columns(stretch=pl.int_range(pl.len()) * _MOST_POINTS // pl.len())
    finite = rows.filter(value.is_finite()).sort(figure, "line").unique("stretch", keep="last").sort("position", "line")
    bad = rows.filter(~value.is_finite()).unique("stretch", keep="first", maintain_order=True)
    return MetricLine(rows["rank"][0], tuple(finite["position"]), tuple(finite[figure]), tuple(bad["position"]))
