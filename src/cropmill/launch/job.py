"""A job: a command, its resolved configuration and its folder. It reaches its worker through the environment."""

import json
import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cropmill.config.compose import unquoted
from cropmill.config.idle import key_of
from cropmill.config.trust import outside_modules
from cropmill.errors import UserError
from cropmill.files import absolute
from cropmill.launch.cluster import is_first_rank, outside_launch
from cropmill.runs.folder import FILES, RunFolder, monitored_value
from cropmill.runs.identity import PATHS

VARIABLE = "CROPMILL_JOB"


class Hooks:
    """Told when a job starts and ends. These do nothing."""

    def start(self) -> None:
        pass

    def end(self, outcome: object) -> None:
        """`outcome` is an exception, or else what the job gives."""


@dataclass
class Job:
    command: str
    path: str
    config: dict[str, Any]
    config_dir: str | None = None
    sweep: str | None = None  # the sweep's folder
    name: str | None = None  # what sets it apart from the sweep's other jobs
    env: dict[str, str] = field(default_factory=dict)  # for its worker; never stored, as it may hold keys
    in_process: bool = False  # to be done in the command's own process, if it needs only one
    is_submitted: bool = False  # by a launcher plugin, which gives it a command of its own
    accepts_changes: bool = False  # it may resume though the user's own code has changed
    hooks: Hooks = field(default_factory=Hooks)

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(self.path))

    @property
    def overrides(self) -> list[str]:
        return list(self.config["overrides"])

    @property
    def typed_overrides(self) -> list[str]:
        return list(map(unquoted, self.overrides))

    @property
    def typed_command(self) -> str:
        """What would start it again."""
        flags = ["--config-dir", self.config_dir] if self.config_dir else []
        return shlex.join(["cropmill", self.command.replace("_", "-"), *self.typed_overrides, *flags])

    @property
    def best_value(self) -> float | None:
        """Of the monitored figure. It is what Hydra's callbacks and sweepers are given."""
        return monitored_value(self.folder.result)

    @property
    def trusted(self) -> list[str]:
        """The modules that the user has vouched for: by `trust`, or by naming them in this job's config."""
        return [*self.config["trust"], *outside_modules(self.config)]

    def was_given(self, key: str) -> bool:
        return key in map(key_of, self.overrides)

    def to_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps({key: value for key, value in vars(self).items() if key not in ("env", "hooks")})}

    @classmethod
    def from_environment(cls) -> "Job":
        return cls(**json.loads(os.environ[VARIABLE]))

    def refuse_if_occupied(self) -> None:
        """Other ranks may look only after the first has written config.yaml, so they look for what comes later."""
        folder = self.folder
        never_began = folder.status == "failed" and not folder.metrics.exists()  # as after a mistyped op
        if folder.last.exists() or (is_first_rank() and folder.result and not never_began):
            raise UserError(
                f"{folder.shown} already holds a run. Choose another folder, or go on with `{folder.resume_command}`."
            )
        # The other ranks open log.txt at once.
        for name in FILES if is_first_rank() and not never_began else ():
            if (folder.path / name).exists() and not (outside_launch() and name in ("log.txt", "error.txt")):
                raise UserError(
                    f"{folder.shown} already holds a {name}, which this would replace. Choose another folder."
                )

    def make_paths_absolute(self) -> None:
        """So that it resumes from anywhere."""
        for group, key in (path.split(".") for path in PATHS):
            if isinstance(self.config[group].get(key), str | int):
                self.config[group][key] = absolute(self.config[group][key])

    def claim(self) -> None:
        """Make the folder this job's."""
        self.make_paths_absolute()
        if is_first_rank():
            self.folder.write_config(self.config)
