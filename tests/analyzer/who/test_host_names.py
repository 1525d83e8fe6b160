import pytest
from simulate import nccl, nccl_init, steps

from stallscope.analyzer.printed.host_names import expanded

CALL = "NCCL INFO AllReduce: opCount 0 sendbuff 0x7 recvbuff 0x9 count 8 datatype 7 op 0 root 0 comm 0x5 [nranks=2]\n"


@pytest.mark.parametrize(
    ("hosts", "each"),
    [
        ("gpu-[09-11,20]", ["gpu-09", "gpu-10", "gpu-11", "gpu-20"]),
        ("a[1-2].example.org,login1", ["a1", "a2", "login1"]),
        ("r[1-2]n[3,5]", ["r1n3", "r1n5", "r2n3", "r2n5"]),
        ("gpu[3-1]", []),
        ("gpu[1;2]", []),
    ],
)
def test_slurms_lists_are_expanded(report, hosts, each):
    verdict = report(steps([0]) + f"srun: error: Node failure on {hosts}\n").verdict
    assert (verdict.kind, list(verdict.culprit_hosts)) == ("node-lost", each)


def test_a_list_has_a_limit():
    assert len(expanded("n" + "[0-999999999]" * 8)) == 4096


def test_tasks_on_several_hosts_get_none_of_them(report):
    log = steps(range(4)) + "srun: error: n[1-2]: tasks 1-2: Segmentation fault\n"
    assert report(log).verdict.culprit_hosts == ()


def hosts_of(diagnosis):
    return [host.name for host in diagnosis.topology.hosts]


@pytest.mark.parametrize("unfinished", ["  83.33  100.66      0", "  float  sum   -1", "loss 0.52", "via P2"])
def test_what_a_line_was_glued_onto_is_no_part_of_its_host(report, unfinished):
    init = "box0:64:64 [0] NCCL INFO comm 0x5 rank 0 nranks 2 cudaDev 0 busId 1b000 - Init COMPLETE\n"
    log = init + f"box0:64:64 [0] {CALL}" * 2 + f"{unfinished}box0:64:64 [0] {CALL}"
    assert hosts_of(report(log)) == ["box0"]


LINK = "{}:{}:70 [0] NCCL INFO Channel 02/0 : 0[0] -> 1[1] via P2P/CUMEM\n"


@pytest.mark.parametrize("left", ["01", "ode01", "n1"])
def test_what_is_left_of_a_torn_name_is_no_host(report, left):
    assert hosts_of(report(nccl_init(0, 2) + nccl_init(1, 2) + LINK.format(left, 4007))) == ["node01"]


@pytest.mark.parametrize(("host", "pid"), [("ode01", 77), ("node2", 4007)])
def test_a_host_that_shows_only_a_connection_is_one(report, host, pid):
    assert set(hosts_of(report(nccl_init(0, 2) + nccl_init(1, 2) + LINK.format(host, pid)))) == {"node01", host}


def test_hosts_whose_names_end_alike_stay_apart(report):
    log = nccl_init(0, 2) + nccl_init(1, 2).replace("node01:4008", "gpunode01:4007") + nccl(0, "x")
    assert "gpunode01:4007" in log
    assert sorted(hosts_of(report(log))) == ["gpunode01", "node01"]
