"""What is no part of an incident must not change its verdict."""

import json
import re
from functools import cache

import pytest

from lab.invented import incidents as invented
from lab.simulated import faults as simulated
from lab.simulated.job import HOST_NAMES

GENERATORS = {"invented": invented.incident, "simulated": simulated.incident}
HOST = re.compile("|".join(re.sub(r"\{.*\}", "[0-9]+", name) for name in HOST_NAMES))
OOM = "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB"
PROJECT_FILES = {
    "config.yaml": f"model: base\nbatch_size: 8  # 16 -> {OOM}\noptimizer:\n  name: adamw\n  lr: 0.0003\n",
    "run.sh": f'#!/bin/bash\n#SBATCH -N 2\n# CANCELLED DUE TO TIME LIMIT\nsrun python train.py || echo "{OOM}"\n',
    "train.py": (
        "import torch\n\n\ndef step(model, batch):\n    if batch is None:\n"
        '        raise OSError("No space left on device")\n'
        f"    # {OOM}\n    return model(batch)\n"
    ),
    "src/net.cc": (
        '#include "net.h"\n\nint check(int status) {\n  if (status != 0) {\n'
        '    WARN("NET/IB : Got completion with error 12");\n    puts("GPU has fallen off the bus.");\n  }\n'
        "  return status;\n}\n"
    ),
    "fix.patch": (
        "diff --git a/train.py b/train.py\n--- a/train.py\n+++ b/train.py\n@@ -1,2 +1,2 @@\n import torch\n"
        f"-BATCH = 16  # {OOM}\n+BATCH = 8\n"
    ),
    "NOTES.md": f"# Notes\n\nLast week's run ended like this, so we halved the batch:\n\n```\n[rank1]: {OOM}\n```\n",
    "notes.txt": (
        "Things to remember about this experiment.\n\n"
        "If you see CUDA out of memory again, lower the batch size before you try anything else.\n"
        "We also had a Segmentation fault in March, but that was the old driver, and it has not come back.\n"
    ),
    "samples.jsonl": "".join(
        json.dumps({"prompt": f"Why did run {number} stop?", "completion": f"It printed {OOM}."}) + "\n"
        for number in range(3)
    ),
    "generated.txt": (
        "Prompt: Write a story about a programmer.\n"
        f'Completion: It was late when the screen said "{OOM}", and she went home.\n\n'
        "Prompt: What does a full disk look like?\n"
        "Completion: You will usually be told that there is No space left on device, and the write fails.\n"
    ),
}


def some(start, invented_count, simulated_count, wanted=lambda files, truth: True):
    """Small incidents. Each test starts at another seed, and every fifth is taken, so that they meet many scenarios."""
    chosen = []
    for kind, count in (("invented", invented_count), ("simulated", simulated_count)):
        fitting = (
            seed
            for seed in range(start, 2000, 5)
            for files, truth in [GENERATORS[kind](seed)]
            if sum(map(len, files.values())) < 60_000 and wanted(files, truth)
        )
        chosen += [(kind, next(fitting)) for _ in range(count)]
    return pytest.mark.parametrize(("kind", "seed"), chosen)


def shows_a_culprit_that_is_renumbered(files, truth):
    """A timeline is always that of the samples' four ranks. The first and the last rank keep their numbers."""
    size = len(truth.ranks) + len(truth.waiting)
    is_inner = len(truth.ranks) == 1 and size > 4 and {0, size - 1}.isdisjoint(truth.ranks)
    return truth.shows_ranks and is_inner and "timeline.json" not in files


def names_hosts(files, truth):
    return any(isinstance(text, str) and HOST.search(text) for text in files.values())


def has_one_log(files, truth):
    return "job.log" in files and files["job.log"].count("\n") >= 10


def has_stall_warnings(files, truth):
    return "Missing ranks" in files.get("job.log", "")


def verdict_of(diagnosis):
    return diagnosis.verdict.cause, diagnosis.verdict.culprit_ranks, diagnosis.verdict.confidence


@pytest.fixture(scope="module")
def original(report):
    @cache
    def files_and_diagnosis(kind, seed):
        files, _ = GENERATORS[kind](seed)
        return files, report(files)

    return files_and_diagnosis


@some(0, 9, 5, shows_a_culprit_that_is_renumbered)
def test_renumbered_ranks(report, original, kind, seed):
    truth, (files, renumbered) = GENERATORS[kind](seed)[1], GENERATORS[kind](seed, is_renumbered=True)
    new_number = dict(zip([*truth.ranks, *truth.waiting], [*renumbered.ranks, *renumbered.waiting], strict=True))
    cause, culprits, confidence = verdict_of(original(kind, seed)[1])
    assert verdict_of(report(files)) == (cause, tuple(sorted(map(new_number.get, culprits))), confidence)


@some(1, 6, 4, names_hosts)
def test_renamed_hosts(report, original, kind, seed):
    def renamed(text):
        """They also sort the other way round."""
        if isinstance(text, bytes):
            return text
        return HOST.sub(lambda host: f"zeta-{999 - int(re.search('[0-9]+$', host[0])[0])}b", text)

    files, before = original(kind, seed)
    after = report({renamed(name): renamed(text) for name, text in files.items()})
    assert verdict_of(after) == verdict_of(before)
    assert set(after.verdict.culprit_hosts) == set(map(renamed, before.verdict.culprit_hosts))


@some(2, 5, 4)
def test_project_files_beside_the_log(report, original, kind, seed):
    files, before = original(kind, seed)
    assert verdict_of(report(files | PROJECT_FILES)) == verdict_of(before)


@pytest.fixture(scope="module")
def inputs_of_a_job_folder(report):
    return {each.file: each for each in report(invented.incident(0)[0] | PROJECT_FILES).inputs}


@pytest.mark.parametrize("name", PROJECT_FILES)
def test_a_project_file_is_listed_as_not_used(inputs_of_a_job_folder, name):
    listed = inputs_of_a_job_folder[name]
    assert listed.kinds == ()
    assert any(re.search("not used|skipped", problem.text, re.IGNORECASE) for problem in listed.problems)


def assert_a_copy_changes_nothing(report, files, before, part):
    lines = files["job.log"].splitlines(keepends=True)
    kept = {"whole": lines, "head": lines[: len(lines) * 2 // 3], "tail": lines[len(lines) // 3 :]}[part]
    after = report(files | {f"{part}.log": "".join(kept)})
    assert verdict_of(after) == verdict_of(before)
    assert (after.stalls.warnings, len(after.attempts)) == (before.stalls.warnings, len(before.attempts))


@pytest.mark.parametrize("part", ["whole", "head", "tail"])
@some(3, 5, 2, has_one_log)
def test_a_copy_of_the_log(report, original, kind, seed, part):
    assert_a_copy_changes_nothing(report, *original(kind, seed), part)


@pytest.mark.parametrize("part", ["whole", "head", "tail"])
@some(3, 0, 2, has_stall_warnings)
def test_a_copy_of_stall_warnings(report, original, kind, seed, part):
    assert_a_copy_changes_nothing(report, *original(kind, seed), part)


@pytest.mark.parametrize("part", ["whole", "head", "tail"])
@pytest.mark.parametrize("seed", [344, 499])  # too rare to search for at each run
def test_a_copy_of_stall_warnings_with_no_times(report, original, seed, part):
    files, before = original("simulated", seed)
    assert "Stalled ops" in files["job.log"]
    assert_a_copy_changes_nothing(report, files, before, part)


@some(4, 6, 4)
def test_a_last_line_that_lacks_only_its_newline(report, original, kind, seed):
    files, before = original(kind, seed)
    after = report({name: text.removesuffix("\n") if isinstance(text, str) else text for name, text in files.items()})
    assert verdict_of(after) == verdict_of(before)
    assert [each.problems for each in after.inputs] == [each.problems for each in before.inputs]


@pytest.mark.parametrize("copies", [1, 3000])
def test_a_file_that_looks_like_notes_is_read_if_it_is_the_only_one(report, copies):
    notes = "We lowered the rate again today, and the run looks a little better than it did before.\n\n" * 2 * copies
    assert report({"notes.md": f"# Notes\n\n{notes}```\n[rank1]: {OOM}\n```\n"}).verdict.cause == "gpu-oom"
