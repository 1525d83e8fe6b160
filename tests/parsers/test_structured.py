"""Simulated JSON and YAML, with the keys that ncclras, py-spy and kubectl write."""

import json

import pytest
import yaml
from simulate import nccl_init, pid, steps

from stallscope.analyzer import diagnose

JOB = "".join(nccl_init(rank, 8) for rank in range(8)) + steps(range(8))
FORMS = {
    "indented": lambda *documents: "".join(json.dumps(each, indent=2) + "\n" for each in documents),
    "on one line": lambda *documents: "\n".join(map(json.dumps, documents)),
    "pasted": lambda *documents: (
        "It says:\n"
        + "".join(f"```json\r\n{json.dumps(each, indent=4)}\r\n```\r\n".replace("  ", "\u00a0 ") for each in documents)
    ),
}


def as_yaml(*documents):
    return "".join(
        "$ kubectl get all -o yaml\n" + yaml.safe_dump(each, width=60, allow_unicode=True) for each in documents
    )


in_each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
as_kubectl_writes = pytest.mark.parametrize("form", [*FORMS.values(), as_yaml], ids=[*FORMS, "yaml"])


def ras(counts=None, missing=None, init_state=0):
    def process(rank):
        return {"rank": rank, "host": f"192.0.2.{rank // 4 + 1}", "pid": pid(rank), "nvml_dev": rank % 4}

    status, counts, missing = {"init_state": init_state, "abort_flag": False}, counts or {}, missing or {}
    ranks = [
        process(rank) | {"status": status, "collective_counts": {"Broadcast": 2, "AllReduce": counts.get(rank, 901)}}
        for rank in range(8)
        if rank not in missing
    ]
    absent = [
        process(rank) | {"status": {"unresponsive": it, "considered_dead": False}} for rank, it in missing.items()
    ]
    return {"nccl_version": "2.28.7", "communicators": [{"size": 8, "ranks": ranks, "missing_ranks": absent}]}


@in_each_form
@pytest.mark.parametrize("counts", [{5: 900}, {1: 900, 6: 900}, {2: 0}], ids=repr)
def test_ras_ranks_are_behind_if_two_reports_agree(answer, form, counts):
    assert answer({"job.log": JOB, "ras.json": form(ras(counts))}) == ("inconclusive", [])
    assert answer({"job.log": JOB, "ras.json": form(ras(counts), ras(counts))}) == ("straggler", list(counts))
    assert answer({"job.log": JOB, "a": form(ras(counts)), "b": form(ras(counts))}) == ("straggler", list(counts))


def test_ras_evidence_is_the_count_in_the_file(report):
    verdict = report({"job.log": JOB, "ras.json": FORMS["indented"](ras({5: 900}), ras({5: 900}))}).verdict
    assert (verdict.evidence[0].file, verdict.evidence[0].text) == ("ras.json", '"AllReduce": 900')


def test_ras_missing_ranks(answer, report):
    assert answer({"job.log": JOB, "ras.json": json.dumps(ras(missing={6: True}))}) == ("straggler", [6])
    (finding,) = report({"job.log": JOB, "ras.json": json.dumps(ras(missing={6: False}, init_state=7))}).findings
    assert (finding.ranks, "had not begun to join" in finding.summary) == ((6,), True)


def py_spy(rank):
    def thread(number, *frames):
        frames = [{"name": name, "filename": f"/x/{file}", "short_filename": file, "line": 7} for name, file in frames]
        return {"pid": pid(rank), "thread_id": number, "active": False, "owns_gil": False, "frames": frames}

    inner = ("_save", "torch/serialization.py") if rank == 2 else ("barrier", "torch/distributed/distributed_c10d.py")
    own = ("save_state" if rank == 2 else "step", "train.py")
    return [thread(1, inner, own, ("<module>", "train.py")), thread(2, ("_bootstrap", "threading.py"))]


@in_each_form
def test_py_spy(report, form):
    for stacks in ({"all.json": form(*map(py_spy, range(8)))}, {f"spy-{n}.json": form(py_spy(n)) for n in range(8)}):
        verdict = report({"job.log": JOB, **stacks}).verdict
        assert (verdict.cause, verdict.culprit_ranks) == ("straggler", (2,))
        assert '"name": "save_state"' in [evidence.text for evidence in verdict.evidence]


def item(kind, name, **fields):
    metadata = {"labels": {"name": "größe"}, "name": name, "resourceVersion": "41"}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}


def pod(number, **status):
    spec = {"containers": [{"args": ["grep 'CUDA out of memory' log"]}], "nodeName": f"gpu-{number}"}
    return item("Pod", f"train-{number}", spec=spec, status=status)


def listed(*items):
    return {"apiVersion": "v1", "items": list(items), "kind": "List", "metadata": {"resourceVersion": ""}}


LOW = "The node was low on resource: memory. Container main was using 400Gi, which is more than it had asked for."
KILLED = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
EVENT = {"involvedObject": {"kind": "Pod", "name": "train-1"}, "type": "Warning", "reason": "Evicted", "message": LOW}
LATE = {"type": "Failed", "status": "True", "message": "Job was active longer than specified deadline"}
NO_IMAGE = {"state": {"waiting": {"reason": "ImagePullBackOff"}}}
KUBECTL = {
    "killed": ([listed(pod(0), pod(1, containerStatuses=[{"state": KILLED}]), pod(2))], "host-oom", ("gpu-1",)),
    "restarted": ([pod(1, containerStatuses=[{"lastState": KILLED}]), pod(0)], "host-oom", ("gpu-1",)),
    "evicted": ([pod(1, message=LOW, reason="Evicted")], "host-oom", ("gpu-1",)),
    "event": ([pod(1), listed(item("Event", "e", **EVENT))], "host-oom", ("gpu-1",)),
    "deadline": ([item("Job", "train", status={"conditions": [LATE]})], "killed", ()),
    "no image": ([pod(1, initContainerStatuses=[NO_IMAGE])], "launch-config", ()),
    "running": ([pod(0, phase="Running")], "inconclusive", ()),
}


@as_kubectl_writes
@pytest.mark.parametrize(("documents", "cause", "hosts"), KUBECTL.values(), ids=KUBECTL)
def test_kubectl(report, form, documents, cause, hosts):
    diagnosis = report({"job.log": "starting\n", "pods.yaml": form(*documents)})
    assert (diagnosis.verdict.cause, diagnosis.verdict.culprit_hosts) == (cause, hosts)
    assert diagnosis.inputs[1].problems == ()


def test_a_manifest_is_settings_and_a_log_that_prints_one_is_a_log(report, answer):
    manifest = yaml.safe_dump({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}})
    assert report({"job.log": JOB, "pod.yaml": manifest}).inputs[1].skipped
    log = json.dumps(pod(0), indent=2)[:-9] + "\n" + JOB + "[1,3]<stderr>:RuntimeError: CUDA out of memory.\n"
    assert answer(log) == ("gpu-oom", [3])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (json.dumps(ras(), indent=2)[:900], "cut off or damaged at line"),
        (json.dumps(ras())[:-1] + ', "deep": ' + "[" * 9000, "nested too deeply"),
        (as_yaml(pod(0)) + "deep:\n" + "- " * 9000, "nested too deeply"),
        (as_yaml(pod(0)) + "status: 'open\n", "damaged at line"),
        (as_yaml(pod(0)).replace("  nodeName", "\tnodeName"), "damaged at line"),
        (as_yaml(pod(0)).replace("out of", "out\nof"), "wraps lines"),
    ],
    ids=["cut", "deep", "deep yaml", "damaged yaml", "tabs", "wrapped"],
)
def test_damage_is_named(report, text, reason):
    assert reason in report({"job.log": JOB, "other": text}).inputs[1].problems[0].text


def test_values_of_other_types_are_passed_over(answer):
    odd = {"nccl_version": [], "communicators": [7, {"ranks": [{"status": 1, "collective_counts": [2]}, {}]}]}
    assert answer({"job.log": JOB, "ras.json": json.dumps(odd)}) == ("inconclusive", [])


def test_a_kept_run_has_the_files_own_lines(write, tmp_path):
    text = FORMS["indented"](pod(1, containerStatuses=[{"state": KILLED}]))
    verdict = diagnose([write({"pod.json": text})], store=tmp_path).verdict
    assert diagnose([tmp_path]).verdict == verdict
    assert text.splitlines()[verdict.evidence[0].line - 1].strip() == '"reason": "OOMKilled"'
