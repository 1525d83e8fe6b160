"""The job was ended from outside."""

from stallscope.analyzer import wording
from stallscope.analyzer.blame.nodes import Error, Interruption
from stallscope.analyzer.catalogue.causes import all_causes
from stallscope.analyzer.evidence.exits import SIGKILL, signal_name
from stallscope.analyzer.records.locations import Cited
from stallscope.analyzer.rules.claims import Case, Claim

_MAY_HAVE_HUNG = (
    "If it was stopped because it had hung, start it as `stallscope run -- COMMAND` next time. That saves every "
    "rank's stack during a hang."
)
_SECONDS_TO_STOP = 120  # ranks go on for a while after the notice


def find(interruption: Interruption, case: Case) -> Claim:
    facts, stop, signal = case.facts, interruption.stop, interruption.signal
    last = facts.progress.latest and facts.progress.latest.location
    is_under_the_stop = last and stop and (last.file, last.line) == (stop.location.file, stop.location.line)
    latest = (Cited(last, "the last progress line"),) if last and not is_under_the_stop else ()
    silence, steps = facts.silence, [_MAY_HAVE_HUNG]
    if silence is None or silence.seconds < -_SECONDS_TO_STOP:
        state = ""
    elif silence.is_unusual:
        state = f" It had printed nothing for {wording.duration(silence.seconds)}, so it may already have hung."
    else:
        state, steps = " It was still training then.", []
    results = [edge.effect for edge in case.blame.edges if edge.cause is interruption]
    errors = (node for node in (*case.blame.rivals, *case.blame.consequences) if isinstance(node, Error))
    if case.blame.root is interruption and results and all(error in results for error in errors):
        state += " The other errors are a result of this."
    if stop:
        advice = (*stop.advice, *steps)
        general = () if stop.advice else None  # the cause's is the last resort
        summary, evidence = stop.meaning + state, (Cited(stop.location), *latest)
        return Claim("killed", stop.message.kind or "signal", summary, evidence, advice=advice, general_advice=general)
    if interruption.exits and signal:
        summary = f"The whole job received {signal_name(signal)}.{state}"
        evidence = (*(Cited(ended.location) for ended in interruption.exits), *latest)
        usual = (*all_causes()["killed"].fix, *steps)
        return Claim("killed", signal_name(signal).lower(), summary, evidence, general_advice=usual)
    how = f"the job was sent signal {signal}" if signal else "the `timeout` command ended the job"
    memory = ", or whether Linux killed it because RAM ran out" * (signal == SIGKILL)
    summary = f"Exit code {facts.exit_code} means that {how}. The logs do not show whether it had hung before{memory}."
    kind = "time-limit" if signal is None else "sigkill" if signal == SIGKILL else "signal"
    return Claim("killed", kind, summary, latest, action="collect")
