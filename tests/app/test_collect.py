"""The collector, on real processes and with stand-ins for the GPU tools."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import pytest
import simulate
from command import run

from stallscope.analyzer import diagnose
from stallscope.app import collector, processes
from stallscope.app.live.job import descendants

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the collector reads /proc")
HOST = socket.gethostname().partition(".")[0]
# A rank with a data loader worker, which inherits its variables. It waits for good.
RANK = """
import os, threading
if os.fork():
    threading.Thread(target=threading.Event().wait).start()
    print(os.getpid(), flush=True)
threading.Event().wait()
"""


@pytest.fixture
def hung_job():
    """Three ranks, each behind a wrapper shell. Gives the word in their command lines, and their pids."""
    word, pids = secrets.token_hex(8), []
    with ExitStack() as stack:
        for rank in range(3):
            variables = {"RANK": str(rank), "WORLD_SIZE": "3", "SLURM_PROCID": "0", "API_KEY": "do-not-collect"}
            command = ["/bin/sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", RANK, word]
            shell = stack.enter_context(
                subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, process_group=0)
            )
            stack.callback(end_group, shell.pid)
            pids.append(int(shell.stdout.readline()))
        yield word, pids


def end_group(pid):
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


def collect(folder, word, tools, *options):
    """Runs the printed script with no site-packages, and with only these tools on the PATH."""
    (folder / "bin").mkdir(exist_ok=True)
    for name, script in tools.items():
        (folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / "bin" / name).chmod(0o755)
    command = [sys.executable, "-S", "-", "-o", folder / "out", "--interval", "0.2", "--match", word, *options]
    script = run("collect", "--script").stdout
    subprocess.run(command, input=script, text=True, env={"PATH": str(folder / "bin")}, check=True)
    return folder / "out"


def test_pids_are_mapped_to_ranks_and_a_stopped_rank_is_named(hung_job, tmp_path):
    word, pids = hung_job
    os.kill(pids[1], signal.SIGSTOP)
    (tmp_path / "table").write_text(simulate.smi_table([simulate.Gpu({pid: 9000}) for pid in pids]))
    out = collect(tmp_path, word, {"nvidia-smi": f'[ -n "$1" ] || /bin/cat {tmp_path}/table'})
    diagnosis = diagnose(out)
    places = [(place.rank, place.pid, place.host, place.gpu_index) for place in diagnosis.topology.ranks]
    assert places == [(rank, pid, HOST, rank) for rank, pid in enumerate(pids)]
    assert (diagnosis.verdict.kind, diagnosis.verdict.culprit_ranks, diagnosis.job.world_size) == ("frozen", (1,), 3)
    assert not any("do-not-collect" in path.read_text() for path in out.glob("*/*"))


@pytest.mark.parametrize("has_amd_smi", [True, False])
def test_one_of_amds_tools_is_asked(hung_job, tmp_path, has_amd_smi):
    tools = {"rocm-smi": "echo 'GPU[0] : GPU use (%): 40'"}
    if has_amd_smi:
        tools["amd-smi"] = "echo 'GPU: 0'; [ $1 != metric ] || echo '        GFX_ACTIVITY: 70 %'"
    gpus = diagnose(collect(tmp_path, hung_job[0], tools)).gpus
    assert [(gpu.host, gpu.utilization) for gpu in gpus] == [(HOST, 70 if has_amd_smi else 40)]


def test_the_peer_of_a_receive_is_saved_and_no_other_variable(tmp_path):
    (tmp_path / "distributed_c10d.py").write_text(
        "def recv(tensor, src=None, group=None, tag=0, group_src=None):\n    print(flush=True); input()"
    )
    command = [sys.executable, "-c", "import distributed_c10d as d; d.recv('do-not-collect', group_src=3)"]
    with subprocess.Popen(
        command, env={"RANK": "1"}, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=tmp_path
    ) as rank:
        rank.stdout.readline()
        (out := tmp_path / "out").mkdir()
        collector.Collection(out, HOST, 60).run([processes.as_rank(rank.pid, None)], 0, may_be_starting=True)
        rank.kill()
    assert f"stallscope-peer host={HOST} pid={rank.pid} rank=1 call=recv peer=3\n" in (out / "summary.txt").read_text()
    assert "do-not-collect" not in (out / "summary.txt").read_text()


def test_what_could_not_be_checked_is_never_clean(hung_job, tmp_path):
    tools = {"nvidia-smi": "exec /bin/sleep 60", "dmesg": "echo Operation not permitted; exit 1"}
    diagnosis = diagnose(collect(tmp_path, hung_job[0], tools, "--timeout", "1"))
    problems = {problem.text for each in diagnosis.inputs for problem in each.problems}
    assert problems >= {
        "not checked: nvidia-smi.txt: no answer in 1 s",
        "not checked: dmesg.txt: Operation not permitted",
        "not checked: stacks: py-spy is not installed",
    }
    assert "nvidia-smi-hangs" in {finding.kind for finding in diagnosis.findings}


def test_only_relevant_kernel_lines_are_kept_and_a_second_collection_keeps_the_first(hung_job, tmp_path):
    dmesg = (
        f"echo '[1.0] usb 1-1: new device'; echo '[{time.ctime()}] NVRM: Xid (PCI:0000:3b:00): 79, fell off the bus'"
    )
    for _ in range(2):
        out = collect(tmp_path, hung_job[0], {"dmesg": dmesg})
    assert sorted(path.name for path in out.iterdir()) == [HOST, f"{HOST}.2"]
    assert "usb" not in (out / HOST / "dmesg.txt").read_text()
    verdict = diagnose(out).verdict
    assert (verdict.cause, verdict.culprit_hosts) == ("gpu-fault", (HOST,))


@pytest.mark.parametrize(
    ("frame", "is_queried"),
    [
        ("barrier (torch/distributed/distributed_c10d.py:9)", True),
        ("train (train.py:9)", True),
        ("init_process_group (torch/distributed/distributed_c10d.py:9)", False),
        ("all_reduce (torch/distributed/distributed_c10d.py:9)", False),  # a group's first call
        ("isend (torch/distributed/distributed_c10d.py:9)", False),
    ],
)
def test_ras_is_not_queried_while_a_communicator_is_created(hung_job, tmp_path, frame, is_queried):
    tools = {"py-spy": f"echo '    {frame}'", "ncclras": "echo OK"}
    assert (collect(tmp_path, hung_job[0], tools) / HOST / "ncclras.txt").exists() == is_queried


RAS_SERVER = """
import socket
server = socket.socket(fileno=int(input()))
print(flush=True)
with server.accept()[0] as client:
    client.sendall(b"asked for " + client.recv(99))
input()
"""


@pytest.mark.parametrize("is_the_jobs", [True, False])
def test_without_ncclras_the_jobs_own_port_is_asked(tmp_path, monkeypatch, is_the_jobs):
    monkeypatch.setenv("PATH", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as server:
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        options |= {"env": {"NCCL_RAS_ADDR": f"127.0.0.1:{server.getsockname()[1]}"}}
        options |= {"pass_fds": [server.fileno()] if is_the_jobs else []}
        with subprocess.Popen([sys.executable, "-c", RAS_SERVER] if is_the_jobs else ["/bin/cat"], **options) as rank:
            rank.stdin.write(b"%d\n" % server.fileno())
            rank.stdout.readline()
            (collection := collector.Collection(tmp_path, HOST, 60)).ras([rank.pid], may_be_starting=False)
            rank.kill()
    if is_the_jobs:
        assert "asked for verbose status" in (tmp_path / "ncclras.txt").read_text()
    else:
        assert "another job has the RAS port" in collection.lines[0]


def test_the_stack_of_a_child_is_saved_with_the_lock_that_it_holds(tmp_path):
    (tmp_path / "train.py").write_text("""
import fcntl, os, signal
def build_cache():
    fcntl.flock(file := open("cache.lock", "w"), fcntl.LOCK_EX)
    print(os.getpid(), flush=True); signal.pause()
os.fork() or build_cache()
input()
fcntl.flock(open("cache.lock"), fcntl.LOCK_EX)
""")
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0, "process_group": 0, "cwd": tmp_path}
    with subprocess.Popen([sys.executable, "train.py"], env={"RANK": "1"}, **options) as rank, ExitStack() as stack:
        stack.callback(end_group, rank.pid)
        child = int(rank.stdout.readline())
        rank.stdin.write(b"\n")
        while not any(lock.pid == rank.pid for lock in processes.file_locks()):
            time.sleep(0.05)
        (out := tmp_path / "out").mkdir()
        collector.Collection(out, HOST, 60).run([processes.as_rank(rank.pid, None)], 0, may_be_starting=True)
    waits = f"rank 1 (pid {rank.pid}) waits for a lock on {tmp_path}/cache.lock, held by pid {child} "
    assert waits in (out / "locks.txt").read_text()
    assert "build_cache (train.py:5)" in (out / "children.txt").read_text()
    (out / "alarm.txt").write_text("stallscope-no-progress seconds=41\n")
    diagnosis = diagnose(out)
    assert "Its process was in <module> (train.py:8)" in diagnosis.verdict.summary
    assert any(f"cache.lock, held by pid {child} " in finding.summary for finding in diagnosis.findings)


def summary(*ranks):
    return "stallscope-collect format=1 host=node01\n" + "".join(
        f"stallscope-process host=node01 pid={100 + rank} rank={rank} world_size={len(ranks)} {state} rank_from=RANK\n"
        for rank, state in enumerate(ranks)
    )


BUSY = "state=R,R wchan=?,? cpu_percent=99 io_bytes=0"


@pytest.mark.parametrize(
    ("odd", "expected"),
    [
        ("state=D,D wchan=rpc_wait_bit_killable,rpc_wait_bit_killable cpu_percent=0 io_bytes=0", ("storage", [2])),
        ("state=D,D wchan=?,? cpu_percent=0 io_bytes=0", ("straggler", [2])),
        ("state=D,D wchan=rpc_wait_bit_killable,? cpu_percent=4 io_bytes=4096", ("inconclusive", [])),
        ("state=S,S wchan=futex_wait,futex_wait cpu_percent=0 io_bytes=0", ("inconclusive", [])),
    ],
)
def test_two_snapshots_tell_stuck_from_slow(answer, odd, expected):
    assert answer(summary(BUSY, BUSY, odd)) == expected


def test_a_missing_rank_is_said_to_be_busy_or_idle(report):
    diagnosis = report({"summary.txt": summary(BUSY, BUSY, BUSY), "job.log": simulate.stall({2: simulate.GRADIENTS})})
    assert "busy" in [finding.kind for finding in diagnosis.findings]
    assert "--pid 102` on node01" in diagnosis.verdict.next_steps[0]


def test_an_inconclusive_verdict_points_to_the_collector_until_it_has_run(report):
    for log, is_advised in ((simulate.steps(range(2)), True), (summary(BUSY), False)):
        assert any("stallscope collect" in step for step in report(log).verdict.next_steps) == is_advised


FORKS_AND_WAITS = r"import os, signal; os.fork() and os.write(1, b'%d %d\n' % (i, os.getpid())); signal.pause()"


def family(tmp_path, script, variables, count=2):
    """The ranks that are found in a script that starts its own workers, each of which prints its number and pid."""
    (tmp_path / "train.py").write_text(script)
    command = [sys.executable, tmp_path / "train.py"]
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, process_group=0) as first:
        try:
            numbers = dict(map(int, reversed(first.stdout.readline().split())) for _ in range(count))
            ranks = processes.ranks_among([first.pid, *descendants(root=first.pid)])
            return sorted((numbers[each.pid], each.rank) for each in ranks)
        finally:
            end_group(first.pid)


def test_ranks_that_the_first_one_starts_as_lightning_does(tmp_path):
    script = """
import os, subprocess, sys, signal
if "LOCAL_RANK" not in os.environ:
    subprocess.Popen([sys.executable, __file__], env=os.environ | {"LOCAL_RANK": "1", "WORLD_SIZE": "4"})
os.write(1, f"{os.environ.get('LOCAL_RANK', 0)} {os.getpid()}\\n".encode())
signal.pause()
"""
    assert family(tmp_path, script, {"NODE_RANK": "1", "RANK": "1"}) == [(0, 2), (1, 3)]


def test_a_local_rank_that_a_shell_exports_does_not_make_the_shell_a_rank():
    command = ["sh", "-c", 'LOCAL_RANK=1 WORLD_SIZE=8 "$@"; exit', "sh", sys.executable, "-c", RANK]
    with subprocess.Popen(command, env={"SLURM_PROCID": "5"}, stdout=subprocess.PIPE, process_group=0) as shell:
        pid = int(shell.stdout.readline())
        ranks = processes.ranks_among([shell.pid, *descendants(root=shell.pid)])
        end_group(shell.pid)
    assert [(each.pid, each.rank) for each in ranks] == [(pid, 5)]


def test_a_lightning_process_that_is_alone_on_its_host_has_its_nodes_rank(tmp_path):
    (tmp_path / "launchers").mkdir()
    (tmp_path / "launchers" / "subprocess_script.py").write_text(f"i = 0; {FORKS_AND_WAITS}")
    assert family(tmp_path, "import launchers.subprocess_script", {"NODE_RANK": "3"}, 1) == [(0, 3)]
    assert family(tmp_path, f"i = 0; {FORKS_AND_WAITS}", {"NODE_RANK": "3"}, 1) == []


@pytest.mark.parametrize(("hosts", "ranks"), [("1", [(0, 0), (1, 1)]), ("2", [(0, None), (1, None)])])
def test_spawned_workers_have_ranks_only_on_one_host(tmp_path, hosts, ranks):
    (library := tmp_path / "torch" / "multiprocessing").mkdir(parents=True)
    (library / "spawn.py").write_text(f"def _wrap(fn, i):\n    {FORKS_AND_WAITS}")
    script = """
import multiprocessing
from torch.multiprocessing.spawn import _wrap
if __name__ == "__main__":
    for number in range(2):
        multiprocessing.get_context("spawn").Process(target=_wrap, args=(None, number)).start()
"""
    assert family(tmp_path, script, {"SLURM_NNODES": hosts, "SLURM_PROCID": "0"}) == ranks


def test_a_rank_that_blocks_in_the_standard_library_is_shown_at_its_own_line(report):
    frames = {
        1: "    Popen._wait (subprocess.py:2046)\n    run (subprocess.py:550)\n    sync (train.py:56)\n",
        2: "    barrier (torch/distributed/distributed_c10d.py:90)\n    main (train.py:27)\n",
    }
    dump = 'Process {0}: python train.py\nPython v3.11.7 (/bin/python)\n\nThread {0} (idle): "MainThread"\n{1}'
    files = {f"stack-{pid}.txt": dump.format(pid, own) for pid, own in frames.items()}
    assert "sync (train.py:56)" in report(files).verdict.summary


def test_an_alarm_of_run_shows_a_hang_unless_the_job_went_on_to_finish(report):
    stack = 'Process 7: python train.py\nPython v3.11.7\n\nThread 7 (idle): "MainThread"\n    fit (a.py:5)\n'
    files = {"alarm.txt": "stallscope-no-progress seconds=41\n", "stack-7-1.txt": stack, "output.log": "step 3/9\n"}
    hung = report(files)
    assert (hung.job.outcome, hung.verdict.kind, hung.verdict.culprit_ranks) == ("hung", "silent-hang", ())
    assert "no progress for 41 s" in hung.verdict.summary
    assert "fit (a.py:5)" in hung.verdict.summary
    assert report(files | {"output.log": "step 3/9\nstep 9/9\nTraining finished\n"}).job.outcome == "completed"


SRUN_IS_ENDED = """step 6 loss 0.5
{}srun: forcing job termination
slurmstepd-node0: error: *** STEP 1.0 ON node0 CANCELLED AT 2025-03-04T10:38:00 ***
srun: error: node1: task 2: Killed
srun: error: node0: tasks {}: Killed
"""


@pytest.mark.parametrize("killed", ["0-1", "1"])
def test_ranks_that_were_alive_at_the_alarm_did_not_hang_the_job_by_being_killed(report, killed):
    files = {"alarm.txt": "stallscope-no-progress seconds=41\n", "output.log": SRUN_IS_ENDED.format("", killed)}
    dump = 'Process {0}: python train.py\nPython v3.11.7\n\nThread {0} (idle): "MainThread"\n    {1}\n'
    waits = "barrier (torch/distributed/distributed_c10d.py:90)\n    main (train.py:27)"
    for rank, frames in enumerate([waits, waits, "load (train.py:11)"]):
        files[f"stack-{rank + 70}.txt"] = dump.format(rank + 70, frames)
        files[f"summary-{rank}.txt"] = (
            f"stallscope-process host=node{rank // 2} pid={rank + 70} rank={rank} world_size=3 state=S,S "
            "wchan=futex_wait,futex_wait cpu_percent=0 io_bytes=0 rank_from=RANK\n"
        )
    verdict = report(files).verdict
    assert (verdict.cause, verdict.culprit_ranks, verdict.runner_up) == ("straggler", (2,), None)


def test_the_log_of_a_job_that_run_ended_shows_a_hang_and_leads_to_what_was_collected(report):
    said = "stallscope: the report is /runs/a b/report.html\n"
    said += "stallscope: ending the job, which has made no progress for 11 min\n"
    hung = report({"slurm-1.out": SRUN_IS_ENDED.format(said, "0-1")})
    assert (hung.job.outcome, hung.verdict.kind, hung.verdict.suspects) == ("hung", "silent-hang", ())
    assert "no progress for 11 minutes" in hung.verdict.summary
    assert "`stallscope diagnose '/runs/a b'`" in hung.verdict.next_steps[0]


@pytest.mark.parametrize("zone", ["+0900", "-0800"])
@pytest.mark.parametrize(("day", "hosts"), [(4, ("node01",)), (1, ())])
def test_an_xid_is_dated_by_the_collectors_own_clock(report, zone, day, hosts):
    waiting = "state=S,S wchan=?,? cpu_percent=0 io_bytes=0"
    collected = summary(waiting, waiting).replace("host=node01\n", f"host=node01 clock=2025-03-04T10:25:00{zone}\n", 1)
    dmesg = f"node01 kernel: [Tue Mar  {day} 10:07:00 2025] NVRM: Xid (PCI:0000:3b:00): 79, fell off the bus\n"
    assert report({"summary.txt": collected, "dmesg.txt": dmesg}).verdict.culprit_hosts == hosts
