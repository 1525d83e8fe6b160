"""Watching over a running job, together with the other copies in its folder."""

import os
import signal
import threading
import time
from collections.abc import Set
from pathlib import Path

from stallscope.app.live import evidence, look
from stallscope.app.live.host import Host
from stallscope.app.live.messages import duration, say, say_once, surviving
from stallscope.app.live.reporting import Report, Reporter
from stallscope.app.live.step_interval import Counts, Signs, StepInterval
from stallscope.app.live.suspicion import Suspicion
from stallscope.app.live.team import LONGEST_BEAT_SECONDS, LeaderElection

_ANSWER_SECONDS = 60
_OTHERS_END_SECONDS = 10


def _ending(silence: float) -> str:
    return f"ending the job, which has made no progress for {duration(silence)}"


class Watchdog:
    def __init__(
        self, host: Host, team: LeaderElection, signs: Signs, interval: StepInterval, reporter: Reporter
    ) -> None:
        self._host, self._team, self._signs, self._interval = host, team, signs, interval
        self._reporter = reporter
        self._suspicions: dict[float | None, Suspicion] = {}  # by the copies' --silence
        self._steps, self._has_alarmed, self._has_told_of_end = 0, False, False
        self._hang_report: Report | None = None  # if this copy made it
        self._errors_at_alarm, self._has_seen_nan = 0, False
        self.job_ended = threading.Event()

    def keep_time(self) -> None:
        """On a thread of its own, so that the others hear from this copy while it is busy."""
        team, interval = self._team, self._interval
        last, steps, paused_until = Counts(), 0, 0.0
        while True:
            with surviving("follow the output"):
                self._signs.read()
            paused_until = max(paused_until, interval.now + self._signs.take_pause())
            team.me.counts, team.me.paused = list(self._signs.counts), paused_until - interval.now
            with surviving(f"write to {team.root}"):
                team.exchange()
            members = [team.me, *team.others.copy().values()]
            counts = Counts(*map(sum, zip(*(Counts(*each.counts) for each in members), strict=True)))
            interval.pause(max(each.paused for each in (team.me, *team.alive().values())))
            interval.tick(counts.since(last))
            leader = team.others.get(team.leader)  # the only copy that reads all others
            team.me.steps = leader.steps if leader else interval.steps
            if team.me.steps != steps:
                self._signs.settle()
            last, steps = counts, team.me.steps
            time.sleep(min(1 + len(members) / 32, LONGEST_BEAT_SECONDS))

    def keep_watch(self) -> None:
        team = self._team
        while not self.job_ended.wait(0.5) and not self._host.has_ended_the_job:
            with surviving("watch the job"):
                self._tell_of_nan()
                if team.leader != team.name:
                    self._obey()
                elif team.is_in_touch or not team.others:  # cut off, it cannot know what the others do
                    self._lead()

    @property
    def has_ended_the_job(self) -> bool:
        """Also if the job died of its end on another host, before this copy could obey."""
        orders = map(self._team.order_of, (self._team.me, *self._team.others.copy().values()))
        return self._host.has_ended_the_job or any(map(self._ends_this_copy, orders))

    def conclude(self, status: int, stops: Set[int]) -> None:
        """The last copy to end reports. So does the first that fails, since the others may be killed."""
        team, deadline = self._team, time.monotonic() + _OTHERS_END_SECONDS
        team.me.status = status
        with surviving(f"write to {team.root}"):
            team.publish()
        team.read_all()
        if self.has_ended_the_job:  # the hang's report stands: all since is follow-on errors
            self._tell_of_end()
            return
        self._signs.read()
        hangs = self._has_alarmed or team.is_claimed("hang")
        if hangs and (stops or (not status and self._signs.errors > self._errors_at_alarm)):
            team.claim("end")
            say("the job exited while it was hung; the hang report still applies")
            return
        while status and team.alive() and time.monotonic() < deadline:
            time.sleep(0.5)
            team.read_all()
        was_interrupted = signal.SIGINT in stops
        is_failure_news = not (was_interrupted or hangs)
        if not (status and team.claim("failure") if team.alive() else team.claim("end")):
            is_own_command = any(each.notify != team.me.notify for each in team.others.copy().values())
            if status and is_failure_news and team.me.notify and is_own_command and team.claim_notice("failure"):
                self._reporter.notify("failure", self._report(status), f"The job failed with status {status}.")
            return
        status = status or next((each.status for each in team.others.copy().values() if each.status), 0)
        if not status:
            self._host.do("forget")
        report = self._report(status)
        if hangs and not status:
            self._reporter.tell_of_recovery()
        self._reporter.show(report, is_trouble=bool(status) and not was_interrupted)
        if status and is_failure_news and team.claim_notice("failure"):
            team.claim("notice")
            self._reporter.notify("failure", report, f"The job failed with status {status}.")
        elif not status:
            self._tell_of_nan(report)

    def _ends_this_copy(self, order: str) -> bool:
        """An order to end names the longest --kill-after that has run out, and the --silence that it is for."""
        me = self._team.me
        if not order.startswith("end ") or me.kill_after is None:
            return False
        _, kill_after, silence, *_ = order.split()
        return me.kill_after <= float(kill_after) and silence == str(me.silence)

    def _do(self, order: str) -> list[int]:
        task, *arguments, token = order.split()
        if task.startswith("collect"):
            self._errors_at_alarm = self._signs.errors
        if task == "tell":
            self._tell(arguments[0], token)
        elif task != "end":
            return self._host.do(task)
        elif self._ends_this_copy(order):
            say(_ending(float(arguments[2])))
            self._host.end()
            self._tell_of_end()
        return []

    def _tell(self, event: str, token: str) -> None:
        """Each --notify command runs once. The leader has the report at hand, so it goes first."""
        team = self._team
        leader = team.others.get(team.leader)
        if leader and (team.me.notify in ("", leader.notify) or not team.claim_notice(f"{event}-{token}")):
            return
        if event == "resumed":
            self._reporter.tell_of_recovery()
        else:
            silence = f"The job has made no progress for {duration(self._interval.silence)}."
            self._reporter.notify("hang", self._hang_report or self._reporter.read(), silence)

    def _tell_of_end(self) -> None:
        has_told, self._has_told_of_end = self._has_told_of_end, True
        if not has_told and self._team.claim_notice("ended"):
            self._reporter.notify("ended", self._hang_report or self._reporter.read(), "stallscope ended the job.")

    def _obey(self) -> None:
        me, order = self._team.me, self._team.order_of(self._team.others[self._team.leader])
        if order and order != me.obeyed:
            answer: list[int] = []
            with surviving("help the other hosts"):
                answer = self._do(order)
            me.answer, me.obeyed = answer, order

    def _lead(self) -> None:
        interval = self._interval
        if self._steps != interval.steps:
            self._steps, self._suspicions = interval.steps, {}
            self._call_off()
        given = {each.silence for each in (self._team.me, *self._team.alive().values())}
        self._suspicions = {each: self._suspicions.get(each) or Suspicion(interval, each) for each in given}
        if interval.is_paused or not (due := list(filter(self._is_due, self._suspicions.values()))):
            return
        seen = look.joined(self._everywhere("look"))
        hangs = [each for each in due if each.is_a_hang(seen)]
        if self._has_gone_on():
            return
        if any(each.has_resumed for each in due):
            self._call_off()
            return
        for suspicion in hangs:
            if suspicion.reported is None:
                if not self._has_alarmed:
                    self._raise_alarm(seen)
                suspicion.reported = interval.now
            elif (kill_after := self._run_out(suspicion, interval.now)) is not None:
                if suspicion.is_stuck:
                    self._end(suspicion, kill_after)
                    return
                say_once(
                    "not ending the job, which may still be working: its silence is the only sign that it is stuck"
                )

    def _has_gone_on(self) -> bool:
        return self._steps != self._interval.steps or self._interval.is_paused or self.job_ended.is_set()

    def _is_due(self, suspicion: Suspicion) -> bool:
        has_run_out = self._run_out(suspicion, suspicion.looked) != self._run_out(suspicion, self._interval.now)
        return has_run_out or suspicion.is_time_to_look

    def _run_out(self, suspicion: Suspicion, when: float) -> float | None:
        """The longest --kill-after of its copies that is due by then. A sign of life starts them anew."""
        if suspicion.reported is None:
            return None
        waited, members = (
            when - max(suspicion.reported, suspicion.worked),
            (self._team.me, *self._team.alive().values()),
        )
        given = (each.kill_after for each in members if each.silence == suspicion.given)
        return max(
            (each for each in given if each is not None and suspicion.ended_up_to < each <= waited), default=None
        )

    def _end(self, suspicion: Suspicion, kill_after: float) -> None:
        """The report is written first, since the signal fills the output with follow-on errors."""
        silence = self._interval.silence
        with surviving(f"write to {self._team.root}"):
            self._host.record_end(_ending(silence))
        report = self._report(None, hangs=True)
        if self._has_gone_on():
            self._host.forget_end()
            self._report(None, hangs=True)
            return
        self._hang_report, suspicion.ended_up_to = report, kill_after
        self._everywhere(f"end {kill_after} {suspicion.given} {silence:.0f}")

    def _raise_alarm(self, seen: look.Look) -> None:
        say(f"the job seems to hang: no progress for {duration(seconds := self._interval.silence)}")
        self._everywhere(evidence.COLLECT_IN_TRAINING if self._interval.is_known and not seen.connecting else "collect")
        with surviving(f"write to {self._team.root}"):
            self._host.record_silence(seconds)
        self._hang_report = report = self._report(None, hangs=True)
        self._reporter.show(report)
        with surviving("read the file locks"):
            for line in evidence.awaited_locks(self._team.root, self._team.files()):
                say(line)
        self._has_alarmed = True
        if self._team.claim("hang") and not self._team.is_claimed("notice"):
            self._everywhere("tell hang")

    def _call_off(self) -> None:
        if self._has_alarmed:
            self._has_alarmed = False
            for suspicion in self._suspicions.values():
                suspicion.reported, suspicion.ended_up_to = None, -1
            self._team.release("hang")
            self._everywhere("forget")
            self._everywhere("tell resumed")

    def _tell_of_nan(self, report: Report | None = None) -> None:
        if self._signs.loss_is_nan and not self._has_seen_nan:
            self._has_seen_nan = True
            if self._team.claim_notice("nan"):
                self._host.flush_output()
                self._reporter.tell_of_nan(report or self._report(None))

    def _report(self, status: int | None, hangs: bool = False) -> Report:
        with surviving("write the report"):
            source = None if status == 0 else Path.cwd()
            report = self._reporter.write(files := self._team.files(), self._team.root, status, source)
            if hangs and report.outcome == "completed":  # the output reads as finished, but the processes are there
                collected = [each for each in files if not Path(each).name.startswith("output.log")]
                report = self._reporter.write(collected, self._team.root, status, source)
            with surviving("save the job's source"):
                evidence.save_source((report.verdict.get("code") or {}).get("files", ()), self._team.folder)
            return report
        return Report()

    def _everywhere(self, task: str) -> list[list[int]]:
        """Each living copy's answer, which is empty if none came."""
        team, own = self._team, list[int]()
        team.me.order = order = f"{task} {os.urandom(4).hex()}"
        with surviving(f"write to {team.root}"):
            team.publish()
        with surviving(f"{task.split()[0]} on this host"):
            own = self._do(order)
        deadline = time.monotonic() + _ANSWER_SECONDS
        while any(each.obeyed != order for each in team.alive().values()) and time.monotonic() < deadline:
            time.sleep(0.2)
        return [own, *(each.answer if each.obeyed == order else [] for each in team.alive().values())]
