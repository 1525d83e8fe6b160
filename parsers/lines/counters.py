"""What a line counts, and which series it belongs to: `step 12`, `Epoch: [3][10/20]`, `55/1374 [00:10<`."""

import polars as pl

from stallscope.parsers.lines import patterns
from stallscope.parsers.lines.repeats import once_each
from stallscope.parsers.lines.signs import in_ascii

_TEXT = pl.col("text")
_REACH = 400  # characters
_COUNT = r"[0-9]{1,3}(?:,[0-9]{3}){1,3}|[0-9]{1,12}"
_OUT_OF = rf"(?:(?: ?/ *| of )(?<total>{_COUNT}))?"
_ENDS = r"(?:$|[^0-9.,%/km]|[.,](?:$|[^0-9])|/[^0-9])"  # `loss_step: 9.8` is a figure, and `50K` is rounded
_BETWEEN = r"[\s|:=#\[('\"]{0,16}"
_BEGINS = r"(?:^|[^a-z_/]|(?:global|train|training|num|current|first)_|training/)"
_EPOCH = (
    rf"(?i)(?:{_BEGINS}epochs?(?:_num|\([a-z]+\))?{_BETWEEN}|train: +\[?)"  # timm calls its epoch `Train`
    rf"(?<epoch>[0-9]{{1,6}}(?:\.[0-9]+)?){_OUT_OF}(?:\]?\s*\[|{_ENDS})"
)
_STEP = (
    rf"(?i){_BEGINS}(?<unit>{patterns.STEP_NAME})(?:_num|_idx|\([a-z]+\))?{_BETWEEN}(?:[0-9]+-)?(?<step>{_COUNT})"
    rf"{_OUT_OF}{_ENDS}"
)
_BARE_STEP = r"^ *([0-9]{1,12})[ |:]+loss"
_FRACTION = rf"(?:^|[\s\[(|:])(?<step>{_COUNT}) ?/ *(?<total>{_COUNT})(?:$|[\s\]):,|])"
_OF_RANKS = r"(?i)(?:rank|gpu|worker|process|node)[ :]*[0-9]+ ?/ ?[0-9]+"
_DATES = r"[0-9]{2,4}/[0-9]{2}(?:/[0-9]{2,4})?[ ,T-]+[0-9]{2}:[0-9]{2}"
_DURATION = r"(?:[0-9]{1,4} days?, )?[0-9]{1,4}:[0-9]{2}(?::[0-9]{2})?"
_BAR = rf"[0-9] ?\[(?<elapsed>{_DURATION})<(?<left>{_DURATION})?"
_ETA = rf"(?i)\beta[ :=]+({_DURATION})"
# Not a validation loss or the best so far, which are NaN or infinite until they are first measured.
_OTHER_LOSS = r"(?i)(?:val|valid|ation|eval|test|best|min).loss"
_LOSS = (
    r"(?i)loss(?: \([a-z]+\))?['\"]?[ :=\[]{1,4}(?:tensor\()?(-?(?:nan|inf)\b|-?[0-9]+(?:\.[0-9]+)?(?:e[+-]?[0-9]+)?)"
)
_METRIC = r"(?i)(?:loss(?:es)?(?: \([a-z]+\))?|(?:^|[^a-z])(?:lr|ppl)|learning.rate)"
_METRIC += r"['\"]?[ :=\[{(]{1,4}(?:[-0-9'.]|nan|inf|tensor)"

_AFTER_A_BAR = r"(?:it/s|s/it)\] *([^%]*(?:[Ee]poch|[Ss]tep)[^%]*[Ll]oss[^%]*)$"  # it was printed onto the bar's line
_PATHS = r"[^\s\[\]]*(?:[A-Za-z]/[A-Za-z]|\.py\b)[^\s\[\]]*"
_OTHER_WORK = (
    r"eval[a-z]*|val|valid[a-z]*|test(?:ing)?|predict[a-z]*|infer[a-z]*|sanity|sampling|generat(?:ing|ion)|"
    r"checkpoint[a-z]*|sav(?:e|ed|ing)|restor[a-z]*|resum[a-z]*|(?:down|up)?load(?:ed|ing)|(?:prepar|preprocess)ing|"
    r"tokeniz[a-z]*|warn(?:ing)?|error|fail[a-z]*|overflow|srun|slurmstepd|namespace|nccl|starting at"
)
_LAST_WORK = rf"(?i)^.*(?:^|[^a-z])(?:({_OTHER_WORK})|train(?:ing)?)(?:$|[^a-z])"
_NO_COUNTER = r"^ *--[a-z]|^\+ |^ +File |<module>|Error: |[0-9]: \[[A-Za-z]|ranks:|(?:[kMG]i?B|examples|files?)/s[\],]"
_WORD_BEFORE = rf"(?i)([a-z]+)?[^a-z]*(?:epoch|{patterns.STEP_NAME}|[0-9]%\||[0-9]/[0-9])"

COLUMNS = ("unit", "step", "total", "epoch", "epochs", "loss", "elapsed", "left")


def with_series(records: pl.DataFrame, templates: pl.Series) -> pl.DataFrame:
    """The records that may count training, with their `series` and what their words say of it as `label`.

    A `label` is `metric` with a loss or a learning rate, `bar` for a progress bar with no name, and else `counter`.
    """
    counts = templates.str.contains(patterns.PROGRESS)
    rows, counting = records.filter(counts[records["template"]]), templates.filter(counts).to_frame("text")
    if counting["text"].str.contains(_AFTER_A_BAR).any():
        rows, counting = (
            each.with_columns(_TEXT.str.replace(f"^.*{_AFTER_A_BAR}", "${1}")) for each in (rows, counting)
        )
    found = _of_templates(counting.select(_TEXT.str.head(_REACH)))
    rows = rows.hstack(found[counts.cum_sum()[rows["template"]] - 1]).drop_nulls("label")
    # An evaluation's bar differs from the training's in nothing else.
    total = pl.when("is_bar").then(_TEXT).str.extract(r"/[0-9]+ ?\[", 0)
    return rows.with_columns(series=pl.struct("series", total).hash()).drop("is_bar")


def _of_templates(rows: pl.DataFrame) -> pl.DataFrame:
    lead = _TEXT.str.replace(r"(?i)(?:loss|%\|).*", "").str.replace_all(in_ascii(_PATHS), " ")
    rows = rows.with_columns(
        lead=lead,
        is_bar=_TEXT.str.contains(r"%\||[0-9] ?\[[0-9:]+<"),
        has_metric=_TEXT.str.replace_all(_OTHER_LOSS, "").str.contains(_METRIC),
        word=_TEXT.str.replace(_DATES, "").str.extract(_WORD_BEFORE, 0).str.replace_all("[^A-Za-z]", ""),
    )
    lead, is_bar, has_metric = pl.col("lead"), pl.col("is_bar"), pl.col("has_metric")
    is_named = lead.str.contains(r"(?i)(?:^|[^a-z])(?:(?:pre)?train|epoch|step|iter)")
    is_named |= ~is_bar & lead.str.contains(rf"(?i)(?:^|[^a-z])(?:{patterns.STEP_NAME})")
    label = (
        pl.when(lead.str.extract(_LAST_WORK).is_not_null() | _TEXT.str.contains(_NO_COUNTER))
        .then(None)
        .when(
            has_metric
            & (is_named | is_bar | ~lead.str.contains(r"[a-z]: *\[ *[0-9]+ ?/") | _TEXT.str.contains("(?i)lr[ :=]"))
        )
        .then(pl.lit("metric"))
        .when(lead.str.contains("(?i)warm.?up"))  # of the compiler or the caches, since it has no loss
        .then(None)
        .when(is_named | (~is_bar & _TEXT.str.contains(r"^ *[0-9]+/[0-9]+ ")))
        .then(pl.lit("counter"))
        .when(_TEXT.str.contains("%|", literal=True) & ~lead.str.contains(r"[A-Za-z]{3}[^%]*: *[0-9]*$"))
        .then(pl.lit("bar"))
    )
    word = pl.when(is_bar).then(lead.str.extract("(?i)([a-z]+)[^a-z]*: *[0-9]*$")).otherwise("word")
    return rows.select("is_bar", label=label, series=pl.struct(word, "is_bar", metric=has_metric & ~is_bar).hash())


def with_counters(rows: pl.DataFrame) -> pl.DataFrame:
    """Add COLUMNS: the `step` of its `total`, named `unit`; the `epoch` of its `epochs`; its seconds."""
    at = rows["text"].str.contains(f"{patterns.PROGRESS}|(?i:loss)").arg_true()
    found = once_each(rows["text"].gather(at), _counters)
    return rows.with_columns(own.clear(rows.height).scatter(at, own) for own in found)


def _counters(rows: pl.DataFrame) -> pl.DataFrame:
    def where(sign: str) -> pl.Expr:
        """The text, if any has the sign. Most logs lack most counters, and a search is quicker than a capture."""
        return _TEXT if rows["text"].str.contains(sign).any() else pl.lit(None, pl.String)

    def number(text: pl.Expr) -> pl.Expr:
        return text.str.replace_all(",", "", literal=True).cast(pl.Int64, strict=False)

    rows = rows.with_columns(_TEXT.str.replace_all(f"{_DATES}|{_OF_RANKS}", ""))
    rows = rows.with_columns(
        of_epoch=where("(?i)epoch|train:").str.extract_groups(_EPOCH),
        of_step=pl.when(~_TEXT.str.contains(_BAR)).then(where(f"(?i){patterns.STEP_NAME}")).str.extract_groups(_STEP),
        fraction=where("[0-9] ?/ *[0-9]")
        .str.replace(r"^.*%\|", "")
        .str.replace(_EPOCH, " [")
        .str.extract_groups(_FRACTION),
        of_bar=where("[0-9]<").str.extract_groups(_BAR),
        eta=where("(?i)eta").str.extract(in_ascii(_ETA)),
        loss=where("(?i)loss").str.replace_all(_OTHER_LOSS, "").str.extract(in_ascii(_LOSS)),
    )
    epoch, step, fraction, bar = (pl.col(name).struct for name in ("of_epoch", "of_step", "fraction", "of_bar"))
    return rows.select(
        unit=step["unit"],
        step=number(pl.coalesce(step["step"], fraction["step"], _TEXT.str.extract(_BARE_STEP))),
        total=number(pl.when(step["step"].is_null()).then(fraction["total"]).otherwise(step["total"])),
        epoch=epoch["epoch"].cast(pl.Float64),
        epochs=number(epoch["total"]),
        loss=pl.col("loss").cast(pl.Float64, strict=False),
        elapsed=_seconds(bar["elapsed"]),
        left=_seconds(pl.coalesce(bar["left"], "eta")),
    )


def _seconds(duration: pl.Expr) -> pl.Expr:
    parts = duration.str.extract_all("[0-9]+").cast(pl.List(pl.Int64)).list
    days, hours, minutes, seconds = (parts.get(nth, null_on_oob=True) for nth in range(-4, 0))
    return ((days.fill_null(0) * 24 + hours.fill_null(0)) * 60 + minutes) * 60 + seconds
