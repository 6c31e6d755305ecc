"""`cropmill train resume=<folder>`: go on with a run, a sweep or a search, from its own configuration."""

from collections.abc import Sequence
from dataclasses import fields
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from cropmill.arguments import checked_value
from cropmill.commands.sweep import name_by_differences, run_one, run_sweep
from cropmill.config.compose import flattened, parse_overrides
from cropmill.config.idle import given_keys, idle_keys, key_of, no_effect, refuse_idle
from cropmill.config.settings import LoggerSettings, Settings
from cropmill.config.trust import refuse_untrusted
from cropmill.console import say
from cropmill.errors import UserError, closest
from cropmill.files import absolute, as_yaml, given_path
from cropmill.launch.job import Job
from cropmill.runs.folder import RunFolder, jobs_of, shown
from cropmill.runs.identity import LENGTHS

# These change where and how fast a run goes on, and not what it learns from.
MAY_CHANGE = (
    *LENGTHS, "trainer.devices", "trainer.num_nodes", "trainer.accelerator", "trainer.precision",
    "trainer.log_every_n_steps", "data.root", "data.mirror", "data.threads", "data.cache", "data.cache_share",
    "data.disk_cache_gb", "data.compile", "data.eval_batch_size", "model.compile", "model.cuda_graph",
    "trainer.strategy", "checkpoint.every_n_steps", "checkpoint.every_minutes",
    "logger.", "sweep.", "search.trials", "test.enabled", "pdb",
)  # fmt: skip


LOGGER_KEYS = [field.name for field in fields(LoggerSettings)]


def resume(overrides: Sequence[str], config_dir: str | None, only_show: bool = False, in_process: bool = False) -> int:
    changes = parse_overrides(overrides)
    folder, trust = _run_folder(given_path(changes.pop("resume")).absolute()), changes.pop("trust", [])
    accepts_changes = checked_value(bool, changes.pop("accept_changes", False), "accept_changes")
    for key in [key for key in changes if key.startswith(("hydra.", "hydra/"))]:
        if not (key.endswith(".dir") and given_path(changes.pop(key)).resolve() == folder.path.resolve()):
            raise no_effect(
                key,
                f"a resumed run stays in {folder.shown}, and Hydra has no part in it. To branch off, copy the folder",
            )
    members = jobs_of(folder.path)

    def changed(own: RunFolder) -> Job:
        in_sweep = (own.path.parent / "multirun.yaml").exists() or own != folder
        job = stored_job(own, trust, config_dir, str(own.path.parent) if in_sweep else None)
        _change(job, changes)
        job.accepts_changes = accepts_changes
        return job

    def is_left(job: Job) -> bool:
        wanted = changes.keys() & {*LENGTHS, *(["test.enabled"] if changes.get("test.enabled") else [])}
        return job.folder.status != "finished" or any(
            flattened(job.folder.config())[key] != changes[key] for key in wanted
        )

    is_sweep, is_search = bool(members) and not folder.config_file.exists(), (folder.path / "study.log").exists()
    jobs = [changed(own) for own in (members if is_sweep else [folder])]
    words = [word for word in overrides if key_of(word) in changes]
    refuse_idle([([job.path], idle_keys("train", flattened(job.config), {}, words)) for job in jobs])
    if only_show:
        say("---\n".join(as_yaml(job.config) for job in jobs))
        return 0
    job = jobs[0]
    if is_sweep:
        name_by_differences(jobs)
        return run_sweep(folder.path, list(filter(is_left, jobs)))
    if is_search:
        from cropmill.commands.search import Search

        for key in filter(lambda key: flattened(folder.config())[key] != changes[key], changes.keys() & LENGTHS):
            raise UserError(
                f"{key} can't change in a search, whose trials must be comparable. Resume its best trial instead."
            )
        kept = [word for word in job.overrides if not changes.keys() & given_keys([word])]
        job.config["overrides"] = kept + words  # for the trials to come
        search = Search(job)
        job.claim()
        return search.run(changed)
    if not is_left(job):
        say(f"{folder.shown} has finished. To train it for longer, add trainer.max_epochs=<more>.")
        return 0
    Settings.of(job.config)
    job.in_process = in_process
    return run_one(job)


def _run_folder(path: Path) -> RunFolder:
    """A run goes on from its newest checkpoint, so that is the only one that may be named."""
    if path.suffix != ".ckpt":
        return RunFolder(path)
    folder = RunFolder(path.parent.parent)
    if path != (folder.last if folder.last.exists() else folder.best) or not path.exists():
        raise UserError(
            f"{shown(path)} isn't its run's newest checkpoint, and a run goes on only from that. Give resume= the "
            f"run's folder, or start a new run from these weights with model.init_from={shown(path)}."
        )
    return folder


def stored_job(folder: RunFolder, trust: Sequence[str], config_dir: str | None, sweep: str | None) -> Job:
    """Whom to trust, and whether to upload this machine's code, is for the user to say, not the folder."""
    config: dict[str, Any] = folder.config() | {"trust": [trust] if isinstance(trust, str) else list(trust)}
    if "resume" not in config:
        raise UserError(f"{folder.shown} isn't a training run, so there is nothing to resume. Run its command again.")
    refuse_untrusted(config, folder.shown, config["trust"], config_dir)
    config["pdb"] = False
    config["logger"]["upload"] = [kind for kind in config["logger"]["upload"] if kind != "code"]
    return Job("train", str(folder.path), config, config_dir, sweep)


def _change(job: Job, changes: dict[str, Any]) -> None:
    config = job.config
    stored = flattened(config) | config["choices"]
    for key, value in changes.items():
        if key == "logger":
            key, config["choices"]["logger"] = "logger.name", value
            config["logger"] = {name: own for name, own in config["logger"].items() if name in LOGGER_KEYS} | {
                "_target_": None
            }
        if key not in stored:
            raise UserError(f"there is no setting '{key}'{closest(key, stored)}. --help lists them all.")
        if stored[key] == value:
            continue
        if not any(key == name or (name.endswith(".") and key.startswith(name)) for name in MAY_CHANGE):
            raise UserError(
                f"{key} can't change when resuming: this run has {key}={stored[key]}. Leave it out, "
                f"or start a new run from these weights with model.init_from={job.folder.shown}."
            )
        *path, name = key.split(".")
        reduce(getitem, path, config)[name] = absolute(value) if key == "data.root" else value
    # Whichever of the two ends was given is the end that the user means.
    for given, other in ("max_epochs", "max_steps"), ("max_steps", "max_epochs"):
        if (
            f"trainer.{given}" in changes
            and f"trainer.{other}" not in changes
            and stored[f"trainer.{given}"] != changes[f"trainer.{given}"]
        ):
            config["trainer"][other] = None
