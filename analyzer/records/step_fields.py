"""What a progress line says about its step, in the words that training loops and frameworks use."""

from functools import cache
from itertools import compress

import polars as pl

_TEXT = pl.col("text")
_NUMBER = r"[0-9]{1,13}(?:\.[0-9]+)?(?:e-?[0-9]{1,2})?"
_A_STEP = "(?:it|iter|step|batch)"
_TIME = "[_ -]?tim(?:e|ing)"
_PHASE_NAMES = {
    "data": rf"(?:data(?:[_ -]?load(?:er|ing)?)?(?:{_TIME})?|load{_TIME})",
    "forward": rf"(?:forward|fwd)(?:{_TIME})?",
    "backward": rf"(?:backward|bwd)(?:{_TIME})?",
    "optimizer": rf"opt(?:im(?:izer)?)?{_TIME}",
    "waiting": rf"(?:wait|comms?|sync|all_?reduce|barrier){_TIME}",
}
# A bare `time` is the step's only where no word stands before it.
_STEP_NAME = rf"(?:(?:train_)?(?:step|iter(?:ation)?|batch){_TIME}|dt)"
# In seconds it is usually the total so far.
_TRAINING_MS = rf"\btrain(?:ing)?{_TIME}[\s:=]{{{{1,4}}}}{{}} ?\[?ms\b"
_BARE_TIME = r"(?:^|[^a-z_ ] *)time\b"
_OF_A_RATE = ("tim", f"/{_A_STEP}", f"{_A_STEP}(?:e?s)?/s")
_OF_A_PHASE = ("tim", "data", "ward", "fwd", "bwd")
_WORDS = list({*_OF_A_RATE, *_OF_A_PHASE, "dt"})


def _figure(name: str) -> pl.Expr:
    """In milliseconds. The unit follows the name or the number; without one it is seconds, and needs a fraction."""
    unit = r"(?:[_ ]?(?:in |\()?(?<before>ms|s|secs?)\)?)?"
    found = _TEXT.str.extract_groups(rf"{name}{unit}[\s:=\"']{{1,8}}(?<number>{_NUMBER})(?: ?(?<after>ms|s|secs?)\b)?")
    number = found.struct.field("number")
    printed = pl.coalesce(found.struct.field("before"), found.struct.field("after"))
    scale = pl.when(printed == "ms").then(1).when(printed.is_not_null() | number.str.contains("[.e]")).then(1000)
    return number.cast(pl.Float64) * scale


def _number(pattern: str) -> pl.Expr:
    return _TEXT.str.extract(pattern.format(f"({_NUMBER})")).cast(pl.Float64)


def of_lines(lines: pl.DataFrame) -> pl.DataFrame:
    """Adds `clock` in seconds, `rate_ms` as a framework measured it, `stated_ms`, and the phases."""
    lowered = lines.with_columns(_TEXT.str.to_lowercase())
    # Most logs have few of these words, and each pattern has a fixed cost.
    said = lowered.select(**{word: _TEXT.str.contains(word).any() for word in _WORDS}).row(0)
    return lowered.with_columns(_fields(frozenset(compress(_WORDS, said))))


@cache
def _fields(said: frozenset[str]) -> list[pl.Expr]:
    def if_said(words: tuple[str, ...], figure: pl.Expr) -> pl.Expr:
        return figure if said.intersection(words) else pl.lit(None, pl.Float64)

    untimed, untagged = pl.when(pl.col("time").is_null()), pl.when(pl.col("rank").is_null())
    of_day = untimed.then("quote").str.extract(r"^[^|]{0,40}?\b([0-2][0-9]:[0-5][0-9]:[0-5][0-9](?:[.,][0-9]{1,9})?)")
    of_day = of_day.str.replace(",", ".").str.to_time("%H:%M:%S%.f", strict=False).cast(pl.Int64) / 1e9
    bare = _figure(_BARE_TIME)
    is_elapsed = ((bare.diff() > 0).mean() > 0.9).over("file", "rank")
    rate = pl.coalesce(
        _number(r"elapsed time per iteration \(ms\): *{}"),
        _number(rf"[|,] *ms/{_A_STEP}:? +{{}}"),
        _number(rf"{{}} ?ms/{_A_STEP}\b"),
        _number(rf"{{}} ?s(?:ecs?)?/{_A_STEP}\b") * 1000,
        1000 / _number(rf"{{}} ?{_A_STEP}(?:e?s)?/s"),
    )
    training = _number(_TRAINING_MS)
    unless_rising = pl.when(~((training.diff() > 0).mean() > 0.9).over("file", "rank")).then(training)
    stated = pl.coalesce(_figure(rf"\b{_STEP_NAME}"), pl.when(~is_elapsed).then(bare), unless_rising)
    return [
        pl.coalesce(
            "rank", untagged.then(_TEXT).str.extract(r"(?:^|[^a-z_ ] *)rank[ =:]*([0-9]{1,5})\b").cast(pl.Int32)
        ),
        pl.coalesce(pl.col("time").dt.epoch("us") / 1e6, _number(r'"time_ms": {}') / 1000, of_day).alias("clock"),
        if_said(_OF_A_RATE, rate).alias("rate_ms"),
        if_said(("tim", "dt"), stated).alias("stated_ms"),
        *(if_said(_OF_A_PHASE, _figure(rf"\b{name}")).alias(f"{phase}_ms") for phase, name in _PHASE_NAMES.items()),
    ]


def closing_rate(lines: pl.DataFrame) -> pl.DataFrame:
    """The line in which Hugging Face's Trainer sums up, with its `step_ms`."""
    summaries = lines.filter(_TEXT.str.contains("train_steps_per_second", literal=True))
    rate = _number(r"train_steps_per_second\W+{}")
    return summaries.filter(rate > 0).with_columns(step_ms=1000 / rate).tail(1)
