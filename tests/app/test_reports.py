"""HTML, Markdown and JUnit, and redaction."""

import json
import re
from dataclasses import replace

import junitparser
import pytest
import simulate
from command import SAMPLES, run
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from stallscope.app import reports
from stallscope.app.reports import gathering, gathering_each
from stallscope.app.reports.redaction import redacted

HOSTILE = (
    "``` </script><img src=x onerror=alert(1)> @octocat #12 [a](//x.invalid) ##[error]x \x08 [[ATTACHMENT|/x]] ]]>"
)
FORMATS = ["text", "json", "markdown", "html", "junit"]


def contents_of(*paths):
    gather = gathering_each.gather if len(paths) > 1 else gathering.gather
    return gather([str(path) for path in paths], gathering.Options(None, None, None, with_charts=True), print)


@pytest.fixture(scope="module")
def hostile(write):
    log = f"ValueError: {HOSTILE}\n::error::CUDA out of memory\n::add-mask::x\n"
    return contents_of(write({"a.log": log}), write({"::set-output::.log": log.partition("\n")[0]}))


def test_one_analysis_writes_each_format_by_its_extension(tmp_path):
    starts = {
        "r.html": "<!DOCTYPE",
        "r.md": "<!-- stall",
        "r.xml": "<?xml",
        "r.JSON": "{",
        "r.txt": "The GPU of rank 6",
        "r": "{",
    }
    done = run(
        "diagnose", SAMPLES / "lost-gpu", "--format", "json", *(f"--output={tmp_path / name}" for name in starts)
    )
    assert (done.returncode, done.stdout) == (0, "")
    assert {name: (tmp_path / name).read_text()[: len(start)] for name, start in starts.items()} == starts
    again = run("diagnose", tmp_path)
    assert (again.returncode, "a stallscope report, not a log" in again.stderr) == (2, True)


def test_the_html_report_opens_offline_with_charts_and_context(page, tmp_path):
    run("diagnose", SAMPLES / "two-host-oom", "-o", tmp_path / "report.html")
    page.context.set_offline(True)
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("h1")).to_have_text("Rank 5 ran out of GPU memory")
    expect(page.locator(".js-plotly-plot")).to_have_count(13)
    page.locator(".evidence").get_by_text("job.log:5").click()
    expect(page.locator(":target .focus")).to_contain_text("CUDA_ERROR_OUT_OF_MEMORY")
    expect(page.locator(":target")).to_contain_text("step 4 loss")


def test_log_text_stays_text_in_html(page, hostile, tmp_path):
    (tmp_path / "report.html").write_text(reports.render(hostile, "html"), encoding="utf-8")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".summary", has_text="</script><img src=x onerror=alert(1)>")).to_have_count(1)
    expect(page.locator("img")).to_have_count(0)


@pytest.mark.parametrize("report_format", FORMATS)
def test_no_format_carries_a_command_for_a_runner_or_a_terminal(hostile, report_format):
    report = reports.render(hostile, report_format)
    report = report.partition("<script>")[0] if report_format == "html" else report
    assert "onerror" in report
    assert not re.search(r"(?m)^\s*::|##\[|\x08", report)


def test_log_text_stays_text_in_markdown(hostile):
    blocks = MarkdownIt("commonmark").enable("table").parse(reports.render(hostile, "markdown"))
    inline = [token for block in blocks for token in block.children or []]
    assert {token.type for token in inline} <= {"text", "code_inline", "strong_open", "strong_close"}
    assert not re.search(r"@\w|#[0-9]", "".join(token.content for token in inline if token.type == "text"))
    assert any(block.type == "fence" and "``` </script>" in block.content for block in blocks)


def test_junit_is_read_by_another_parser(hostile):
    def results(contents):
        suites = junitparser.JUnitXml.fromstring(reports.render(contents, "junit").encode())
        return [(case.name, *(type(each).__name__ for each in case.result)) for suite in suites for case in suite]

    assert results(contents_of(SAMPLES / "healthy")) == [("verdict",)]
    failed = results(contents_of(SAMPLES / "lost-gpu"))
    assert (failed[0], failed[1][1], failed[-1]) == (("verdict", "Failure"), "Skipped", ("harmless: cuda-error",))
    assert results(hostile).count(("verdict", "Failure")) == 2


def test_reports_keep_to_their_size_whatever_the_input(write):
    (job,) = contents_of(write(simulate.large_job(64, 37))).jobs
    many = replace(contents_of(SAMPLES / "healthy"), jobs=(job,) * 70, is_survey=True)
    html, markdown = reports.render(many, "html"), reports.render(many, "markdown")
    assert (len(html.encode()) < 8_000_000, html.count('class="summary"'), "Parts were left out" in html) == (
        True,
        70,
        True,
    )
    assert (len(markdown) < 60_000, "was left out" in markdown, "70 of 70 jobs failed" in markdown) == (True,) * 3


PRIVATE = {
    "/home/lovelace/secret-project/train.py": ["lovelace", "secret-project"],
    "/lustre/team7/runs/x.ckpt": ["team7"],
    "lovelace@login7.hpc.example.edu:~$": ["lovelace", "login7", "hpc.example"],
    "from 10.1.2.3:29500 and fe80::a1:b2%ib0 via 0c:42:a1:00:11:22": ["10.1.2.3", "fe80", "0c:42"],
    "HF_TOKEN=abcd1234efgh --password hunter2hunter2 Bearer abcdefghijklmnop": ["abcd1234", "hunter2", "abcdefghijkl"],
    "hf_AbCdEfGhIjKlMnOp https://bob:pa55word@mirror.corp/x s3://our-bucket/data": [
        "AbCdEf",
        "pa55",
        "mirror",
        "our-b",
    ],
    "node02.cluster.internal mail grace@example.org": ["node02", "cluster.internal", "grace"],
}


def test_redaction_leaves_nothing_private_in_any_format(write):
    files = simulate.two_host_oom()
    files["job.log"] = files["job.log"].replace("loss 1.750\n", "loss 1.750\n" + "\n".join(list(PRIVATE)[:4]) + "\n")
    files["job.log"] = files["job.log"].replace("out of memory\n", f"out of memory {' '.join(list(PRIVATE)[4:])}\n")
    plain = contents_of(write(files))
    secrets = [secret for listed in PRIVATE.values() for secret in listed]

    def leaks(contents, report_format):
        report = reports.render(contents, report_format).partition("<script>")[0]
        return [secret for secret in secrets if re.search(rf"(?<![a-z]){re.escape(secret)}", report)]

    always_masked = ("abcd1234", "hunter2", "abcdefghijkl", "AbCdEf", "pa55")
    assert leaks(plain, "html") == [each for each in secrets if each not in always_masked]
    assert [leaks(redacted(plain), each) for each in FORMATS] == [[]] * len(FORMATS)


SITE = {
    "SLURM_JOB_NODELIST=acme-[017-019] SLURM_JOB_ACCOUNT=falcon SLURM_JOB_USER=a.wong SLURM_CLUSTER_NAME=prod7": [
        "acme-",
        "falcon",
        "a.wong",
        "prod7",
    ],
    "wandb: Currently logged in as: awong (big-lab). Nodes acme-[017-019] are not ready": ["awong", "big-lab"],
    "NVRM: GPU Board Serial Number: 1654922001234": ["1654922001234"],
    'step 10 loss 2.1 sample="Patient Doe"': ["Patient"],
}


@pytest.mark.parametrize("is_cited", [False, True])
def test_a_redacted_report_has_only_the_cited_lines_and_not_its_folders_name(write, is_cited):
    errors = [f"RuntimeError: CUDA out of memory. {line * is_cited}\n" for line in SITE]
    secrets = ["tuesday-70b", "moonshot", *(secret for listed in SITE.values() for secret in listed)]
    for error in errors if is_cited else errors[:1]:
        log = "".join(f"{line}\n" for line in (*SITE, "loading the moonshot data")) + simulate.tagged(1, error.strip())
        plain = contents_of(write({"tuesday-70b/job.log": log}) / "tuesday-70b")
        assert all(secret in reports.render(plain, "html") for secret in secrets)
        for report in (reports.render(redacted(plain), each) for each in FORMATS):
            assert ("CUDA out of memory" in report, [secret for secret in secrets if secret in report]) == (True, [])


def test_redacted_html_and_junit_have_no_word_of_the_input_that_markdown_lacks():
    plain = contents_of(SAMPLES / "two-host-oom")
    said = " ".join(f"{path.name} {path.read_text()}" for path in (SAMPLES / "two-host-oom").iterdir())
    markdown = reports.render(redacted(plain), "markdown").replace("\\", "")
    names = {name for name in re.findall(r"\w*[0-9_]\w{2,}|\w{2,}[0-9_]\w*", said) if name not in markdown}
    for each in ("html", "junit"):
        report = reports.render(redacted(plain), each).rpartition("</style>")[2].partition("<script>")[0]
        assert names
        assert names & set(re.findall(r"\w+", report)) == set()


def test_redaction_is_consistent_and_keeps_the_diagnosis():
    report = json.loads(run("diagnose", SAMPLES / "lost-gpu", "--redact", "--format", "json").stdout)
    verdict = report["verdict"]
    (host,) = verdict["culprit_hosts"]
    assert (verdict["cause"], verdict["culprit_ranks"], verdict["evidence"][0]["file"]) == (
        "gpu-fault",
        [6],
        f"dmesg-{host}.txt",
    )
    assert f"NodeName={host} " in verdict["next_steps"][0]
    assert "[Tue Mar  4 10:00:04 2025] NVRM: Xid (PCI:0000:5b:00): 79" in verdict["evidence"][0]["text"]
    assert len({each["name"] for each in report["topology"]["hosts"]} - {"node01", "node02"}) == 2


def test_evidence_in_a_dump_links_to_its_calls_in_the_html_report(tmp_path):
    run("diagnose", SAMPLES / "torchrun-mismatch", "-o", tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text()
    anchor = re.search(r'href="#([^"]+)"[^>]*>trace_rank_2<', text)[1]
    assert re.search(rf'id="{anchor}">.{{0,80}}Calls of rank 2', text)
