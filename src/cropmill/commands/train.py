"""`cropmill train`: one run, a sweep or a search."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cropmill.arguments import Count, checked_value
from cropmill.commands.resume import stored_job
from cropmill.commands.sweep import job_folders, name_by_differences, run_one, run_sweep
from cropmill.config.extras import require
from cropmill.config.idle import no_effect
from cropmill.config.settings import Settings
from cropmill.config.trust import outside_modules
from cropmill.errors import UserError
from cropmill.files import without_passwords
from cropmill.launch.cluster import outside_launch
from cropmill.launch.job import Job
from cropmill.launch.naming import was_restarted


def run(jobs: Sequence[Job]) -> int:
    """A lone job's settings are checked at once. In a sweep, bad settings fail only their own job."""
    first = jobs[0]
    parallel = checked_value(Count, first.config.get("sweep", {}).get("parallel", 1), "sweep.parallel")
    if any(job.config["logger"]["name"] == "tensorboard" for job in jobs):
        require("logger=tensorboard", "tensorboard", "tensorboard")
    if outside_launch() and (first.sweep or first.config.get("search")):
        raise UserError(
            "a sweep can't run under torchrun or srun. Start it alone, or with hydra/launcher=submitit_slurm."
        )
    if first.config.get("search"):
        return _search(jobs)
    if not first.sweep:
        if parallel > 1 and first.was_given("sweep.parallel"):
            raise no_effect("sweep.parallel", "there is only one job. For a sweep, add -m")
        return run_one(_claimed(first))
    name_by_differences(jobs)
    for job in jobs:
        job.refuse_if_occupied()
    _refuse_if_occupied(Path(first.sweep), jobs)
    for job in jobs:
        job.claim()
    return run_sweep(Path(first.sweep), jobs, parallel)


def _refuse_if_occupied(sweep: Path, jobs: Sequence[Job]) -> None:
    if len({job.path for job in jobs}) < len(jobs):
        raise UserError("several jobs would have the same folder. Put ${hydra.job.num} in hydra.sweep.subdir.")
    if (sweep / "summary.csv").exists() and not job_folders(sweep):
        raise UserError(f"{sweep} already holds a summary.csv, which this would replace. Choose another folder.")


def run_for_plugin(job: Job) -> float | None:
    """The task of a Hydra launcher or sweeper, which wants an exception on failure, and a figure to optimise."""
    if run_one(_claimed(job)):
        raise UserError(f"the job in {job.folder.shown} didn't finish.")
    return job.best_value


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
        trust = [*job.config["trust"], *outside_modules(job.config)]
        stored = stored_job(job.folder, trust, job.config_dir, job.sweep)
        stored.config["data"]["mirror"] = job.config["data"]["mirror"]  # with its password
        return replace(stored, env=job.env, hooks=job.hooks)
    job.refuse_if_occupied()
    job.config |= {"scheduled_as": scheduled_as} if scheduled_as else {}
    job.claim()
    return job


def _search(jobs: Sequence[Job]) -> int:
    require("search=", "search", "optuna")
    from cropmill.commands.search import Search

    job, *others = jobs
    if others:
        raise UserError(
            "a search chooses its own jobs. Put the values to try in search.space, and not on the command line."
        )
    Settings.of(job.config)
    job.path = job.sweep or job.path
    job.refuse_if_occupied()
    _refuse_if_occupied(Path(job.path), [job])
    search = Search(job)
    job.claim()
    job.hooks.start()
    status = search.run(lambda folder: replace(stored_job(folder, [], job.config_dir, job.path), env=job.env))
    job.hooks.end(UserError(f"the search in {job.folder.shown} didn't finish.") if status else None)
    return status
