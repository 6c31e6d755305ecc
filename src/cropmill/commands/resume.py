"""`cropmill train resume=<folder>`: go on with a run, a sweep or a search, from its own configuration."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cropmill.config import flattened, parse_overrides
from cropmill.errors import UserError, closest
from cropmill.plugins import refuse_untrusted
from cropmill.runs.folder import RunFolder
from cropmill.runs.job import Job
from cropmill.runs.sweep import job_folders, name_by_differences, run_one, run_sweep
from cropmill.settings import Settings
from cropmill.terminal import say

EXTENDING = ("trainer.max_epochs", "trainer.max_steps", "trainer.patience")
# These change where and how fast a run goes on, and not what it learns from.
MAY_CHANGE = (
    *EXTENDING, "trainer.devices", "trainer.num_nodes", "trainer.accelerator", "trainer.precision",
    "trainer.log_every_n_steps", "data.root", "data.mirror", "data.threads", "data.cache", "data.cache_share",
    "data.compile", "data.eval_batch_size", "model.compile", "checkpoint.", "logger.", "sweep.", "search.trials",
)  # fmt: skip


def resume(overrides: Sequence[str], config_dir: str | None) -> int:
    changes = parse_overrides(overrides)
    folder, trust = RunFolder(Path(str(changes.pop("resume"))).expanduser().absolute()), changes.pop("trust", [])
    if folder.path.suffix == ".ckpt":
        folder = RunFolder(folder.path.parent.parent)
    members = job_folders(folder.path)

    def changed(own: RunFolder) -> Job:
        in_sweep = (own.path.parent / "multirun.yaml").exists() or own != folder
        job = stored_job(own, trust, config_dir, str(own.path.parent) if in_sweep else None)
        _change(job, changes)
        return job

    def is_left(job: Job) -> bool:
        return job.folder.status != "finished" or any(
            flattened(job.folder.config())[key] != changes[key] for key in changes.keys() & EXTENDING
        )

    if members and not folder.config_file.exists():
        jobs = [changed(member) for member in members]
        name_by_differences(jobs)
        return run_sweep(folder.path, list(filter(is_left, jobs)), jobs[0].config["sweep"]["parallel"])
    job = changed(folder)
    if (folder.path / "study.log").exists():
        from cropmill.runs.search import Search

        job.claim()
        return Search(job).run(changed)
    if not is_left(job):
        say(f"{folder.shown} has finished. To train it for longer, add trainer.max_epochs=<more>.")
        return 0
    Settings.of(job.config)
    return run_one(job)


def stored_job(folder: RunFolder, trust: Sequence[str], config_dir: str | None, sweep: str | None) -> Job:
    """Whom to trust, and whether to upload this machine's code, is for the user to say, not the folder."""
    config: dict[str, Any] = folder.config() | {"trust": [trust] if isinstance(trust, str) else list(trust)}
    if "resume" not in config:
        raise UserError(f"{folder.shown} isn't a training run, so there is nothing to resume. Run its command again.")
    refuse_untrusted(config, folder.shown, config["trust"], config_dir)
    config["logger"]["upload"] = [kind for kind in config["logger"]["upload"] if kind != "code"]
    return Job("train", str(folder.path), config, config_dir, sweep)


def _change(job: Job, changes: dict[str, Any]) -> None:
    config = job.config
    stored = flattened(config) | config["choices"]
    for key, value in changes.items():
        if key == "logger":
            key, config["choices"]["logger"] = "logger.name", value
        if key not in stored and not key.startswith("hydra."):
            raise UserError(f"there is no setting '{key}'{closest(key, stored)}. --help lists them all.")
        if key.startswith("hydra.") or stored[key] == value:
            continue
        if not any(key == name or (name.endswith(".") and key.startswith(name)) for name in MAY_CHANGE):
            raise UserError(
                f"{key} can't change when resuming: this run has {key}={stored[key]}. Leave it out, "
                f"or start a new run from these weights with model.init_from={job.folder.shown}."
            )
        group, name = key.split(".", 1)
        config[group][name] = str(Path(str(value)).expanduser().absolute()) if key == "data.root" else value
    # Whichever of the two ends was given is the end that the user means.
    for given, other in ("max_epochs", "max_steps"), ("max_steps", "max_epochs"):
        if (
            f"trainer.{given}" in changes
            and f"trainer.{other}" not in changes
            and stored[f"trainer.{given}"] != changes[f"trainer.{given}"]
        ):
            config["trainer"][other] = None
