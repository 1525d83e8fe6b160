"""Tests go in by a file and come out at a table or a verdict."""

import itertools

import pytest

from stallscope.analyzer import catalogue, diagnose
from stallscope.analyzer.store import RunWriter
from stallscope.parsers.reader import ReadOptions, read_tables
from stallscope.parsers.sources import find_files, open_sources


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


@pytest.fixture(scope="session")
def read(write):
    """The tables of these files."""

    def read_files(files, **options):
        locations = find_files([str(write(files))], skip_folder=lambda folder: False)
        sources = (source for location in locations for source in open_sources(location, lambda count: None))
        writer = RunWriter(None)
        for tables in read_tables(sources, ReadOptions(catalogue.patterns(), **options)):
            writer.add(tables)
        return writer.run

    return read_files


@pytest.fixture(scope="session")
def report(write):
    """The diagnosis of these files. Every quote in it is checked against the line that it cites."""

    def diagnose_files(files):
        folder = write(files)
        diagnosis = diagnose([folder])
        for evidence in (each for finding in diagnosis.findings for each in finding.evidence if each.line):
            content = (folder / evidence.file).read_bytes()
            text = content.decode("utf-16" if content.startswith(b"\xff\xfe") else "utf-8", "replace")
            line = text.split("\n" if "\n" in text else "\r")[evidence.line - 1]
            assert evidence.text.strip("…").split("…")[0] in line
        return diagnosis

    return diagnose_files


@pytest.fixture(scope="session")
def answer(report):
    """The cause and the culprits."""

    def cause_and_culprits(files):
        verdict = report(files).verdict
        return verdict.cause, list(verdict.culprit_ranks)

    return cause_and_culprits
