"""Tests go in by a file and come out at a table or a verdict."""

import errno
import gzip
import itertools
import os
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from stallscope.analyzer import catalogue, diagnose
from stallscope.analyzer.runs.store import RunWriter
from stallscope.parsers.intake.locations import find_files
from stallscope.parsers.intake.sources import open_sources
from stallscope.parsers.reading.plan import ReadMode, ReadOptions
from stallscope.parsers.reading.reader import read_tables
from stallscope.parsers.reading.workers import threads


@pytest.fixture(scope="session")
def write(tmp_path_factory):
    """Writes a log, or a dict of files, into a new folder."""
    root, numbers = tmp_path_factory.mktemp("inputs"), itertools.count()

    def write_files(files):
        folder = root / str(next(numbers))
        for name, content in (files if isinstance(files, dict) else {"job.log": files}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder

    return write_files


@pytest.fixture(params=[errno.ENOLCK, errno.ENOSYS])
def no_locks(request, monkeypatch):
    """As on some NFS and Lustre mounts."""

    def refuse(*arguments):
        raise OSError(request.param, "no locks")

    monkeypatch.setattr("fcntl.flock", refuse)


@pytest.fixture(scope="session")
def read(write):
    """The tables of these files."""
    writers = ExitStack()

    def read_files(files, keep_raw=False, **options):
        options |= {"mode": ReadMode.LINES} if keep_raw else {}
        options |= {"whole_bytes": 2 * options.get("window_bytes", 1 << 20)}
        locations = find_files(
            [str(files if isinstance(files, Path) else write(files))], skip_folder=lambda folder: False
        )
        sources = (source for location in locations for source in open_sources(location, lambda count: None))
        writer = writers.enter_context(RunWriter(None))
        with threads() as workers:
            for tables in read_tables(
                sources, ReadOptions(catalogue.patterns(catalogue.messages()), **options), workers
            ):
                writer.add(tables)
        return writer.run

    with writers:
        yield read_files


def _decoded(content):
    content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    is_big_endian = re.match(rb"(?:\0[^\0]){8}", content)
    return content.decode(
        "utf-16" if content[:2] == b"\xff\xfe" else "utf-16-be" if is_big_endian else "utf-8", "replace"
    )


@pytest.fixture(scope="session")
def report(write):
    """The diagnosis of these files. Every quote in it is checked against the line that it cites."""

    def diagnose_files(files):
        folder = write(files)
        diagnosis = diagnose([folder])
        quoted = [each for finding in (diagnosis.verdict, *diagnosis.findings) for each in finding.evidence]
        if clues := diagnosis.clues:
            quoted += [*clues.only_suspects, *clues.all_but_suspects, *(each.line for each in clues.last_words)]
        for evidence in (each for each in quoted if each.line):
            text = _decoded((folder / evidence.file).read_bytes())
            line = re.sub(r"\x1b\[[0-9;]*m|\0", "", text.split("\n" if "\n" in text else "\r")[evidence.line - 1])
            assert evidence.text.strip("…").split("…")[0] in line.replace("\u00a0", " ")
        return diagnosis

    return diagnose_files


@pytest.fixture(scope="session")
def answer(report):
    """The cause and the culprits."""

    def cause_and_culprits(files):
        verdict = report(files).verdict
        return verdict.cause, list(verdict.culprit_ranks)

    return cause_and_culprits


@pytest.fixture(scope="session")
def program():
    """The path of the first of these that is installed. Without one a test is skipped, and in CI it fails."""

    def find(*names):
        path = next(filter(None, (shutil.which(name) or shutil.which(name, path="/usr/sbin") for name in names)), None)
        if not path:
            missing = pytest.fail if os.environ.get("STALLSCOPE_REQUIRE_BROWSER") else pytest.skip
            missing(f"this test needs {names[0]} on the PATH")
        return path

    return find


@pytest.fixture(scope="session")
def browser(program):
    path = program("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        expect.set_options(timeout=60_000)
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


@pytest.fixture
def page(browser):
    """A tab whose test fails on any console error, and on any request that leaves this host."""
    context = browser.new_context(viewport={"width": 1366, "height": 768})
    tab, faults = context.new_page(), []

    def refuse(route):
        faults.append(f"a request to {route.request.url}")
        route.abort()

    context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), refuse)
    tab.on("console", lambda message: faults.append(message.text) if message.type == "error" else None)
    tab.on("pageerror", lambda error: faults.append(str(error)))
    tab.faults = faults
    yield tab
    context.close()
    # A test can stop its server while the page still loads something.
    assert [fault for fault in faults if "ERR_CONNECTION_REFUSED" not in fault] == []


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes hold a time, and workers that collect in different seconds would disagree on the ids."""
    return argname if isinstance(val, bytes) else None
