"""The collector's children, file locks and peers, in the verdict."""

import pytest

BARRIER = ["barrier (torch/distributed/distributed_c10d.py:90)", "main (train.py:27)"]
RECV = ["recv (torch/distributed/distributed_c10d.py:70)", "stage (train.py:14)"]
FLOCK = ["open_cache (train.py:8)"]
FILELOCK = ["acquire (filelock/_api.py:344)", "open_cache (train.py:8)"]
SLEEP = ["load (train.py:11)"]
LOADER = ["_try_get_data (torch/utils/data/dataloader.py:1251)", "main (train.py:20)"]
PROGRAM = ["Popen._wait (subprocess.py:2046)", "run (subprocess.py:550)", "sync (train.py:56)"]
WORKER = "_worker_loop (torch/utils/data/_utils/worker.py:349)"
HOLDS = "on node01, rank 0 (pid 100) holds a lock on /data/cache.lock\n"
WAITS = "on node01, rank 1 (pid 101) waits for a lock on /data/cache.lock, held by rank 0 (pid 100)\n"


def collected(*stacks, peers=(), hangs=True, **files):
    summary = ["stallscope-collect format=1 host=node01"]
    files = {f"node01/{name}.txt": text for name, text in files.items()}
    for rank, frames in enumerate(stacks):
        pid = 100 + rank
        summary.append(
            f"stallscope-process host=node01 pid={pid} rank={rank} world_size={len(stacks)} state=S,S "
            "wchan=?,? cpu_percent=0 io_bytes=0 rank_from=RANK"
        )
        dump = f'Host: node01\nProcess {pid}: python train.py\nPython v3.11.7\n\nThread {pid} (idle): "MainThread"\n'
        for number in (1, 2) if hangs else (1,):
            files[f"node01/stack-{pid}-{number}.txt"] = dump + "".join(f"    {frame}\n" for frame in frames)
    summary += [f"stallscope-peer host=node01 pid={100 + rank} rank={rank} call=recv peer={to}" for rank, to in peers]
    alarm = {"node01/alarm.txt": "stallscope-no-progress seconds=41\n"} if hangs else {}
    return files | alarm | {"node01/summary.txt": "\n".join(summary) + "\n"}


@pytest.mark.parametrize(
    ("holder", "waiter", "locks"),
    [(BARRIER, FLOCK, HOLDS + WAITS), (SLEEP, FLOCK, HOLDS + WAITS), (BARRIER, FILELOCK, HOLDS)],
)
def test_the_holder_of_a_lock_is_blamed_and_not_the_rank_that_waits_for_it(report, holder, waiter, locks):
    verdict = report(collected(holder, waiter, locks=locks)).verdict
    assert (verdict.kind, verdict.culprit_ranks) == ("held-lock", (0,))
    assert f"a lock on /data/cache.lock, for which rank 1 waited, while it was in {holder[-1]}" in verdict.summary


def test_a_lock_that_nobody_waits_for_blames_nobody(report):
    verdict = report(collected(BARRIER, SLEEP, locks=HOLDS)).verdict
    assert verdict.culprit_ranks == (1,)
    assert "lock" not in verdict.summary


def test_one_look_at_a_lock_shows_no_hang(report):
    assert report(collected(SLEEP, FLOCK, hangs=False, locks=HOLDS + WAITS)).verdict.culprit_ranks == ()


def test_a_stranger_that_holds_the_lock_is_named(report):
    locks = (HOLDS + WAITS).replace("rank 0 (pid 100)", "pid 7 (python)")
    verdict = report(collected(BARRIER, FLOCK, locks=locks)).verdict
    assert verdict.culprit_ranks == (1,)
    assert "Rank 1 waited for a lock on /data/cache.lock, held by pid 7 (python)." in verdict.summary


def child(pid, rank, *frames, name="pt_data_worker", state="S"):
    return f"pid {pid} ({name}, started by rank {rank}): state={state} wchan=? frames={' < '.join(frames)}\n"


IDLE = "".join(child(200 + number, 1, "get (multiprocessing/queues.py:113)", WORKER) for number in range(9))
READS = child(300, 1, "readinto (socket.py:706)", "__getitem__ (src/data.py:31)", WORKER)


@pytest.mark.parametrize(
    ("stack", "children", "said"),
    [
        (
            LOADER,
            IDLE + READS + IDLE,
            "Pid 300 (pt_data_worker), which rank 1 started, was in __getitem__ (data.py:31).",
        ),
        (LOADER, IDLE + child(300, 1, WORKER, state="T"), "which rank 1 started, had been stopped."),
        (PROGRAM, IDLE + child(300, 1, name="rsync"), "Pid 300 (rsync), which rank 1 started, had not ended."),
    ],
    ids=["reads", "stopped", "program"],
)
def test_the_child_that_a_late_rank_waits_for_is_shown(report, stack, children, said):
    verdict = report(collected(BARRIER, stack, children=children)).verdict
    assert verdict.culprit_ranks == (1,)
    assert verdict.summary.endswith(said)


@pytest.mark.parametrize(("stack", "children"), [(LOADER, IDLE), (SLEEP, READS)], ids=["idle", "not-awaited"])
def test_other_children_are_left_out(report, stack, children):
    verdict = report(collected(BARRIER, stack, children=children)).verdict
    assert verdict.culprit_ranks == (1,)
    assert "started" not in verdict.summary


def test_a_chain_of_receives_leads_to_its_head(report):
    verdict = report(collected(RECV, SLEEP, RECV, SLEEP, SLEEP, peers=[(0, 2), (2, 3)])).verdict
    assert verdict.culprit_ranks == (3,)
    assert "recv from rank 3" in verdict.summary


def test_a_peer_that_waits_in_a_collective_is_not_blamed(report):
    assert report(collected(RECV, BARRIER, SLEEP, peers=[(0, 1)])).verdict.culprit_ranks == (2,)


def test_ranks_that_receive_from_each_other_are_shown_with_their_peers(report):
    diagnosis = report(collected(RECV, RECV, peers=[(0, 1), (1, 0)]))
    assert diagnosis.verdict.culprit_ranks == ()
    said = " ".join(each.summary for each in (diagnosis.verdict, *diagnosis.findings))
    assert "rank 0 in a recv from rank 1" in said
    assert "rank 1 in a recv from rank 0" in said
