"""Make incidents by seed, diagnose them, and compare: python -m lab FOLDER --real 100 --simulated 500 --invented 500

FOLDER keeps each incident's files. A real job that is already there is not run again.
"""

import argparse
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from lab import tally
from lab.frameworks import environment as framework_environment
from lab.frameworks import launch as framework_launch
from lab.frameworks import oracle as framework_oracle
from lab.frameworks.plan import Plan as FrameworkPlan
from lab.invented import incidents
from lab.real import launch, oracle
from lab.real.plan import Plan
from lab.simulated import faults
from lab.truth import Truth
from stallscope.analyzer import InputError, diagnose

_PACKAGES = {
    "horovod": ("horovod=0.28.1=cpu*", "pytorch=2.1.*=cpu*", "numpy<2"),
    "torchrun": ("pytorch-cpu=2.13", "numpy", "python=3.12"),
}


def _real(seed: int, root: Path) -> tuple[Path, Truth]:
    plan, folder = Plan.of(seed), root / "real" / str(seed)
    if not folder.exists():
        if not (environment := root / plan.stack).exists():
            create = ["micromamba", "create", "-y", "-q", "-c", "conda-forge", "-p", str(environment)]
            subprocess.run([*create, *_PACKAGES[plan.stack]], check=True)
        unfinished = _emptied(folder.with_suffix(".part"))
        launch.run(plan, environment, unfinished)
        unfinished.rename(folder)
    return folder, oracle.truth(plan)


def _frameworks(seed: int, root: Path) -> tuple[Path, Truth]:
    plan, folder = FrameworkPlan.of(seed), root / "frameworks" / str(seed)
    if not folder.exists():
        environment = framework_environment.installed(root / "frameworks-environment")
        unfinished = _emptied(folder.with_suffix(".part"))
        framework_launch.run(plan, environment, unfinished)
        unfinished.rename(folder)
    return folder, framework_oracle.truth(plan)


def _simulated(seed: int, root: Path) -> tuple[Path, Truth]:
    return _written(*faults.incident(seed), root / "simulated" / str(seed))


def _invented(seed: int, root: Path) -> tuple[Path, Truth]:
    return _written(*incidents.incident(seed), root / "invented" / str(seed))


def _written(files: dict[str, str | bytes], truth: Truth, folder: Path) -> tuple[Path, Truth]:
    _emptied(folder)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder, truth


def _emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def _results(make: Callable[[int, Path], tuple[Path, Truth]], seeds: range, root: Path) -> Iterator[tally.Result]:
    for seed in seeds:
        try:
            folder, truth = make(seed, root)
            verdict = diagnose(folder).verdict
        except (launch.DidNotStartError, InputError) as error:
            print(f"seed {seed} is left out: {error}", flush=True)
            continue
        result = tally.Result(truth, verdict)
        if result.grade != "right" or result.accuses_a_waiting_rank:
            said = f"{verdict.cause} {list(verdict.culprit_ranks)[:4]}, {verdict.confidence}"
            grade = result.grade + ", blames a waiting rank" * result.accuses_a_waiting_rank
            print(f"{folder}: {grade}: {truth.fault} {sorted(truth.ranks)[:4]} is {truth.cause}; said {said}")
        yield result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("--real", metavar="N", type=int, default=0, help="real jobs; they need micromamba")
    parser.add_argument("--frameworks", metavar="N", type=int, default=0, help="real jobs of Lightning, JAX and others")
    parser.add_argument("--simulated", metavar="N", type=int, default=0)
    parser.add_argument("--invented", metavar="N", type=int, default=0, help="told in words that no catalogue has")
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="the first one")
    arguments = parser.parse_args()
    kinds = {"real": _real, "frameworks": _frameworks, "simulated": _simulated, "invented": _invented}
    for kind, make in kinds.items():
        seeds = range(arguments.seed, arguments.seed + getattr(arguments, kind))
        if results := list(_results(make, seeds, arguments.folder.absolute())):
            print(f"\n{kind.capitalize()}, seeds {seeds[0]} to {seeds[-1]}\n", *tally.table(results), sep="\n")


if __name__ == "__main__":
    main()
