"""Running one job, or the jobs of a sweep, and saying how they ended."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from cropmill.console import complain, say
from cropmill.launch.cluster import is_first_rank
from cropmill.launch.in_process import do_in_process, stays_in_process
from cropmill.launch.job import Job
from cropmill.launch.supervisor import Worker, supervise
from cropmill.reports import comparison
from cropmill.runs.folder import RunFolder, shown


def run_one(job: Job) -> int:
    """Returns the exit status."""
    codes: list[int] = []
    if stays_in_process(job):
        codes.append(signal := do_in_process(job))
    else:
        signal = supervise([job], ended=lambda worker: codes.append(worker.process.returncode))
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


def job_folders(sweep: Path) -> list[RunFolder]:
    paths = (file.parent for file in sweep.glob("*/config.yaml"))
    return [RunFolder(path) for path in sorted(paths, key=lambda path: (len(path.name), path.name))]


def name_by_differences(jobs: Sequence[Job]) -> None:
    for job, words in zip(jobs, comparison.differences([job.typed_overrides for job in jobs]), strict=True):
        job.name = " ".join(words) or None


def run_sweep(
    sweep: Path,
    jobs: Iterable[Job],
    parallel: int,
    watch: Callable[[Worker], None] = lambda worker: None,
    ended: Callable[[Worker], None] = lambda worker: None,
) -> int:
    """A job that fails doesn't stop the others, but it makes the exit status 1."""

    def announced() -> Iterable[Job]:
        for job in jobs:
            say(f"{'' if parallel > 1 else chr(10)}== Job {job.folder.path.name}: {job.name or ''}")
            yield job

    def after(worker: Worker) -> None:
        ended(worker)
        if parallel > 1 or worker.pruned:
            say(f"Job {worker.job.folder.path.name}: {worker.job.folder.status}")

    signal = supervise(announced(), parallel, watch, after)
    folders = job_folders(sweep)
    if not folders:
        return 128 + signal
    groups = comparison.compare(folders)
    comparison.save(groups, sweep / "summary.csv")
    say()
    comparison.show(groups)
    say(f"\nSweep folder: {shown(sweep)}")
    unfinished = [folder for folder in folders if folder.status not in ("finished", "pruned")]
    if unfinished and "resume" in unfinished[0].config():
        complain(f"{len(unfinished)} job(s) didn't finish. To run only those: {RunFolder(sweep).resume_command}")
    return 128 + signal if signal else int(bool(unfinished))
