"""What is offered where no known message explains the end, and where two causes fit."""

import pytest
from command import run
from simulate import GRADIENTS, stall, steps, tagged

from stallscope.analyzer.catalogue.causes import all_causes
from stallscope.analyzer.diagnosis import runner_up

OTHERS = [0, 1, 2, 3, 4, 6, 7]
LOG = (
    steps(range(8))
    + "".join(tagged(rank, f"cache: {rank * 7} hits") for rank in range(8))
    + steps(OTHERS, 4, 4)
    + "".join(tagged(rank, f"shard {rank}a{rank} opened") for rank in OTHERS)
    + tagged(5, "blobfs: lease for /data/part-0041 not granted, waiting")
)


@pytest.mark.parametrize("ending", ["", tagged(0, stall({5: GRADIENTS}))], ids=["odd one out", "named"])
def test_the_suspects_lines_are_set_against_the_others(report, ending):
    clues = report(LOG + ending).clues
    assert clues.suspects == (5,)
    assert [each.text for each in clues.only_suspects] == ["blobfs: lease for /data/part-0041 not granted, waiting"]
    assert [each.text for each in clues.all_but_suspects] == ["shard 7a7 opened"]
    assert ((5,), "step 3") in [(each.ranks, each.step) for each in clues.last_words]


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_reports_show_them(write, form):
    assert "Printed only by rank 5" in run("diagnose", write(LOG), "--format", form).stdout


def test_there_are_none_beside_a_known_error(report):
    assert report(LOG + tagged(5, "RuntimeError: CUDA out of memory.")).clues is None


def test_a_kill_may_be_the_oom_killer(report):
    verdict = report("mpirun noticed that process rank 1 with PID 0 on node n07 exited on signal 9 (Killed).\n").verdict
    assert (verdict.cause, verdict.runner_up.cause) == ("killed", "host-oom")
    assert "dmesg" in verdict.runner_up.decided_by


def test_of_two_errors_the_later_is_the_runner_up(report):
    log = tagged(1, "OSError: [Errno 28] No space left on device") + tagged(2, "RuntimeError: CUDA out of memory.")
    verdict = report(log).verdict
    assert (verdict.cause, verdict.runner_up.cause) == ("storage", "gpu-oom")
    assert "job.log:2" in verdict.runner_up.decided_by
    assert report(log.splitlines(keepends=True)[0]).verdict.runner_up is None


def test_runners_up_are_between_known_causes():
    for key, other in runner_up.usual_ones().items():
        assert {key.partition("/")[0], other.cause} <= set(all_causes())


def test_ranks_under_tee_each_keep_their_lines(report):
    log = "".join(f"[default{rank}]:[rank{rank}]:[W1 x.cpp:1] up\n" for rank in range(4))
    log += "".join(f"[default{rank}]:shard {rank} opened\n" for rank in (0, 1, 3))
    assert [each.text for each in report(log).clues.all_but_suspects] == ["shard 3 opened"]
