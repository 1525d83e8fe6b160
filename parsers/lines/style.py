"""What only a whole file can tell about its lines: ambiguous labels, indentation, and how it was wrapped."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import polars as pl
from msgspec import Struct

from stallscope.parsers.lines import columns, json_records, patterns
from stallscope.parsers.lines.excerpts import plain
from stallscope.parsers.lines.repeats import TO_TEMPLATE, once_each

_RANK_FOLDER = re.compile(r"(?:^|/)rank\.([0-9]{1,7})/std(?:out|err)")
_NARROWEST_TERMINAL = 60
_WIDEST_REFLOW = 200
_LINES_IN_A_SNIPPET = 12
_CODE_BLOCK_INDENT = 4
_USUAL_SHARE, _FEW_BREAKS = 0.25, 0.1  # of all lines
_LABELLED_TORCH = rf"^ *[0-9]+: (?:{patterns.TORCH_TAG}|\[[IWEF][0-9 ])"
# They begin their messages with their name, which has a digit as a host's does. Here every digit is 0.
_PROGRAMS = r"^(?:(?:python|pip|perl|mlx|libibverbs|sqlite|c00d|hdf|boto|urllib|ext|ipv)[0.]*(?:_[a-z]+)?|\w+Error): "
# `3: [tensor]` in a stall warning, and `2: eth0 inet` from ip(8), look like srun labels.
_NO_LABEL = r"^ *[0-9]+: (?:\[[A-Za-z_]|\S+ +inet0? |\S+: <[A-Z,_-]*>)"
_COUNTED = re.compile(rb"(?m)^( *)([0-9]{1,6}): ")
_FEWEST_COUNTED = 8
_OUTERMOST = (
    rf"^(?:{patterns.QUOTE_MARKS}| {{{_CODE_BLOCK_INDENT}}})?"
    rf"(?:{patterns.CONTAINER}|(?:{patterns.STEP_COLUMNS})?(?:{patterns.CI_TIME}))*"
)


class Wrap(Struct, frozen=True):
    width: int
    at_spaces: bool  # as editors wrap; terminals break in mid-word


class Style(Struct, frozen=True):
    rank: int | None = None  # from the file's place in a per-rank output folder
    srun_labels: bool = False
    host_labels: bool = False
    step_columns: bool = False
    json_records: bool = False
    highest_mpich_rank: int | None = None  # None where lines have no `[3] ` tags
    indent: int = 0
    is_torn: bool = False  # some line has two tags
    lost_breaks: bool = False  # a tag in mid-line stands where a line began
    wrap: Wrap | None = None


def detect_styles(heads: Sequence[tuple[str, bytes]]) -> list[Style]:
    """By the names and first bytes of files. Many are judged in one go, since each query has a fixed cost."""
    are_json = [json_records.are_usual(head) for _, head in heads]
    heads = [
        (name, json_records.as_text(head) if it else head) for (name, head), it in zip(heads, are_json, strict=True)
    ]
    texts = pl.Series("text", [head.translate(TO_TEMPLATE).decode("utf-8", "replace") for _, head in heads])
    split = texts.str.split("\n").to_frame().with_row_index("file").explode("text")
    lines = once_each(split["text"], _traits).with_columns(split["file"])
    is_filled = pl.col("length") > 0
    found = lines.group_by("file", maintain_order=True).agg(
        pl.col("steps", "srun", "host", "mpich", "indented").filter(is_filled).mean().fill_null(0),
        pl.col("bare_stall", "is_torn").any(),
        pl.col("tags", "spaced_tags").sum(),
        lines=is_filled.sum(),
        all_lines=pl.len(),
        width=pl.col("length").max(),
        # An editor leaves a word that is too long on a line of its own.
        text_width=pl.col("length").filter("has_words").max().fill_null(0),
    )
    found = found.join(_breaks(lines, found), on="file", how="left", maintain_order="left").fill_null(0)
    rows = found.with_columns(is_json=pl.Series(are_json)).iter_rows(named=True)
    return [_style(name, head, row) for (name, head), row in zip(heads, rows, strict=True)]


def _without_escapes(line: pl.Expr) -> pl.Expr:
    return plain(line.str.strip_suffix("\r"))


def _traits(lines: pl.DataFrame) -> pl.DataFrame:
    whole, text = pl.col("whole"), pl.col("text")
    lines = lines.with_columns(whole=_without_escapes(text)).with_columns(text=whole.str.replace(_OUTERMOST, ""))
    mpich_tags = text.str.count_matches(f" {patterns.MPICH_TAG}") * text.str.contains(f"^{patterns.MPICH_TAG}")
    return lines.select(
        steps=whole.str.contains(f"^{patterns.STEP_COLUMNS}(?:{patterns.CI_TIME})"),
        srun=text.str.contains(f"^{patterns.SRUN_LABEL}")
        & (~text.str.contains(_NO_LABEL) | text.str.contains(_LABELLED_TORCH)),
        bare_stall=text.str.contains(f"^{patterns.STALL_TITLE}"),
        host=text.str.contains(f"^{patterns.HOST_LABEL}") & ~text.str.contains(_PROGRAMS),
        mpich=text.str.contains(f"^{patterns.MPICH_TAG}"),
        indented=whole.str.starts_with(" " * _CODE_BLOCK_INDENT),
        is_torn=whole.str.count_matches(patterns.TAG_END) > whole.str.contains(patterns.TAGGED),
        tags=whole.str.count_matches("<std", literal=True) + mpich_tags,
        spaced_tags=whole.str.count_matches(f" {patterns.STREAM_TAG}") + mpich_tags,
        length=whole.str.len_chars(),
        wording=whole.hash(),
        has_words=whole.str.contains("[^ ] "),
        first_word=whole.str.extract("^[^ ]*", 0).str.len_chars(),
        opening=whole.str.head(8).str.replace_all(" ", "0", literal=True).hash(),
        starts_afresh=whole.str.contains(f"{patterns.RECORD_START}|^[> ]*{patterns.STREAM_TAG}"),
        is_lower_case=whole.str.contains("^[^A-Z ]") & ~whole.str.contains(r"^\S+: "),
        ends_a_sentence=whole.str.contains(r"\w[.!?]$"),
        **columns.traits(whole),
    )


def _breaks(lines: pl.DataFrame, widths: pl.DataFrame) -> pl.DataFrame:
    """Count the full lines that run on into something unlike themselves, as opposed to rows of equal length."""

    def following(name: str) -> pl.Expr:
        return pl.col(name).shift(-1)

    length = pl.col("length")
    lines = lines.with_columns(widths.select("width", "text_width")[lines["file"]])
    has_room = length + 1 + following("first_word") <= pl.col("text_width")
    # What also follows a line that had room for it is a line in its own right.
    lines = lines.with_columns(has_room=has_room, had_room=has_room.shift(1) | pl.col("file").is_first_distinct())
    lines = lines.with_columns(stands_alone=pl.col("had_room").any().over("file", "opening"))
    runs_on = (
        (following("file") == pl.col("file"))
        & ~pl.col("has_room")
        & ~following("stands_alone")
        & (following("opening") != pl.col("opening"))
        & (following("length") > 0)
        & ~following("starts_afresh")
        & ~columns.is_row()
    )
    marked = lines.select(
        "file",
        "wording",
        full=runs_on & (length + 1 >= pl.col("width")),
        broken=runs_on & (following("first_word") > 0),
        in_mid_sentence=runs_on & following("is_lower_case") & ~pl.col("ends_a_sentence"),
        begins_small=pl.when(pl.col("had_room") & (length > 0)).then(
            pl.col("is_lower_case") & ~pl.col("starts_afresh")
        ),
    )
    return marked.group_by("file").agg(
        pl.col("full", "broken", "in_mid_sentence").sum(),
        pl.col("begins_small").mean(),
        kinds_of_full=pl.col("wording").filter("full").n_unique(),
    )


def _style(name: str, head: bytes, found: Mapping[str, Any]) -> Style:
    folder = _RANK_FOLDER.search(name)
    lost_breaks = found["tags"] > 2 * found["lines"] and found["spaced_tags"] + found["lines"] >= 0.6 * found["tags"]
    return Style(
        rank=int(folder[1]) if folder else None,
        srun_labels=found["srun"] >= 0.2 and not found["bare_stall"] and not _only_count_up(head),
        host_labels=found["host"] >= 0.4,
        step_columns=found["steps"] >= 0.5,
        highest_mpich_rank=_highest_mpich_rank(head.replace(b" [", b"\n[") if lost_breaks else head)
        if found["mpich"] >= 0.4
        else None,
        indent=_CODE_BLOCK_INDENT if found["indented"] == 1 else 0,
        is_torn=found["is_torn"],
        lost_breaks=lost_breaks,
        wrap=None if found["is_json"] else _wrap(found),
        json_records=found["is_json"],
    )


def _only_count_up(head: bytes) -> bool:
    """Such numbers are steps or the items of a list. srun's labels come again, and are padded to one width."""
    found = _COUNTED.findall(head)
    numbers = [int(number) for _, number in found]
    is_long = len(numbers) >= _FEWEST_COUNTED or (len(numbers) > 2 and numbers[0] == 1)
    return is_long and not any(pad for pad, _ in found) and all(a < b for a, b in pairwise(numbers))


def _highest_mpich_rank(head: bytes) -> int | None:
    lines = pl.Series("text", head.decode("utf-8", "replace").split("\n")).to_frame()
    rank = _without_escapes(pl.col("text")).str.replace(_OUTERMOST, "").str.extract(r"^\[([0-9]+)\] ")
    highest: int | None = lines.select(rank.cast(pl.Int32, strict=False).max()).item()
    return highest


def _wrap(found: Mapping[str, Any]) -> Wrap | None:
    if found["width"] < _NARROWEST_TERMINAL:
        return None
    # In a few lines, one break in mid-sentence is all the evidence that there can be.
    is_snippet = found["all_lines"] <= _LINES_IN_A_SNIPPET and found["in_mid_sentence"] > 0
    enough = 1 if is_snippet else max(2, found["all_lines"] // 100)
    # Where whole lines often begin in lower case, a few such beginnings show no break.
    are_few = not is_snippet and found["in_mid_sentence"] < _FEW_BREAKS * found["all_lines"]
    in_mid_sentence = 0 if are_few and found["begins_small"] >= _USUAL_SHARE else found["in_mid_sentence"]
    # Every log has a longest message, and every rank prints it.
    is_no_accident = found["kinds_of_full"] > 1 or in_mid_sentence
    if is_no_accident and found["full"] >= enough and 3 * found["full"] >= 2 * found["broken"]:
        return Wrap(found["width"], at_spaces=False)
    is_reflowed = in_mid_sentence >= enough and _NARROWEST_TERMINAL <= found["text_width"] <= _WIDEST_REFLOW
    return Wrap(found["text_width"], at_spaces=True) if is_reflowed else None
