"""Running one job, or the jobs of a sweep, and saying how they ended."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Literal

from rich.progress import TaskProgressColumn, TextColumn

from cropmill.arguments import Count, checked_value
from cropmill.config.idle import differences
from cropmill.console import bar, complain, say
from cropmill.files import printable, write_text
from cropmill.launch.cluster import is_first_rank
from cropmill.launch.in_process import do_in_process, stays_in_process
from cropmill.launch.job import Job
from cropmill.launch.slots import Slots
from cropmill.launch.supervisor import Worker, supervise
from cropmill.runs.folder import RunFolder, jobs_of, shown


def run_one(job: Job) -> int:
    """Returns the exit status."""
    codes: list[int] = []
    if stays_in_process(job):
        codes.append(signal := do_in_process(job))
    else:
        signal = supervise([job], ended=lambda worker: codes.append(worker.process.wait()))
    folder = job.folder
    if (
        codes != [0]
        and job.command == "train"
        and is_first_rank()
        and (folder.status == "interrupted" or folder.last.exists())
    ):
        complain(
            f"{'Stopped' if folder.status == 'interrupted' else 'The last checkpoint is whole'}. "
            f"To go on: {folder.resume_command}"
        )
    return 0 if codes == [0] else 128 + signal if signal else codes[0] if codes[0] > 0 else 128 - codes[0]


def name_by_differences(jobs: Sequence[Job]) -> None:
    for job, words in zip(jobs, differences([job.typed_overrides for job in jobs]), strict=True):
        job.name = " ".join(words) or None


def parallel_of(job: Job) -> int | Literal["auto"]:
    value = job.config.get("sweep", {}).get("parallel", 1)
    return "auto" if value == "auto" else checked_value(Count, value, "sweep.parallel")


def run_sweep(sweep: Path, jobs: Sequence[Job]) -> int:
    slots = Slots(parallel_of(jobs[0]), len(jobs), [job.config["trainer"] for job in jobs]) if jobs else Slots()
    return conclude(sweep, run_jobs(jobs, len(jobs), slots))


def run_jobs(
    jobs: Iterable[Job],
    count: int,
    slots: Slots,
    watch: Callable[[Worker], None] = lambda worker: None,
    ended: Callable[[Worker], None] = lambda worker: None,
) -> int:
    """Returns the signal that cut this short, or 0. One job at a time speaks for itself, and several share a table."""
    are_several = slots.count > 1
    board, rows = bar(TaskProgressColumn(), TextColumn("{task.fields[figures]}", markup=False)), {}
    overall = board.add_task("All jobs", total=count, figures="")

    def announced() -> Iterable[Job]:
        for job in jobs:
            title = f"Job {job.folder.path.name}: {job.name or ''}"
            rows[job.path] = board.add_task(printable(title)[:48], total=None, figures="starting")
            if not board.live.is_started:
                say(f"{'' if are_several else chr(10)}== {title}")
            yield job

    def meanwhile(worker: Worker) -> None:
        if pulse := worker.pulse:
            board.update(rows[worker.job.path], completed=pulse["step"], total=pulse["steps"], figures=pulse["figures"])
        watch(worker)

    def after(worker: Worker) -> None:
        ended(worker)
        board.remove_task(rows.pop(worker.job.path))
        board.advance(overall)
        if are_several or worker.pruned:
            named = f" ({worker.job.name})" if board.live.is_started and worker.job.name else ""
            say(f"Job {worker.job.folder.path.name}: {worker.job.folder.status}{named}")

    with board if are_several else nullcontext():
        return supervise(announced(), slots, meanwhile, after)


def conclude(sweep: Path, signal: int = 0) -> int:
    """Show the table, and give the exit status. A job that fails doesn't stop the others, but it makes that 1."""
    from cropmill.reports import tables
    from cropmill.reports.comparison import compare
    from cropmill.reports.study import Run

    folders = jobs_of(sweep)
    if not folders:
        return 128 + signal if signal else 0
    runs = list(map(Run, folders))
    comparison = compare(runs)
    write_text(sweep / "summary.csv", tables.as_csv(comparison))
    say()
    tables.show(comparison)
    say(f"\nSweep folder: {shown(sweep)}")
    unfinished = [run for run in runs if run.status not in ("finished", "pruned")]
    if unfinished and unfinished[0].is_training:
        complain(f"{len(unfinished)} job(s) didn't finish. To run only those: {RunFolder(sweep).resume_command}")
    return 128 + signal if signal else int(bool(unfinished))
