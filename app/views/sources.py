"""Which sources the input has, and how to collect those that it lacks."""

from dataclasses import dataclass, replace

from stallscope.analyzer.result import Input
from stallscope.analyzer.wording import counted, some_of
from stallscope.app import phrases
from stallscope.app.scene import Scene
from stallscope.app.views.elements import Element, badge, card, el, with_commands

_MOST_PROBLEMS = 20


@dataclass(frozen=True)
class Source:
    title: str
    kinds: frozenset[str]
    how: str

    def among(self, inputs: tuple[Input, ...]) -> list[Input]:
        return [each for each in inputs if self.kinds.intersection(each.kinds)]


OUTPUT = Source(
    "Job output",
    frozenset({"horovod", "launcher", "python", "pytorch", "text"}),
    "Save the stdout and stderr of every rank, with the rank on each line. `srun --label` and `mpirun --tag-output` "
    "add it.",
)
TIMELINE = Source(
    "Horovod timeline",
    frozenset({"timeline"}),
    "Rerun with `HOROVOD_TIMELINE=timeline.json HOROVOD_TIMELINE_MARK_CYCLES=1`.",
)
FLIGHT_RECORDER = Source(
    "Flight Recorder",
    frozenset({"flight-recorder"}),
    "Rerun with `TORCH_NCCL_TRACE_BUFFER_SIZE=2000 TORCH_NCCL_DUMP_ON_TIMEOUT=1`, and add every rank's dump.",
)
PROFILE = Source(
    "Profiler traces",
    frozenset({"profile"}),
    "Run about ten steps under `torch.profiler.profile` on every rank, and call its `step()` after each. Then add the "
    "files that `tensorboard_trace_handler` writes.",
)
NCCL = Source("NCCL log", frozenset({"nccl"}), "Rerun with `NCCL_DEBUG=INFO`.")
GPUS = Source(
    "nvidia-smi",
    frozenset({"nvidia-smi"}),
    "On each host, while the job runs: `(nvidia-smi; nvidia-smi topo -m) > nvidia-smi-$(hostname).txt`",
)
KERNEL = Source("Kernel log", frozenset({"kernel"}), "On each host: `dmesg -T > dmesg-$(hostname).txt`")
PROCESSES = Source(
    "Processes and stacks",
    frozenset({"collect", "stacks"}),
    "On each host, while the job hangs: `stallscope collect`. It also saves nvidia-smi and the kernel log.",
)


def inputs_of(scene: Scene) -> tuple[Input, ...]:
    """A file with the job's progress or errors is its output, whatever else is in it."""
    outputs, kind = frozenset(scene.details.outputs), "horovod" if scene.details.is_horovod else "text"
    return tuple(replace(i, kinds=(*i.kinds, kind)) if i.file in outputs else i for i in scene.diagnosis.inputs)


def nothing_to_show(title: str, why: str, *sources: Source) -> Element:
    ways = el("ul.plain", (el("li", el("b", f"{source.title}. "), with_commands(source.how)) for source in sources))
    return card(title, el(".empty", el("p", why), ways))


def is_horovod(inputs: tuple[Input, ...]) -> bool:
    return any(kind in ("horovod", "timeline") for each in inputs for kind in each.kinds)


def traces(inputs: tuple[Input, ...], is_pytorch: bool) -> list[Source]:
    """Those that this job's framework can write. The first shows who waits for whom."""
    return ([TIMELINE] if is_horovod(inputs) else []) + ([FLIGHT_RECORDER, PROFILE] if is_pytorch else [])


def inventory(inputs: tuple[Input, ...], is_pytorch: bool) -> Element:
    problems = [(each.file, problem) for each in inputs if not each.skipped for problem in each.problems]
    wanted = (OUTPUT, NCCL, *traces(inputs, is_pytorch), GPUS, KERNEL, PROCESSES)
    return card(
        "Sources",
        el(
            "ul.sources",
            (_status(source, inputs) for source in wanted),
        ),
        el(
            "ul.problems",
            (
                el("li", el("span.mono", file + (f":{problem.line}" if problem.line else "")), f": {problem.text}")
                for file, problem in problems[:_MOST_PROBLEMS]
            ),
            el("li", f"and {len(problems) - _MOST_PROBLEMS:,} more") if problems[_MOST_PROBLEMS:] else None,
        ),
        el("p.note", skipped) if (skipped := phrases.skipped(inputs)) else None,
        note=counted(len(inputs), "file") + (f", {counted(len(problems), 'problem')}" if problems else ""),
    )


def _status(source: Source, inputs: tuple[Input, ...]) -> Element:
    if not (own := source.among(inputs)):
        how = el("details", el("summary", "How to collect it"), with_commands(source.how))
        return el("li", badge("absent"), el("b", source.title), how)
    state = badge("damaged", ".warn") if any(each.problems for each in own) else badge("present", ".good")
    return el("li", state, el("b", source.title), el("span.mono.dim", some_of(each.file for each in own)))
