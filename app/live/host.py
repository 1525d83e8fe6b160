"""What one copy of `run` does on its own host, for itself or at the leader's order."""

import shutil
from collections.abc import Mapping

from stallscope.app import processes
from stallscope.app.live import evidence, look, nodes
from stallscope.app.live.job import Job
from stallscope.app.live.messages import say_once
from stallscope.app.live.team import LeaderElection
from stallscope.app.live.transcript import Transcript


class Host:
    def __init__(self, job: Job, team: LeaderElection, transcript: Transcript, settings: Mapping[str, str]) -> None:
        self._job, self._team, self._transcript, self._settings = job, team, transcript, settings
        self._hang = team.folder / "hang"
        self.has_ended_the_job = False

    def do(self, task: str) -> list[int]:
        if task == "look":
            return list(self._look())
        if task == "forget":
            self._forget()
        else:
            self._collect(task)
        return []

    def flush_output(self) -> None:
        self._transcript.flush()

    def end(self) -> None:
        self.has_ended_the_job = True
        self._job.end()

    def record_silence(self, seconds: float) -> None:
        evidence.record_alarm(self._hang, seconds)

    def record_end(self, message: str) -> None:
        evidence.record_end(self._hang, message)

    def forget_end(self) -> None:
        (self._hang / evidence.ENDED).unlink(missing_ok=True)

    def _ranks(self, pids: list[int]) -> list[processes.Process]:
        return processes.ranks_among(pids, is_only_host=not self._team.others)

    def _look(self) -> look.Look:
        ranks = self._ranks(pids := self._job.pids())
        if not ranks and nodes.are_in_use(pids):
            return look.joined(nodes.ask("look", self._hang, self._settings))
        return look.look_at(pids, ranks, has_other_hosts=bool(self._team.alive()))

    def _collect(self, task: str) -> None:
        self._forget()
        ranks = self._ranks(pids := self._job.pids())
        if not ranks and nodes.are_in_use(pids):
            nodes.ask(task, self._hang, self._settings)
            if not any(self._hang.glob("*/summary.txt")):
                say_once(f"no data arrived from the nodes; if they do not share {self._hang}, look there on each node")
        else:
            evidence.collect(self._hang, pids, ranks, self._settings, task == evidence.COLLECT_IN_TRAINING)
        self._transcript.flush()

    def _forget(self) -> None:
        """The state of a hang that has cleared would mislead the next diagnosis."""
        if self._hang.exists():
            shutil.rmtree(self._hang)
            for dump in self._team.folder.glob(f"{evidence.DUMPS}*"):
                dump.unlink()
