"""The watchdog's lines of many ranks, which come mixed."""


def caught(rank):
    return (
        f"[rank{rank}]:[E1225 05:27:30.1 ProcessGroupNCCL.cpp:616] [Rank {rank}] Watchdog caught collective operation "
        f"timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE, NumelIn={rank + 1}, NumelOut={rank + 1}, Timeout(ms)=600000) "
        "ran for 600001 milliseconds before timing out.\n"
    )


def named(rank):
    return (
        f"[rank{rank}]:[E1225 05:27:30.2 ProcessGroupNCCL.cpp:1834] [PG ID 1 PG GUID {rank + 10} Rank {rank}] "
        "Timeout at NCCL work: 9, last enqueued NCCL work: 9, last completed NCCL work: 8.\n"
    )


def test_a_timeout_takes_its_group_only_from_its_own_ranks_lines(read):
    ranks = range(20)
    calls = read("".join([*map(caught, ranks), *map(named, ranks[::2])])).table("calls")
    assert calls.select("rank", "group", "sizes").rows() == [
        (rank, None if rank % 2 else str(rank + 10), str(rank + 1)) for rank in ranks
    ]
