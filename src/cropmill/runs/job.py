"""A job: a command, its resolved configuration and its folder. It reaches its worker through the environment."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cropmill.errors import UserError
from cropmill.ranks import is_first_rank, outside_launch
from cropmill.runs.folder import RunFolder

VARIABLE = "CROPMILL_JOB"


@dataclass
class Job:
    command: str
    path: str
    config: dict[str, Any]
    config_dir: str | None = None
    sweep: str | None = None  # the sweep's folder
    name: str | None = None  # what sets it apart from the sweep's other jobs

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(self.path))

    @property
    def overrides(self) -> list[str]:
        return list(self.config["overrides"])

    def was_given(self, key: str) -> bool:
        return any(override.lstrip("+").partition("=")[0] == key for override in self.overrides)

    def to_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def from_environment(cls) -> "Job":
        return cls(**json.loads(os.environ[VARIABLE]))

    def refuse_if_occupied(self) -> None:
        """Other ranks may look only after the first has written config.yaml, so they look for what comes later."""
        folder = self.folder
        never_began = folder.status == "failed" and not folder.metrics.exists()  # as after a mistyped op
        if folder.last.exists() or (
            is_first_rank() and (folder.config_file.exists() or folder.result) and not never_began
        ):
            raise UserError(
                f"{folder.shown} already holds a run. Choose another folder, or go on with `{folder.resume_command}`."
            )

    def claim(self) -> None:
        """Make the folder this job's. Paths become absolute, so that it resumes from anywhere."""
        for group, key in ("data", "root"), ("model", "init_from"):
            if self.config[group][key] is not None:
                self.config[group][key] = str(Path(str(self.config[group][key])).expanduser().absolute())
        if is_first_rank():
            self.folder.write_config(self.config)

    def tidy(self) -> None:
        """Remove the folders that Hydra made, if nothing came of them."""
        with suppress(OSError):
            if Path(self.path) != Path.cwd() and not outside_launch():
                Path(self.path).rmdir()
            if self.sweep and [path.name for path in Path(self.sweep).iterdir()] == ["multirun.yaml"]:
                Path(self.sweep, "multirun.yaml").unlink()
                Path(self.sweep).rmdir()
