"""Flight Recorder dumps of a job with tensor, pipeline and data parallelism. One rank stops before an all_reduce."""

import pickle
import random
from pathlib import Path
from typing import Any

_TENSOR, _PIPELINE, _ENTRIES = 8, 4, 2000
_STEP = ["tp"] * 16 + ["pp", "dp", "dp", "world"]
_SIZES, _TYPES = [[4096, 1, 8192]], ["BFloat16"]
_Group = tuple[int, tuple[str, str], list[int]]  # its id in the process, its name and description, and its ranks


def write(folder: Path, size: int) -> int:
    rng = random.Random(1)
    culprit = rng.randrange(size)
    folder.mkdir()
    for rank in range(size):
        groups = _groups(rank, size)
        # Its tensor group waits for it, their pipelines for them, and then everybody.
        is_in_its_pipelines = any(peer // _TENSOR == culprit // _TENSOR for peer in groups["pp"][2])
        ahead = 7 if rank == culprit else 8 if culprit in groups["tp"][2] else 17 if is_in_its_pipelines else 18
        end = 500 * len(_STEP) + ahead
        entries = [_entry(n, groups, rank == culprit or n < end - 1, rng) for n in range(end - _ENTRIES, end)]
        status = {
            str(entry["pg_id"]): {
                "last_enqueued_collective": entry["collective_seq_id"],
                "last_started_collective": -1,
                "last_completed_collective": entry["collective_seq_id"] - (not entry["retired"]),
            }
            for entry in entries
        }
        config = {name: {"name": name, "desc": about, "ranks": str(own)} for _, (name, about), own in groups.values()}
        dump = {"version": "2.4", "pg_config": config, "pg_status": status, "entries": entries}
        (folder / f"nccl_trace_rank_{rank}").write_bytes(pickle.dumps(dump, protocol=2))
    return culprit


def _groups(rank: int, size: int) -> dict[str, _Group]:
    in_a_stage = size // _PIPELINE
    stage, in_its_stage, shard = *divmod(rank, in_a_stage), rank % _TENSOR
    replicas = range(stage * in_a_stage + shard, (stage + 1) * in_a_stage, _TENSOR)
    shards, stages = range(rank - shard, rank - shard + _TENSOR), range(in_its_stage, size, in_a_stage)
    return {
        "world": (0, ("0", "default_pg"), list(range(size))),
        "dp": (1, (str(1 + shard + _TENSOR * stage), "DATA_PARALLEL_GROUP"), list(replicas)),
        "tp": (2, (str(100 + rank // _TENSOR), "TENSOR_MODEL_PARALLEL_GROUP"), list(shards)),
        "pp": (3, (str(5000 + in_its_stage), "PIPELINE_MODEL_PARALLEL_GROUP"), list(stages)),
    }


def _entry(number: int, groups: dict[str, _Group], is_done: bool, rng: random.Random) -> dict[str, Any]:
    step, place = divmod(number, len(_STEP))
    kind = _STEP[place]
    sequence = step * _STEP.count(kind) + _STEP[: place + 1].count(kind)
    created = 1798176000 * 10**9 + number * 10**7 + rng.randrange(10**5)
    return {
        "record_id": number,
        "pg_id": groups[kind][0],
        "process_group": groups[kind][1],
        "collective_seq_id": sequence,
        "p2p_seq_id": 0,
        "op_id": sequence,
        "profiling_name": "nccl:_reduce_scatter_base" if kind == "dp" else "nccl:all_reduce",
        "time_created_ns": created,
        "input_sizes": _SIZES,
        "input_dtypes": _TYPES,
        "output_sizes": _SIZES,
        "output_dtypes": _TYPES,
        "state": "completed" if is_done else "scheduled",
        "time_discovered_started_ns": None,
        "time_discovered_completed_ns": created + 10**6 if is_done else None,
        "retired": is_done,
        "timeout_ms": 600000,
        "is_p2p": False,
        "frames": [],
    }
