"""What a job prints while all is well, including what looks alarming and does no harm."""

from lab.invented import launchers, stacks
from lab.invented.job import Job

_PROGRESS = (
    "step {step}/{total} loss {loss:.4f}",
    "iteration {step:6}/{total:6} | {library} loss: {loss:.4E}",
    "Epoch 0 [{step}/{total}] Loss: {loss:.3f}",
    "{library}: step={step} of {total}, loss={loss:.3f}",
    "Training: {percent:3}%|####      | {step}/{total} [loss={loss:.3f}]",
)
_WARNINGS = (
    "{a} {b} is deprecated and will be an error in a later release",
    "could not load the {a} plugin, falling back to {b}",
    "{a} metrics upload timed out, will retry",
    "failed to open the {a} cache (code {n}); continuing without it",
    "{a} {b} {c}: {m}",
)
_SUMMARIES = ("Training finished", "Training complete after {m} seconds", "Finished training; {a} score 0.{n}")


def start(job: Job) -> None:
    launchers.banner(job)
    job.wait(4)
    size = f", world_size={job.size}" if job.states_size else ""
    job.log(0, f"Starting {job.words.library} trainer 2.{job.style}{size}")
    for rank in job.shuffled(job.ranks) if job.all_greet else ():
        job.log(rank, f"Initialized rank {rank} on {job.host(rank)}, pid {job.pid(rank)}")
        job.seen.add(rank)
    job.wait(20)
    train(job, 3)
    for _ in range(job.rng.randrange(4)):
        job.log(job.rng.choice(job.ranks), job.words.phrase(_WARNINGS), job.rng.choice(["WARNING", "WARNING", "ERROR"]))
    if job.rng.random() < 0.25:
        survive_an_error(job)
    train(job, job.rng.randint(3, 6))


def train(job: Job, steps: int) -> None:
    for _ in range(steps):
        job.step += 1
        job.wait(job.step_seconds * job.rng.uniform(0.9, 1.1))
        fields = {"step": job.step, "total": job.last_step, "percent": 100 * job.step // job.last_step}
        for rank in job.shuffled(job.ranks) if job.all_print else [0]:
            job.log(rank, _PROGRESS[job.style % 5].format(**fields, loss=job.rng.random(), library=job.words.library))
    job.wait(job.step_seconds / 2)


def survive_an_error(job: Job) -> None:
    """On a rank where the later steps can be seen to be later: the files must not hide that it lived on."""
    visible = [rank for rank in job.ranks if job.all_print or job.shows_order(rank, 0, 3 * job.step_seconds)]
    rank = job.rng.choice(visible)
    job.log(rank, job.words.phrase(["{a} failed", "error in {a} {b}", "{a} failed, trying again"]), "ERROR")
    job.say(rank, stacks.traceback(job, job.rng.choice(stacks.OWN_WORK), job.words.opaque_error()))
    train(job, 3)


def finish(job: Job) -> None:
    """The counter reaches its total, and there may be a summary."""
    while job.step < job.last_step:  # in strides, to keep the log small
        job.step = min(job.step + job.last_step // 4, job.last_step - 1)
        train(job, 1)
    if job.rng.random() < 0.7:
        job.log(0, job.words.phrase(_SUMMARIES))
