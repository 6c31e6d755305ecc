"""`cropmill train`: one run, a sweep or a search."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cropmill.commands.growth import move, place, refuse_foreign_summary
from cropmill.commands.resume import stored_job
from cropmill.commands.sweep import name_by_differences, parallel_of, run_one, run_sweep
from cropmill.config.extras import require
from cropmill.config.idle import no_effect
from cropmill.config.settings import Settings
from cropmill.console import say
from cropmill.errors import UserError
from cropmill.files import without_passwords
from cropmill.launch.cluster import outside_launch
from cropmill.launch.job import Job
from cropmill.launch.naming import was_restarted


def run(jobs: Sequence[Job]) -> int:
    """A lone job's settings are checked at once. In a sweep, bad settings fail only their own job."""
    first = jobs[0]
    parallel = parallel_of(first)
    if any(job.config["logger"]["name"] == "tensorboard" for job in jobs):
        require("logger=tensorboard", "tensorboard", "tensorboard")
    if outside_launch() and (first.sweep or first.config.get("search")):
        raise UserError(
            "a sweep can't run under torchrun or srun. Start it alone, or with hydra/launcher=submitit_slurm."
        )
    if first.config.get("search"):
        return _search(jobs)
    if not first.sweep:
        if parallel not in (1, "auto") and first.was_given("sweep.parallel"):
            raise no_effect("sweep.parallel", "there is only one job. For a sweep, add -m")
        return run_one(_claimed(first))
    name_by_differences(jobs)
    if len({job.path for job in jobs}) < len(jobs):
        raise UserError("several jobs would have the same folder. Put ${hydra.job.num} in hydra.sweep.subdir.")
    if first.command != "train":
        for job in jobs:
            job.refuse_if_occupied()
        refuse_foreign_summary(Path(first.sweep))
        for job in jobs:
            job.claim()
        return run_sweep(Path(first.sweep), jobs)
    found = place(jobs)
    finished = {number for number, folder in found.items() if folder.status == "finished"}
    if found:
        say(f"{len(finished):,} of the {len(jobs):,} jobs have finished already, and are left as they are.")
    for number, job in enumerate(jobs):
        move(job, found[number].path) if number in found else job.claim()
    left = [_as_stored(job) if number in found else job for number, job in enumerate(jobs) if number not in finished]
    return run_sweep(Path(first.sweep), left)


def run_for_plugin(job: Job, was_begun: bool) -> float | None:
    """The task of a Hydra launcher or sweeper, which wants an exception on failure, and a figure to optimise."""
    is_left = not (was_begun and job.folder.status == "finished")
    if is_left and run_one(_as_stored(job) if was_begun else _claimed(job)):
        raise UserError(f"the job in {job.folder.shown} didn't finish.")
    return job.best_value


def _as_stored(job: Job) -> Job:
    """The same job as its folder has it, to go on from where it was."""
    stored = stored_job(job.folder, job.trusted, job.config_dir, job.sweep)
    stored.config["data"]["mirror"] = job.config["data"]["mirror"]  # with its password
    stored.config["sweep"] = job.config["sweep"]
    return replace(job, config=stored.config)


def _claimed(job: Job) -> Job:
    """A job that its scheduler has started again goes on from where it was."""
    Settings.of(job.config)
    scheduled_as = os.environ.get("SUBMITIT_LOCAL_JOB_ID")
    is_own = job.folder.config_file.exists() and job.folder.config().get("scheduled_as") == scheduled_as
    if (
        is_own
        and (was_restarted() or scheduled_as)
        and job.folder.config()["overrides"] == list(map(without_passwords, job.overrides))
    ):
        return _as_stored(job)
    job.refuse_if_occupied()
    job.config |= {"scheduled_as": scheduled_as} if scheduled_as else {}
    job.claim()
    return job


def _search(jobs: Sequence[Job]) -> int:
    require("search=", "search", "optuna")
    from cropmill.commands.search import Search, template_of

    job = template_of(jobs)
    Settings.of(job.config)
    job.refuse_if_occupied()
    refuse_foreign_summary(Path(job.path))
    search = Search(job)
    job.claim()
    job.hooks.start()
    status = search.run(lambda folder: replace(stored_job(folder, job.trusted, job.config_dir, job.path), env=job.env))
    job.hooks.end(UserError(f"the search in {job.folder.shown} didn't finish.") if status else None)
    return status
