"""The default terminal report, and that every format shows the same blocks."""

import re
from dataclasses import replace
from html import unescape

import pytest
from command import ROOT, SAMPLES, run
from rich.cells import cell_len

from stallscope.analyzer import diagnose
from stallscope.analyzer.catalogue.causes import all_causes
from stallscope.analyzer.diagnosis.headline import all_headlines
from stallscope.app import reports
from stallscope.app.dashboard.samples import all_samples
from stallscope.app.reports.contents import Contents, JobReport
from stallscope.app.reports.layout import lay_out

INPUTS = {name: sample.path for name, sample in all_samples().items()}
INPUTS |= {path.parts[-2]: path for path in sorted(ROOT.glob("tests/cases/*/*/input"))[::4]}
FINISHED = "".join(f"step {n}/40 loss 2.{n}\n" for n in range(1, 41)) + "Training complete\n"


def shown(diagnosis, report_format="text", **options):
    return reports.render(Contents((JobReport("job", diagnosis),), **options), report_format)


def letters(text):
    return re.sub(r"\W|_", "", text)


@pytest.mark.parametrize("name", INPUTS)
def test_it_fits_on_one_screen_with_the_whole_answer(name):
    diagnosis = diagnose(INPUTS[name])
    verdict, lines = diagnosis.verdict, shown(diagnosis).splitlines()
    assert len(lines) <= 30
    assert max(map(cell_len, lines)) <= 100
    assert lines[:2] == [verdict.headline, f"{verdict.cause}, {verdict.confidence} confidence"]
    for part in (
        verdict.summary,
        *verdict.next_steps,
        *(each.file for each in verdict.evidence[:1]),
    ):
        assert letters(part) in letters("".join(lines))


def test_the_longest_answer_loses_its_lesser_parts_and_says_so(report):
    files = {f"rank{n}.log": f"[rank{n}]: RuntimeError: CUDA out of memory. {'详细 ' * 90}{n}\n" for n in range(4)}
    diagnosis = report(files | {f"cut{n}.gz": b"\x1f\x8b\x08\0\0\0" for n in range(7)})
    text = shown(diagnosis)
    assert len(text.splitlines()) <= 30
    assert max(map(cell_len, text.splitlines())) <= 100
    assert text.count("warning: ") + int(re.search("For details and ([0-9]) more warning", text)[1]) == 7
    assert shown(diagnosis, is_verbose=True).count("warning: ") == 7


def test_verbose_adds_the_rest():
    brief, whole = (run("diagnose", SAMPLES / "two-host-oom", *more).stdout for more in ([], ["--verbose"]))
    assert brief.startswith("Rank 5 ran out of GPU memory\n")
    assert "\x1b" not in brief + whole
    for title in ("Other findings", "Order of events", "Timing of", "Hosts", "Read 5 files"):
        assert (title in brief, title in whole) == (False, True)


@pytest.mark.parametrize("sample", ["two-host-oom", "torchrun-stuck", "slow-loader"])
def test_every_format_shows_every_section(sample):
    diagnosis = diagnose(SAMPLES / sample)
    tree = lay_out(diagnosis)
    page = unescape(re.sub("<[^>]*>", "", shown(diagnosis, "html").partition("<body>")[2]))
    sections = (*tree.answer, *tree.details)
    parts = [tree.headline, tree.summary, *(fact.text for fact in tree.facts), *(each.title for each in sections)]
    parts += [block.text for each in sections for block in each.blocks if hasattr(block, "text")]
    for text in (shown(diagnosis, is_verbose=True), shown(diagnosis, "markdown"), page.replace("Copy", "")):
        assert [part for part in parts if letters(part) not in letters(text)] == []


def test_a_command_is_not_broken_over_lines():
    assert re.search("`scontrol update [^`\n]*`", run("diagnose", SAMPLES / "lost-gpu").stdout)


def test_a_harmless_line_is_mentioned_only_if_it_looks_alarming(report):
    calm = "[WARNING] Unable to find hostfile, will proceed with training with local resources only.\n"
    alarming = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\nKeyError: 7\n'
    quiet, loud = report(calm + FINISHED), report(alarming + FINISHED)
    assert [[each.role for each in found.findings] for found in (quiet, loud)] == [["harmless"]] * 2
    assert ("harmless" in shown(quiet), "harmless" in shown(loud)) == (False, True)


def test_what_is_unknown_takes_no_line(report):
    text = shown(report(FINISHED[:200]))
    assert text.startswith("The log stops with no error")
    assert not re.search("(?m)^(Culprit|Job) ", text)


def test_a_line_that_every_rank_printed_is_quoted_once(report):
    diagnosis = report("".join(f"[rank{n}]: ValueError: the flume is dry\n" for n in range(4)))
    assert len(diagnosis.verdict.evidence) > 1
    assert shown(diagnosis).count("| ValueError") == 1


def test_every_cause_has_a_headline():
    assert {name for name in all_headlines() if "/" not in name} == set(all_causes())
    assert {name.partition("/")[0] for name in all_headlines()} == set(all_causes())


def test_a_guess_is_worded_as_one(report):
    verdict = report("Loading checkpoint shards: 50%\nrun.sh: line 3: 4242 Killed  python train.py\n").verdict
    assert (verdict.confidence, verdict.headline) == ("low", "Possible cause: The job ran out of host memory (RAM)")


def test_a_report_is_recognised_whatever_the_length_of_its_headline(write):
    diagnosis = diagnose(SAMPLES / "healthy")
    long = replace(diagnosis, verdict=replace(diagnosis.verdict, headline="word " * 30))
    assert "a stallscope report, not a log" in run("diagnose", write({"r.txt": shown(long)})).stderr


def test_the_readme_shows_todays_report():
    assert run("diagnose", SAMPLES / "crashed-rank").stdout in (ROOT / "README.md").read_text(encoding="utf-8")


def test_a_line_in_the_evidence_is_not_called_harmless_below_it(report):
    diagnosis = report('Traceback (most recent call last):\n  File "a.py", line 1, in f\nKeyError: 7\n' + FINISHED)
    noted = replace(diagnosis.findings[0].evidence[0], note="read this first")
    citing = replace(diagnosis, verdict=replace(diagnosis.verdict, evidence=(noted,)))
    assert ("harmless" in shown(diagnosis), "harmless" in shown(citing)) == (True, False)
