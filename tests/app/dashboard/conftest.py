"""A dashboard in this process, for its routes, and a real one, for the browser."""

import json
import subprocess
import time
from contextlib import contextmanager

import pytest
from command import COMMAND
from playwright.sync_api import expect
from werkzeug.test import Client

from stallscope.analyzer.comparison.examination import examine
from stallscope.analyzer.fleet import cache
from stallscope.analyzer.runs.one_job import loaded
from stallscope.app.dashboard import dash_app, state


@pytest.fixture
def held(tmp_path):
    with state.opened(tmp_path / "store") as opened:
        yield opened


@pytest.fixture
def stranger(held):
    return Client(dash_app.create(held, "secret"))


@pytest.fixture
def client(stranger):
    assert stranger.get("/?token=secret").status_code == 200
    return stranger


@pytest.fixture
def ended(held):
    def wait_for(task_id):
        task, deadline = held.tasks.get(task_id), time.monotonic() + 120
        while not task.has_ended and time.monotonic() < deadline:
            time.sleep(0.05)
        return task

    return wait_for


@pytest.fixture
def upload(client, ended):
    """Sends files as the page does, in small chunks, and gives the task when it has ended."""

    def send(files, run=None):
        data = [text.encode() if isinstance(text, str) else text for text in files.values()]
        announced = {"name": "upload", "files": [*zip(files, map(len, data), strict=True)], "run": run}
        path, whole = (
            f"/_api/uploads/{client.post('/_api/uploads', data=json.dumps(announced)).json['id']}",
            b"".join(data),
        )
        for offset in range(0, len(whole), 1000):
            assert client.put(f"{path}/{offset}", data=whole[offset : offset + 1000]).status_code == 200
        return ended(client.post(path).json["task"])

    return send


@pytest.fixture(scope="session")
def serving():
    @contextmanager
    def serve(*arguments, **options):
        command = [COMMAND, "serve", "--port", "0", *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as server:
            try:
                yield server.stdout.readline().strip()
            finally:
                server.terminate()

    return serve


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="session")
def url(serving, store):
    """Of one server for all tests in a browser."""
    with serving("--store", store) as printed:
        yield printed


@pytest.fixture
def show(page, url, store):
    """Opens a page of a run that is kept and analysed here, which is quicker than an upload."""

    def open_page(path, tab):
        kept = []
        with loaded([path], store=store, on_kept=kept.append) as run:
            examination = examine(run)
        cache.save(kept[0], examination, cache.Report(examination.diagnosis, ()))
        page.goto(url.replace("/?", f"/runs/{kept[0].name}/{tab}{'&' if '?' in tab else '?'}"))
        expect(page.locator("[aria-current]")).to_be_visible()
        expect(page.locator(".dash-graph:not(:has(.main-svg))")).to_have_count(0)

    return open_page
