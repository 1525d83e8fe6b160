"""What one copy of `run` does on its own host, for itself or at the leader's order."""

import shutil
from collections.abc import Mapping

from stallscope.app import collector
from stallscope.app.live import evidence, look
from stallscope.app.live.job import Job
from stallscope.app.live.team import Team
from stallscope.app.live.transcript import Transcript

_SECONDS_APART, _PROBE_SECONDS = 2, 20


class Host:
    def __init__(self, job: Job, team: Team, transcript: Transcript, settings: Mapping[str, str]) -> None:
        self._job, self._team, self._transcript, self._settings = job, team, transcript, settings
        self.has_ended_the_job = False

    def do(self, task: str) -> list[int]:
        if task == "look":
            pids = self._job.pids()
            return list(look.look_at(pids, self._ranks(pids)))
        {"collect": self._collect, "forget": self._forget, "end": self._end}[task]()
        return []

    def _ranks(self, pids: list[int]) -> list[collector.Process]:
        return collector.ranks_among(pids, is_only_host=not self._team.others)

    def _collect(self) -> None:
        self._forget()
        evidence.ask_for_dumps(self._settings)
        (folder := self._team.folder / "hang").mkdir()
        ranks = self._ranks(pids := self._job.pids())
        others = [] if ranks else look.pythons(pids)
        collector.Collection(folder, self._team.me.host, _PROBE_SECONDS).run(ranks, _SECONDS_APART, others)
        self._transcript.flush()

    def _forget(self) -> None:
        """The state of a hang that has cleared would mislead the next diagnosis."""
        if (folder := self._team.folder / "hang").exists():
            shutil.rmtree(folder)
            for dump in self._team.folder.glob(f"{evidence.DUMPS}*"):
                dump.unlink()

    def _end(self) -> None:
        self.has_ended_the_job = True
        self._job.end()
