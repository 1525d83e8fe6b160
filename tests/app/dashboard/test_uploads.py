import json
import os
import subprocess
import time

import command
import pytest
import simulate
from dash._utils import to_json

from stallscope.analyzer import diagnose
from stallscope.analyzer.fleet import cache
from stallscope.app.dashboard import pages, state, tasks
from stallscope.app.dashboard.address import Address
from stallscope.app.dashboard.components import to_dash


def begin(client, files):
    return client.post("/_api/uploads", data=json.dumps({"name": "upload", "files": files}))


def leftovers(held):
    return [path.name for path in held.library.store.rglob("*") if path.is_file() and not path.name.startswith("lock")]


def test_an_upload_gives_the_diagnosis_of_its_folder(upload, held, report):
    files = dict(sorted(simulate.two_host_oom().items()))
    assert held.library.open(upload(files).run).examination.diagnosis == report(files)


def test_twenty_uploads_at_once_all_end_with_few_analyses_at_a_time(client, held, monkeypatch):
    most, start = [], subprocess.Popen
    started = []

    def counting(*arguments, **options):
        started.append(start(*arguments, **options))
        most.append(sum(process.returncode is None for process in started))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", counting)
    logs = [f"[1,{rank}]<stderr>:CUDA out of memory\n".encode() for rank in range(20)]
    paths = [f"/_api/uploads/{begin(client, [['job.log', len(log)]]).json['id']}" for log in logs]
    for path, log in zip(paths, logs, strict=True):
        client.put(f"{path}/0", data=log)
    begun = [held.tasks.get(client.post(path).json["task"]) for path in paths]
    while not all(task.has_ended for task in begun):
        time.sleep(0.1)
    verdicts = [held.library.open(task.run).examination.diagnosis.verdict for task in begun]
    assert [verdict.culprit_ranks for verdict in verdicts] == [(rank,) for rank in range(20)]
    assert max(most) <= 2


@pytest.mark.parametrize("dies", [False, True])
def test_a_worker_starts_while_a_large_upload_arrives(client, held, ended, monkeypatch, dies):
    started, start, log = [], subprocess.Popen, b"[1,3]<stderr>:CUDA out of memory\n"
    monkeypatch.setattr(tasks, "_SLOW_UPLOAD_BYTES", 10)
    monkeypatch.setattr(
        subprocess, "Popen", lambda *given, **more: started.append(start(*given, **more)) or started[-1]
    )
    path = f"/_api/uploads/{begin(client, [['job.log', len(log)]]).json['id']}"
    (early,) = started
    if dies:
        early.kill()
        early.wait()
    client.put(f"{path}/0", data=log)
    run = ended(client.post(path).json["task"]).run
    assert held.library.open(run).examination.diagnosis.verdict.culprit_ranks == (3,)
    assert len(started) == 1 + dies
    begin(client, [["never sent", 99]])  # its worker must end with the server


def test_added_files_are_diagnosed_with_the_earlier_ones(upload, held, report):
    files = dict(sorted(simulate.two_host_oom().items()))
    run = upload({"job.log": files["job.log"]}).run
    assert held.library.open(run).examination.diagnosis.verdict.culprit_hosts == ()
    assert upload({name: text for name, text in files.items() if name != "job.log"}, run).run == run
    assert held.library.open(run).examination.diagnosis == report(files) == diagnose([held.library.folder(run)])


def test_adding_a_name_again_keeps_both_and_adding_junk_changes_nothing(upload, held):
    run = upload({"job.log": "one\n"}).run
    upload({"job.log": "two\n"}, run)
    before = sorted(leftovers(held))
    assert "not a text file" in upload({"core": bytes(range(256)) * 9}, run).error
    assert sorted(leftovers(held)) == before
    assert list(held.library.open(run).logs.files.values()) == ["job.log", "job (2).log"]


def test_a_file_that_the_run_has_is_left_out_and_a_longer_copy_replaces_it(upload, held, report):
    files = simulate.two_host_oom()
    cut = {name: files[name][: len(files[name]) // 2] for name in ("job.log", "timeline.json")}
    run = upload(files | cut).run
    folder = held.library.folder(run)
    key = cache.key_of(folder)
    again = upload({"logs/nccl.log": files["nccl.log"], "job.log": cut["job.log"][:100]}, run)
    assert (again.notice, cache.key_of(folder)) == ("The run has nccl.log, job.log already.", key)
    assert "Replaced job.log, timeline.json by its longer copy" in upload(dict(sorted(files.items())), run).notice
    diagnosis = held.library.open(run).examination.diagnosis
    assert (diagnosis.verdict, diagnosis.timelines) == (report(files).verdict, report(files).timelines)
    assert sorted(each.file for each in diagnosis.inputs) == sorted(files)
    assert [each.name for each in held.library.entries()] == ["upload"]


def test_another_profile_of_the_same_name_is_no_copy(upload):
    def trace(rank):
        step = {"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#1", "pid": 1, "tid": 1, "ts": 5, "dur": 9}
        return json.dumps({"schemaVersion": 1, "distributedInfo": {"rank": rank}, "traceEvents": [step]})

    run = upload({"trace.json": trace(0)}).run
    assert upload({"trace.json": trace(1)}, run).notice == "Added trace (2).json."
    assert upload({"trace.json": trace(1)}, run).notice == "The run has trace (2).json already."


def test_a_file_can_be_removed_but_not_the_last(upload, client, held, ended, report):
    files = simulate.lost_gpu()
    run = upload(dict(sorted(files.items()))).run

    def remove(name):
        return ended(client.delete(f"/_api/runs/{run}/files", data=json.dumps(name)).json["task"])

    assert remove("dmesg-node02.txt").notice == "Removed dmesg-node02.txt."
    alone = report({"job.log": files["job.log"]})
    assert held.library.open(run).examination.diagnosis == alone == diagnose([held.library.folder(run)])
    assert "delete the run instead" in remove("job.log").error


def test_a_sample_that_is_opened_twice_is_one_run(client, held, ended):
    first, second = (client.post("/_api/samples/lost-gpu").json["page"] for _ in range(2))
    run = ended(first.removeprefix("tasks/")).run
    assert (second, client.post("/_api/samples/lost-gpu").json["page"]) == (first, f"runs/{run}/verdict")
    assert len(held.library.entries()) == 1


def test_an_old_failure_is_no_longer_listed_after_the_next_upload(upload, held):
    failed = upload({"core": bytes(range(256)) * 9})
    assert held.tasks.listed() == [failed]
    upload({"job.log": "text\n"})
    assert held.tasks.listed() == []


def test_a_file_name_is_only_a_label(upload, held, tmp_path):
    name = "../../../escaped.log"
    assert held.library.open(upload({name: "text\n", "empty": ""}).run).examination.diagnosis.inputs[0].file == name
    assert not list(tmp_path.rglob("escaped.log"))


@pytest.mark.parametrize(
    ("method", "suffix", "data", "reason"),
    [
        ("POST", "", b"", "only 4 bytes of 10 bytes arrived"),
        ("PUT", "/6", b"late", "bytes 4 to 6 never arrived"),
        ("PUT", "/4", b"far too many", "more bytes arrived than were announced"),
    ],
)
def test_a_broken_upload_says_why_and_leaves_nothing(client, held, method, suffix, data, reason):
    path = f"/_api/uploads/{begin(client, [['job.log', 10]]).json['id']}"
    client.put(f"{path}/0", data=b"step")
    assert reason in client.open(path + suffix, method=method, data=data).json["error"]
    assert leftovers(held) == []


def test_a_chunk_that_is_sent_twice_counts_once(client, held):
    path = f"/_api/uploads/{begin(client, [['job.log', 10]]).json['id']}"
    for offset, data in ((0, b"step"), (0, b"step"), (4, b" 1")):
        client.put(f"{path}/{offset}", data=data)
    assert next(held.library.store.rglob("0")).read_bytes() == b"step 1"


def test_a_silent_upload_is_given_up_and_listed(client, held):
    client.put(f"/_api/uploads/{begin(client, [['job.log', 10]]).json['id']}/0", data=b"step")
    held.uploads.abandon_idle(60)
    assert leftovers(held) == ["0"]
    held.uploads.abandon_idle(0)
    assert leftovers(held) == []
    assert "stopped after 4 bytes of 10 bytes" in held.tasks.listed()[0].error


@pytest.mark.parametrize(
    ("files", "reason"),
    [([["big", 10**18]], "free"), ([], "no files"), ([["a", 0]], "empty"), ([["a", -1]], "malformed")],
)
def test_a_hopeless_upload_is_refused_at_once(client, files, reason):
    assert reason in begin(client, files).json["error"]


def test_runs_keep_their_name_over_a_restart_until_deleted(upload, client, held):
    run = upload(simulate.lost_gpu()).run
    assert client.put(f"/_api/runs/{run}/name", data='" "').status_code == 400
    client.put(f"/_api/runs/{run}/name", data='"Tuesday"')
    with state.opened(held.library.store) as restarted:
        assert [(each.name, each.record.cause) for each in restarted.library.entries()] == [("Tuesday", "gpu-fault")]
    answers = [client.delete("/_api/runs", data=json.dumps([name])) for name in (".stallscope-cache", run, run)]
    assert [each.status_code for each in answers] == [404, 200, 404]
    assert leftovers(held) == []


def test_a_damaged_cache_is_not_used(upload, held):
    run = held.library.folder(upload({"job.log": "text\n"}).run)
    for path in cache.folder_of(run).glob(".*"):
        path.write_bytes(path.read_bytes()[:-9])
    assert held.library.open(run.name) is None


def test_only_a_dead_servers_work_is_cleared(client, held):
    client.put(f"/_api/uploads/{begin(client, [['job.log', 10]]).json['id']}/0", data=b"step")
    dead = held.library.store / ".stallscope-work-dead"
    dead.mkdir()
    (dead / "locked").touch()
    with state.opened(held.library.store):
        assert leftovers(held) == ["0"]


def test_the_default_store_is_private_and_in_the_data_folder(serving, tmp_path):
    with serving(env=os.environ | {"XDG_DATA_HOME": str(tmp_path)}) as url:
        assert url.startswith("http://127.0.0.1:")
        assert len(url.partition("?token=")[2]) >= 32
    assert (tmp_path / "stallscope/runs").stat().st_mode & 0o077 == 0
    assert list((tmp_path / "stallscope/runs").iterdir()) == []


def test_serve_names_what_stops_it(serving, tmp_path):
    with serving("--store", tmp_path) as url:
        taken = ["--port", url.split(":")[2].partition("/")[0]]
        for arguments, reason in ((taken, "already in use"), (["missing.log"], "no such file")):
            done = command.run("serve", "--store", tmp_path, *arguments, timeout=60)
            assert (done.returncode, reason in done.stderr) == (2, True)


def test_a_large_upload_shows_its_verdict_before_it_is_stored(client, held, upload, monkeypatch):
    shown, follow = [], held.tasks._follow

    def follow_and_look(task, *more):
        outcome = follow(task, *more)
        page = to_json(to_dash(pages.page_region(held, Address.parse(f"tasks/{task.id}"))))
        shown.append((task.preview, "Rank 3 ran out of GPU memory" in page))
        return outcome

    monkeypatch.setattr(held.tasks, "_follow", follow_and_look)
    upload({"small.log": "[rank3]: RuntimeError: CUDA out of memory.\n"})
    monkeypatch.setattr(tasks, "_SLOW_UPLOAD_BYTES", 10)
    task = upload({"job.log": "step 1 loss 2\n[rank3]: RuntimeError: CUDA out of memory.\n"})
    assert shown == [(None, False), (held.library.open(task.run).examination.diagnosis, True)]
