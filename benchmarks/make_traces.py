"""Simulated profiler traces of a DDP job on GPUs, in Kineto's layout. No GPU produced them."""

import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

PHASES = ("data", "forward", "backward", "optimizer")
_OPERATORS = {
    "forward": ("aten::linear", "aten::addmm", "aten::t", "aten::as_strided"),
    "backward": ("autograd::engine::evaluate_function: AddmmBackward0", "AddmmBackward0", "aten::mm", "aten::t"),
    "optimizer": ("aten::_foreach_add_", "aten::add_", "aten::result_type", "aten::empty"),
}
_REGIONS = {
    "data": "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__",
    "forward": "DistributedDataParallel.forward",
    "optimizer": "Optimizer.step#SGD.step",
}
_KERNEL = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, {lambda(float)#1}, "
    "at::detail::Array<char*, 3> >(int, at::native::CUDAFunctor_add<float>, at::detail::Array<char*, 3>)"
)
_NCCL = "ncclKernel_AllReduce_RING_LL_Sum_float(ncclDevComm*, unsigned long, ncclWork*)"
_LAUNCH = '"queued": 0, "context": 1, "registers per thread": 22, "grid": [2048, 1, 1], "block": [128, 1, 1]'
_START_US, _CALL_US = 4e12, 20
FIRST_STEP = 10


@dataclass
class Job:
    """Times are in milliseconds. The CPU launches a step's kernels at once, and waits for the GPU before the next."""

    size: int = 4
    steps: int = 10
    layers: int = 4
    usual: dict[str, float] = field(default_factory=lambda: {"data": 5, "forward": 30, "backward": 60, "optimizer": 5})
    extra: Callable[[int, int, str], float] = lambda rank, step, phase: 0
    transfer: float = 4
    jitter: float = 0.01
    ranks_on_a_host: int = 8
    seed: int = 0

    @cached_property
    def _lengths(self) -> list[list[dict[str, float]]]:
        """Microseconds, by step and rank."""
        noise = random.Random(self.seed).lognormvariate
        return [
            [
                {p: 1000 * (self.usual[p] * noise(0, self.jitter) + self.extra(rank, step, p)) for p in PHASES}
                for rank in range(self.size)
            ]
            for step in range(self.steps)
        ]

    def trace(self, rank: int) -> str:
        about = {
            "schemaVersion": 1,
            "deviceProperties": [{"id": 0, "name": "NVIDIA A100-SXM4-80GB"}],
            "distributedInfo": {"backend": "nccl", "rank": rank, "world_size": self.size, "nccl_version": "2.21.5"},
            "host_name": f"node{rank // self.ranks_on_a_host + 1:02}",
        }
        on_gpu: list[str] = []
        events = ",\n".join([*self._events(rank, on_gpu), *on_gpu])
        return f'{json.dumps(about, indent=2)[:-2]},\n  "traceEvents": [\n{events}\n  ],\n  "traceName": "t.json"\n}}\n'

    def _events(self, rank: int, on_gpu: list[str]) -> Iterator[str]:
        pid, device, numbers, now = 7000 + rank, rank % self.ranks_on_a_host, count(1), _START_US + 1e6 * rank

        def launch(name: str, thread: int, at: float, stream: int, begin: float, length: float) -> None:
            tie = f'"External id": {(number := next(numbers))}, "correlation": {number}'
            on_gpu.append(_span("kernel", name, device, stream, begin, length, f'{tie}, "stream": {stream}, {_LAUNCH}'))
            on_gpu.append(_flow("f", number, device, stream, begin))
            on_gpu.append(_span("cuda_runtime", "cudaLaunchKernel", pid, thread, at + 5, 5, f'{tie}, "cbid": 211'))
            on_gpu.append(_flow("s", number, pid, thread, at + 5))

        def operator(name: str, thread: int, begin: float, length: float) -> str:
            shapes = '"Input type": ["float", "float"], "Input Dims": [[32, 1024], [1024, 1024]]'
            return _span("cpu_op", name, pid, thread, begin, length, f'"External id": {next(numbers)}, {shapes}')

        for step, ranks in enumerate(self._lengths):
            own, began = ranks[rank], now
            reduced = began + max(sum(each[p] for p in PHASES[:3]) for each in ranks) + 1000 * self.transfer
            yield _span("user_annotation", _REGIONS["data"], pid, pid, now, own["data"])
            now = free = now + own["data"]
            for phase, names in _OPERATORS.items():
                thread, first = pid + 1000 * (phase == "backward"), now
                for layer in range(self.layers):
                    yield from (operator(name, thread, now + n, _CALL_US - 2 * n - 1) for n, name in enumerate(names))
                    launch(_KERNEL, thread, now, 7, free, own[phase] / self.layers)
                    now, free = now + _CALL_US, free + own[phase] / self.layers
                    if phase == "backward" and layer == 0:  # the rest of the pass hides part of this collective
                        yield operator("c10d::allreduce_", thread, now, _CALL_US - 1)
                        launch(_NCCL, thread, now, 20, free, reduced - free)
                        now += _CALL_US
                free = reduced if phase == "backward" else free
                if phase in _REGIONS:
                    yield _span("user_annotation", _REGIONS[phase], pid, pid, first, now - first)
            now = max(now, free)
            yield _span("user_annotation", f"ProfilerStep#{FIRST_STEP + step}", pid, pid, began, now - began)


def _span(category: str, name: str, pid: int, thread: int, begin: float, length: float, arguments: str = "") -> str:
    return (
        f'  {{\n    "ph": "X", "cat": "{category}", "name": "{name}", "pid": {pid}, "tid": {thread},\n'
        f'    "ts": {begin:.3f}, "dur": {length:.3f},\n    "args": {{\n      {arguments}\n    }}\n  }}'
    )


def _flow(phase: str, number: int, pid: int, thread: int, at: float) -> str:
    return (
        f'  {{\n    "ph": "{phase}", "id": {number}, "pid": {pid}, "tid": {thread}, "ts": {at:.3f},\n'
        '    "cat": "ac2g", "name": "ac2g"\n  }'
    )
