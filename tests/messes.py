"""What happens to a log on its way here."""

import gzip
import json
import re
import textwrap


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def hard_wrap(width, marker=""):
    def wrap(line):
        parts = [line[start : start + width] for start in range(0, len(line), width)]
        return "\n".join([part[: width - len(marker)] + marker for part in parts[:-1]] + parts[-1:])

    return each_line(wrap)


def as_json_records(key, lines_each, **fields):
    def records(text):
        lines = text.splitlines(keepends=True)
        chunks = ("".join(lines[start : start + lines_each]) for start in range(0, len(lines), lines_each))
        return "".join(json.dumps({**fields, key: chunk}) + "\n" for chunk in chunks)

    return records


def rotated(text):
    lines = text.splitlines(keepends=True)
    one, two = len(lines) // 3, 2 * len(lines) // 3
    oldest, older, newest = ("".join(part) for part in (lines[:one], lines[one:two], lines[two:]))
    return {"job.log.2.gz": gzip.compress(oldest.encode()), "job.log.1": older, "job.log": newest}


def between_lines(junk):
    def inserted(text):
        lines = text.encode().splitlines(keepends=True)
        return b"".join([*lines[: len(lines) // 2], junk, *lines[len(lines) // 2 :]])

    return inserted


MESSES = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bare-cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "utf-16": lambda text: text.encode("utf-16"),
    "latin-1": lambda text: b"caf\xe9\n" + text.encode(),
    "nul-runs": lambda text: "\0" * 5000 + text,
    "utf-16-be-without-bom": lambda text: text.encode("utf-16-be"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "sparse-start": lambda text: "\0" * 600_000 + text,
    "nuls-between": between_lines(bytes(4096)),
    "garbage-between": between_lines(bytes(range(1, 256)).replace(b"\n", b"").replace(b"\r", b"") * 20 + b"\n"),
    "prompt": lambda text: "Output of last night's run\n\nme@login1:~/run$ cat job.log\n" + text + "me@login1:~/run$ ",
    "bold": each_line(lambda line: f"**{line}**" if "Error" in line or "ranks" in line else line),
    "compose": each_line(lambda line: f"trainer-1  | {line}"),
    "stacked": each_line(lambda line: f"> [pod/train-0/main] 2026-07-08T08:48:20.921660312Z \x1b[0m{line}"),
    "docker-json": as_json_records("log", 1, stream="stderr", time="2026-07-08T08:48:20.921660312Z"),
    "json-records": as_json_records("message", 4, level="INFO"),
    "twice": lambda text: {"job.log": text, "job (copy).txt": text},
    "rotated": rotated,
    "hard-spaces": lambda text: text.replace(" ", "\u00a0"),
    "zlib-lookalike": lambda text: "x^2 is the loss\n" + text,
    "colour": each_line(lambda line: f"\x1b[31m{line}\x1b[0m"),
    "quoted": each_line(lambda line: f"> {line}"),
    "indented": each_line(lambda line: f"    {line}"),
    "ci-timestamps": each_line(lambda line: f"2026-07-08T08:48:20.9216603Z {line}"),
    "unknown-prefix": lambda text: each_line(lambda line: f"worker-0  | {line}")(
        re.sub(r"\[1,\d\]<std...>:", "", text)
    ),
    "streams-taken-for-markup": lambda text: re.sub("<std...>", "", text),
    "fenced": lambda text: f"My job hangs:\n```\n{text}```\n",
    "wrapped-80": hard_wrap(80),
    "wrapped-64-with-marker": hard_wrap(64, "$"),
    "reflowed": each_line(lambda line: textwrap.fill(line, 72, break_long_words=False)),
    "breaks-lost": lambda text: text.replace("\n", " "),
    "tags-and-breaks-lost": lambda text: re.sub(r"\[1,\d\]<std...>:", "", text).replace("\n", " "),
    "tags-in-mid-word": lambda text: text.replace("allreduce.loss", "allred[1,0]<stderr>:uce.loss"),
    "progress-bar": lambda text: text.replace("[1,0]<stderr>:[", "[1,0]<stderr>:\r 5%|#  | 1/20 [00:01<00:19]["),
}


def counted_from_boot(timeline):
    """A timeline as if its host had been up for a million seconds."""
    return re.sub(r'"ts": ?([0-9]+)', lambda ts: f'"ts": {int(ts[1]) + 10**12}', timeline)
