"""The Slurm recipes of docs/run.md on a real Slurm of two nodes, in namespaces: python -m lab.live.slurm FOLDER

It needs root, the environment that `python -m lab.live FOLDER` made, and Debian's slurmctld, slurmd, slurmdbd,
slurm-client, munge and mariadb-server. Start it with `unshare --pid --fork --mount-proc`, which ends the daemons.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from lab.live.launch import hosts
from stallscope.analyzer import diagnose

_SLURM = """
ClusterName=lab
SlurmctldHost=node0(10.77.0.1)
AuthInfo=socket={0}/munge
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool-%n
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=10.77.0.1
AccountingStoragePass={0}/munge
EpilogSlurmctld={0}/epilog
MailProg=/bin/true
NodeName=node[0-1] NodeAddr=10.77.0.[1-2] CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""
_DATABASE = """
DbdHost=localhost
AuthInfo=socket={0}/munge
PidFile={0}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
"""
_TRAIN = """
import os, sys, time
rank, fault = int(os.environ["SLURM_PROCID"]), os.environ["FAULT"]
if fault == "hang":
    import torch.distributed as dist
    dist.init_process_group("gloo", "tcp://10.77.0.1:29500", rank=rank, world_size=3)
for step in range(100):
    rank or print(f"step {step} loss 0.5", flush=True)
    time.sleep(1)
    if (fault, rank, step) == ("hang", 2, 6):
        time.sleep(3600)
    if (fault, rank, step) == ("crash", 1, 2):
        raise KeyError("labels")
    if fault == "hang":
        dist.barrier()
"""
_PLAIN = "#!/bin/bash\nsrun --label --kill-on-bad-exit python train.py\n"


def main() -> None:
    root = Path(sys.argv[1]).absolute()
    shutil.rmtree(folder := root / "slurm", ignore_errors=True)
    (folder / "reports").mkdir(parents=True)
    os.chdir(folder)
    tools = str(Path(sys.executable).parent)
    path = f"{root}/frameworks-environment/bin:{tools}:/usr/bin:/usr/sbin"
    os.environ.update(SLURM_CONF=f"{folder}/slurm.conf", PATH=path, GLOO_SOCKET_IFNAME="eth0")
    page = (Path(__file__).parents[2] / "docs" / "run.md").read_text()
    batch, epilog = re.findall(r"```\w+\n(#!/bin/bash.*?)```", page, re.DOTALL)
    inherited = "".join(f"export {name}={os.environ.get(name, '')}\n" for name in ("SLURM_CONF", "PYTHONPATH"))
    epilog = epilog.replace("export PATH=/opt/stallscope/bin", f"{inherited}export PATH={tools}")
    files = {
        "slurm.conf": _SLURM.format(folder),
        "slurmdbd.conf": _DATABASE.format(folder),
        "cgroup.conf": "CgroupPlugin=cgroup/v1\n",  # version 2 needs systemd
        "train.py": _TRAIN,
        "plain": _PLAIN,
        "batch": batch.replace("--kill-after 600", "--kill-after 5"),
        "epilog": epilog.replace("/var/log/stallscope", f"{folder}/reports"),
    }
    for name, text in files.items():
        Path(name).write_text(text)
        Path(name).chmod(0o600 if name.endswith(".conf") else 0o700)
    with hosts(2) as nodes:
        _start(nodes, folder)
        _try_jobs(nodes[0])


def _said(node: list[str], command: str) -> str:
    return subprocess.run([*node, "sh", "-c", command], capture_output=True, text=True, check=False).stdout.strip()


def _await(node: list[str], command: str) -> None:
    for _ in range(150):
        if _said(node, command):
            return
        time.sleep(2)
    sys.exit(f"`{command}` never printed anything")


def _start(nodes: list[list[str]], folder: Path) -> None:
    def daemon(command: str, node: list[str] = nodes[0]) -> None:
        _said(node, f"{command} >> daemons.log 2>&1 &")

    _said(nodes[0], "mungekey -c -k key; mkdir database")
    daemon(f"munged -Ff --key-file=key --socket={folder}/munge --pid-file=munge.pid --seed-file=seed")
    options = f"--datadir={folder}/database --socket={folder}/sql --pid-file={folder}/sql.pid --bind-address=127.0.0.1"
    daemon(f"mariadbd --no-defaults --user=root --skip-grant-tables {options}")
    _await(nodes[0], "grep 'ready for connections' daemons.log")
    daemon("slurmdbd -D")
    _await(nodes[0], "sacctmgr show cluster")
    daemon("slurmctld -D")
    for node in nodes:
        daemon("slurmd -D", node)
    _await(nodes[0], "sinfo -h -t idle -o %D | grep 2")


def _try_jobs(node: list[str]) -> None:
    def submit(fault: str, script: str) -> str:
        return _said(node, f"FAULT={fault} sbatch --parsable --nodes=2 --ntasks=3 {script}")

    def show(what: str, cause: str, ranks: object, summary: str) -> None:
        print(f"{what}: {cause} {ranks}: {summary}", flush=True)

    def show_report(what: str, path: str) -> None:
        verdict = json.loads(Path(path).read_text())["verdict"]
        show(what, verdict["cause"], verdict["culprit_ranks"], verdict["summary"])

    job = submit("hang", "batch")
    _await(node, f"scontrol show job {job} | grep Restarts=1")
    _said(node, f"scancel {job}")
    show_report("Rank 2 hangs on line 11, and the job is requeued", f"stallscope-runs/{job}/report.json")
    job = submit("crash", "plain")
    _await(node, f"ls reports/{job}.json")
    show_report("Rank 1 raises, by the epilog", f"reports/{job}.json")
    job = submit("none", "plain")
    _await(node, f"grep 'step 2' slurm-{job}.out")
    _said(node, f"scancel {job}")
    _await(node, f"sacct -n -j {job}.0 | grep -v RUNNING")
    for number, options in enumerate(("", "-P -o jobid,state,exitcode")):
        _said(node, f"sacct -j {job} {options} > sacct-{number}.txt")
    for name in (f"slurm-{job}.out", "sacct-0.txt", "sacct-1.txt"):
        verdict = diagnose(name).verdict
        show(f"The job is cancelled, by {name}", verdict.cause, list(verdict.culprit_ranks), verdict.summary)


if __name__ == "__main__":
    main()
