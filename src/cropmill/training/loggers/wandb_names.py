"""What a job's W&B run is called and where it goes. cropmill's keys come first, then W&B's variables and files."""

import os
import secrets
from dataclasses import replace

from pydantic import ValidationError

from cropmill.config.settings import LoggerSettings
from cropmill.errors import UserError
from cropmill.files import without_passwords
from cropmill.launch.job import Job

LONGEST_NAME = 120


def run_id_for(job: Job) -> str:
    """A sweep's jobs can't all have the one in WANDB_RUN_ID."""
    given = os.environ.get("WANDB_RUN_ID")
    return secrets.token_hex(6) if not given else f"{given}-{secrets.token_hex(3)}" if job.sweep else given


def _run_name(job: Job, given: str | None) -> str:
    """What sets a sweep's job apart, or else the dataset and whatever else the user chose."""
    choices, plain = job.config["choices"], ("data=", "data.root", "logger", "experiment=")
    usual = [
        choices.get("experiment") or choices["data"],
        *(word for word in job.typed_overrides if not word.startswith(plain)),
    ]
    return without_passwords(" ".join(list(filter(None, [given, job.name])) or usual))[:LONGEST_NAME]


def settle_names(job: Job, own: LoggerSettings) -> LoggerSettings:
    """They go into the job's config, so that a resumed run keeps them whatever its environment.

    W&B's rules are checked now: on its thread, a refusal would lose the whole W&B run.
    """
    if own.kind != "wandb":
        return own
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    import wandb

    key = "its own variables or settings file"
    try:
        if "wandb_project" not in job.folder.read("run.json"):
            theirs = wandb.Settings()
            theirs.update_from_system_settings()
            theirs.update_from_env_vars(dict(os.environ))
            is_chosen = own.project != "cropmill" or job.was_given("logger.project")
            names = {
                "project": own.project if is_chosen else theirs.project or own.project,
                "entity": own.entity or theirs.entity,
                "group": own.group or theirs.run_group,
                "tags": list(dict.fromkeys([*own.tags, *(theirs.run_tags or ())])),
                "run_name": _run_name(job, own.run_name or theirs.run_name),
            }
            job.config["logger"] |= names
            own = replace(own, **names)  # type: ignore[arg-type]
        for key, name, value in ("logger.project", "project", own.project), ("logger.tags", "run_tags", own.tags):  # noqa: B007
            wandb.Settings.model_validate({name: value})
    except (ValueError, wandb.Error) as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ") if isinstance(error, ValidationError) else error
        team = " A team goes in logger.entity." if key == "logger.project" else ""
        raise UserError(f"W&B refuses {key}: {str(reason).rstrip('.')}. Change it.{team}") from None
    return own
