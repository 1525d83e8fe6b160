"""`kubectl get -o json` or `-o yaml`, as `kubectl describe` and `get events` tell it. A spec is no evidence."""

from collections.abc import Iterator

from stallscope.parsers.formats.retelling import RetoldLine
from stallscope.parsers.formats.structured.documents import Node

_OF_A_STATE = {"reason": "Reason:", "message": "Message:", "exitCode": "Exit Code:", "finishedAt": "Finished:"}


def retell(objects: list[Node]) -> Iterator[RetoldLine]:
    for top in (each for each in objects if "apiVersion" in each.fields):
        yield top.told("kind", f"Kind: {top.text('kind')}")
        for item in top.children("items") or [top]:
            if (kind := item.text("kind") or top.text("kind").removesuffix("List")) == "Event":
                yield _event(item)
            else:
                yield from _pod(item) if kind == "Pod" else _conditions(item.child("status"))


def _event(event: Node) -> RetoldLine:
    """Of `v1`, or of `events.k8s.io/v1`."""
    about = event.child("regarding" if "regarding" in event.fields else "involvedObject")
    key = "note" if "note" in event.fields else "message"
    subject = f"{about.text('kind').lower()}/{about.text('name')}"
    return event.told(key, f"  {event.text('type')}   {event.text('reason')}   {subject}   {event.text(key)}")


def _pod(pod: Node) -> Iterator[RetoldLine]:
    status = pod.child("status")
    yield from _field(pod.child("metadata"), "name", "Name:")
    yield from _field(pod.child("spec"), "nodeName", "Node:")
    yield from _field(status, "startTime", "Start Time:")
    labels = pod.child("metadata").child("labels")
    yield from (labels.told(key, f"   {key}={labels.text(key)}") for key in labels.fields if key.endswith("job-name"))
    for container in pod.child("spec").children("containers"):
        limits = container.child("resources").child("limits")
        yield from (
            limits.told(key, f"      {key}:  {limits.text(key)}") for key in limits.fields if key.endswith("/gpu")
        )
    yield from _field(status, "reason", "Reason:")
    yield from _field(status, "message", "Message:")
    yield from _conditions(status)
    for container in (*status.children("initContainerStatuses"), *status.children("containerStatuses")):
        for state in (container.child(when) for when in ("lastState", "state")):
            for details in (state.child("waiting"), state.child("terminated")):
                for key, label in _OF_A_STATE.items():
                    yield from _field(details, key, f"      {label}")


def _conditions(status: Node) -> Iterator[RetoldLine]:
    for condition in status.children("conditions"):
        holds = condition.is_set("status")
        if condition.text("type") == "DisruptionTarget" and holds:
            yield condition.told("reason", "Reason:           Evicted")
        if condition.text("type") == "PodScheduled" and not holds:
            yield condition.told("message", f"  Warning   FailedScheduling   {condition.text('message')}")
        elif holds:
            yield from _field(condition, "message", "  Message:")


def _field(node: Node, key: str, label: str) -> Iterator[RetoldLine]:
    """A container's message can be the end of its log."""
    for number, line in enumerate(node.text(key).splitlines()):
        yield node.told(key, line if number else f"{label:18}{line}")
