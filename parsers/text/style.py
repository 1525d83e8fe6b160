"""What only a whole file can tell about its lines: ambiguous labels, indentation, and how it was wrapped."""

import re
from dataclasses import dataclass

import polars as pl

from stallscope.parsers.text import patterns

_RANK_FOLDER = re.compile(r"(?:^|/)rank\.([0-9]{1,7})/std(?:out|err)")
_NARROWEST_TERMINAL = 60
_WIDEST_REFLOW = 200
_LINES_IN_A_SNIPPET = 12
_CODE_BLOCK_INDENT = 4


@dataclass(frozen=True)
class Wrap:
    width: int
    at_spaces: bool  # as editors wrap; terminals break in mid-word


@dataclass(frozen=True)
class Style:
    rank: int | None = None  # from the file's place in a per-rank output folder
    srun_labels: bool = False
    host_labels: bool = False
    step_columns: bool = False
    docker_json: bool = False
    highest_mpich_rank: int | None = None  # None where lines have no `[3] ` tags
    indent: int = 0
    lost_breaks: bool = False  # a tag in mid-line stands where a line began
    wrap: Wrap | None = None


def detect_style(name: str, head: bytes) -> Style:
    folder = _RANK_FOLDER.search(name)
    if re.match(rb'\{"log": ?".*"stream": ?"std', head):
        return Style(docker_json=True)
    lines = pl.Series("text", head.decode("utf-8", "replace").split("\n")).str.strip_suffix("\r")
    if b"\x1b" in head:
        lines = lines.str.replace_all(patterns.ESCAPES, "")
    whole = pl.col("text")
    by_ci = f"(?:{patterns.STEP_COLUMNS})?(?:{patterns.CI_TIME})"
    text = whole.str.replace(f"^(?:{patterns.QUOTE_MARKS}| {{{_CODE_BLOCK_INDENT}}}|{by_ci})", "")
    # `3: [tensor]` in a stall warning looks like an srun label.
    labelled = text.str.contains(f"^{patterns.SRUN_LABEL}") & ~text.str.contains(r"^ *[0-9]+: \[[A-Za-z_]")
    found = (
        lines.to_frame()
        .filter(whole != "")
        .select(
            steps=whole.str.contains(f"^{patterns.STEP_COLUMNS}(?:{patterns.CI_TIME})").mean(),
            srun=labelled.mean(),
            bare_stall=text.str.contains(f"^{patterns.STALL_TITLE}").any(),
            host=text.str.contains(f"^{patterns.HOST_LABEL}").mean(),
            mpich=text.str.contains(f"^{patterns.MPICH_TAG}").mean(),
            highest=text.str.extract(r"^\[([0-9]+)\] ").cast(pl.Int32, strict=False).max(),
            indented=whole.str.starts_with(" " * _CODE_BLOCK_INDENT).all(),
            tags=whole.str.count_matches("<std", literal=True).sum(),
            lines=pl.len(),
            width=whole.str.len_chars().max(),
            # An editor leaves a word that is too long on a line of its own.
            text_width=whole.filter(whole.str.contains("[^ ] ")).str.len_chars().max(),
        )
        .row(0, named=True)
    )
    return Style(
        rank=int(folder[1]) if folder else None,
        srun_labels=(found["srun"] or 0) >= 0.2 and not found["bare_stall"],
        host_labels=(found["host"] or 0) >= 0.4,
        step_columns=(found["steps"] or 0) >= 0.5,
        highest_mpich_rank=found["highest"] if (found["mpich"] or 0) >= 0.4 else None,
        indent=_CODE_BLOCK_INDENT if found["indented"] else 0,
        lost_breaks=found["tags"] > 2 * found["lines"] and _tags_follow_spaces(lines, found["tags"]),
        wrap=_detect_wrap(lines, found["width"] or 0, found["text_width"] or 0),
    )


def _tags_follow_spaces(lines: pl.Series, tags: int) -> bool:
    return lines.str.count_matches(f"(?:^| ){patterns.STREAM_TAG}").sum() >= 0.6 * tags


def _detect_wrap(lines: pl.Series, width: int, text_width: int) -> Wrap | None:
    """Full lines that run on into something unlike themselves, as opposed to rows of equal length."""
    if width < _NARROWEST_TERMINAL:
        return None
    text, following = pl.col("text"), pl.col("following")
    length = text.str.len_chars()
    opening = text.str.head(8).str.replace_all("[0-9 ]", "0")
    next_word = following.str.extract("^[^ ]*", 0).str.len_chars()
    long_lines = (
        lines.to_frame()
        .with_columns(following=text.shift(-1))
        .filter(length + 1 + next_word > text_width, opening != opening.shift(-1), following != "")
    )
    if long_lines.is_empty():
        return None
    starts_afresh = following.str.contains(f"{patterns.RECORD_START}|^[> ]*{patterns.STREAM_TAG}")
    full, broken, in_mid_sentence = (
        long_lines.filter(~starts_afresh & ~text.str.contains(patterns.TABLE_ROW))
        .select(
            full=(length >= width - 1).sum(),
            broken=(~following.str.starts_with(" ")).sum(),
            in_mid_sentence=following.str.contains("^[^A-Z ]").sum(),
        )
        .row(0)
    )
    # In a few lines, one break in mid-sentence is all the evidence that there can be.
    enough = 1 if len(lines) <= _LINES_IN_A_SNIPPET and in_mid_sentence else max(2, len(lines) // 100)
    if full >= enough and 3 * full >= 2 * broken:
        return Wrap(width, at_spaces=False)
    is_reflowed = in_mid_sentence >= enough and _NARROWEST_TERMINAL <= text_width <= _WIDEST_REFLOW
    return Wrap(text_width, at_spaces=True) if is_reflowed else None
