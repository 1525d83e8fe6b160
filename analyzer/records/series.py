"""Which series of counters are training. A setting does not rise, and a download or an evaluation has no loss."""

from functools import cached_property

import polars as pl

from stallscope.analyzer.records.sampled_lines import SampledLine, marks_in

_LINE, _STEP, _EPOCH, _LABEL = pl.col("line"), pl.col("step"), pl.col("epoch"), pl.col("label")
_SERIES = ["file", "series"]
_RISES = ((_STEP.diff() > 0) | (_EPOCH.diff() > 0)) & (pl.struct(*_SERIES, "rank").rle_id().diff() == 0)
# One line is enough if it has a loss, or is past the start of its total, or says `step 12` and so is no setting.
_IS_A_STEP = (
    (pl.col("loss").is_not_null() & ~pl.col("unit").str.ends_with("s").fill_null(False))
    | ((_STEP > 0) & pl.col("total").is_not_null() & pl.coalesce("unit", "epoch", "elapsed").is_not_null())
    | ((_LABEL == "metric") & pl.coalesce("total", "epochs").is_not_null())
    | pl.col("text").str.contains(r"(?i)(?:^|[^a-z ] ?|INFO )(?:step|iter(?:ation)?) #?[0-9]")
)
_BEGAN, _ENDED, _IS_MEASURED = pl.col("began"), pl.col("ended"), pl.col("is_measured")
# Null where its file has no loss.
_IS_AMID_LOSSES = (_ENDED.filter(_IS_MEASURED).max().over("file") >= _BEGAN) & (
    _BEGAN.filter(_IS_MEASURED).min().over("file") <= _ENDED + 1
)
_SHORTEST_TRAINING_SECONDS = 10
_SECONDS_LEFT_AT_THE_END = 300


class Training:
    """`rows` are the lines of every training series, and `main` those of the series that says how far the job got."""

    def __init__(self, counting: pl.DataFrame, each_file_alone: bool = False) -> None:
        self._series = _summary(counting, each_file_alone) if counting.height else counting
        self.rows = counting.join(self._series, on=_SERIES, how="semi", maintain_order="left")

    @cached_property
    def current(self) -> pl.DataFrame:
        """The rows of the last stage's step counters; or else of whatever it counts. The best series comes last."""
        if self.rows.is_empty():
            return self.rows
        is_measured, has_step = pl.col("is_measured"), pl.col("has_step")
        began, ended = pl.col("began"), pl.col("ended")
        stage = began.filter(is_measured & (pl.col("count") > 1)).max().over("file").fill_null(0)
        has_named_bar = (pl.col("is_bar") & ~pl.col("is_nameless")).any().over("file")
        is_an_inner_loop = has_named_bar | pl.col("starts_again") & (is_measured & has_step).any().over("file")
        belongs = (
            has_step
            & (_IS_AMID_LOSSES.fill_null(pl.col("is_bar") | ~(is_measured & has_step).any()) | pl.col("is_nameless"))
            & ~(pl.col("is_nameless") & is_an_inner_loop)
        )
        rank = pl.when(belongs).then(2 + (is_measured | pl.col("is_bar"))).otherwise(is_measured.cast(pl.Int32))
        series = self._series.with_columns(rank=rank).filter(ended >= stage).sort("rank", "count", "ended")
        rank, count = pl.col("rank"), pl.col("count")
        series = series.filter(rank >= rank.last().clip(upper_bound=2), 2 * count >= count.last())
        return series.select(_SERIES).join(self.rows, _SERIES, maintain_order="left_right")

    @cached_property
    def main(self) -> pl.DataFrame:
        if not self.current["step"].count():  # any line of losses gives the epoch
            return (
                self.rows.filter(_STEP.is_null(), self.current["label"].last() == _LABEL)
                if self.rows.height
                else self.rows
            )
        return self.current.filter(pl.col("series") == pl.col("series").last())

    @cached_property
    def ends(self) -> list[SampledLine]:
        """Each process's last line of the main series, the furthest last."""
        ends = marks_in(self.main.unique(["file", "rank"], keep="last", maintain_order=True))
        return sorted(ends, key=lambda mark: mark.position)

    @cached_property
    def _epochs_left(self) -> float | None:
        """After the current one. None where no line gives their total."""
        if (told := self.rows.drop_nulls("epochs")).is_empty():
            return None
        return float(told["epochs"][-1] - told["epoch"][-1] - (told["epoch"] == 0).any())

    @cached_property
    def _stride(self) -> int:
        """How many steps a line stands for."""
        strides = self.main.select(_STEP.diff().over("file", "rank")).filter(_STEP > 0).tail(64)
        return strides.select(_STEP.max()).item() or 1

    @cached_property
    def is_at_its_total(self) -> bool:
        """On every process that prints it. A counter from 0 ends one short."""
        short = int(self._stride == 1 and (self.main["step"] == 0).any() and not self.main["elapsed"].count())
        return bool(self.ends) and all(
            m.total and m.total > 1 and m.step in (m.total, m.total - short) for m in self.ends
        )

    def is_near(self, total: int | None) -> bool:
        """Whether its next line would have come at or past that step."""
        return bool(total) and all((m.step or 0) <= (total or 0) <= (m.step or 0) + self._stride + 1 for m in self.ends)

    def is_in_epoch(self, last: int) -> bool:
        """Whether it reached the last of that many epochs."""
        epochs = self.rows["epoch"].drop_nulls()
        return len(epochs) > 0 and epochs[-1] + (epochs == 0).any() == last

    @cached_property
    def has_one_epoch(self) -> bool:
        return set(self.rows["epoch"].drop_nulls()) in ({0}, {1})

    @cached_property
    def is_done(self) -> bool:
        """A counter that is full at the end of an epoch says nothing of the epochs to come."""
        if self._epochs_left is not None:
            has_figures = bool(self.ends) and self.ends[-1].total is None and (self.main["label"] == "metric").any()
            return self._epochs_left <= 0 and (self.is_at_its_total or (has_figures and not self.main["step"].count()))
        falls = self.main.select(
            (_STEP.diff() < -self._stride * (_EPOCH.diff() == 0).fill_null(True)).over("file", "rank").any()
        ).item()
        epochs = self.main["epoch"].drop_nulls().n_unique()
        return (
            self.is_at_its_total
            and not (falls or self.is_short)
            and (epochs != 1 or (self.main["epoch"] % 1 > 0).any())  # with fractions of epochs, steps count on
            and self.main["step"].n_unique() >= epochs
        )

    @cached_property
    def is_short(self) -> bool:
        """Whether it says that more was to come."""
        if not self.ends:
            return False
        last = self.ends[-1]
        has_steps_left = last.total is not None and not self.is_near(last.total) and (last.step or 0) < last.total
        return (self._epochs_left or 0) >= 1 or has_steps_left or (last.left or 0) > _SECONDS_LEFT_AT_THE_END


def _summary(counting: pl.DataFrame, each_file_alone: bool) -> pl.DataFrame:
    """A row for each training series of each file."""
    series = (
        counting.sort(*_SERIES, "rank", maintain_order=True)
        .with_columns(counts=_RISES | (pl.col("mark") != "series") & _IS_A_STEP)
        .group_by(_SERIES, maintain_order=True)
        .agg(
            pl.col("counts").any(),
            began=_LINE.min(),
            ended=_LINE.max(),
            count=pl.struct(_EPOCH, _STEP).n_unique(),
            elapsed=pl.col("elapsed").max(),
            has_step=_STEP.is_not_null().any(),
            is_measured=(_LABEL == "metric").any(),
            is_bar=pl.col("elapsed").is_not_null().any(),
            is_nameless=(_LABEL == "bar").all(),
            starts_again=((_STEP.shift(1) == pl.col("total")) & (pl.col("total") > 2 * _STEP)).any(),
            is_full=(_STEP.last() >= pl.col("total").last()).fill_null(False),
        )
        .filter("counts")
    )
    # Of the bars with no name, the longest is the training's, if losses came meanwhile or none could be seen.
    is_nameless, elapsed = pl.col("is_nameless"), pl.col("elapsed")
    is_no_chore = ~pl.col("is_full") | (elapsed >= _SHORTEST_TRAINING_SECONDS)
    has_steps = pl.col("has_step") & ~is_nameless
    is_alone = ~has_steps.any().over("file") & (~(has_steps & _IS_MEASURED).any() | each_file_alone)
    # Buffered losses can all come out after the bar.
    is_before_losses = (_ENDED.filter(_IS_MEASURED).max().over("file") >= _BEGAN).fill_null(True)
    series = series.with_columns(
        fits=2 * _IS_AMID_LOSSES.fill_null(False) + (is_no_chore & is_alone & is_before_losses)
    )
    best = series.filter(is_nameless, pl.col("fits") > 0).sort("fits", "elapsed").unique("file", keep="last")
    return pl.concat([series.filter(~is_nameless), best])
