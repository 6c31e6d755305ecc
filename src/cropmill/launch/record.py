"""run.json: how a run was made, and on what data."""

import platform
import secrets
import shlex
import subprocess
import time
from importlib.metadata import version
from typing import Any

from cropmill.launch.job import Job

PACKAGES = (
    "cropmill", "torch", "torchvision", "pytorch-lightning", "torchmetrics", "timm", "hydra-core", "numpy", "pillow",
    "simplejpeg", "wandb",
)  # fmt: skip


def git(*arguments: str) -> str | None:
    try:
        done = subprocess.run(
            ["git", "-c", "core.fsmonitor=false", *arguments], capture_output=True, text=True, timeout=10
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() if done.returncode == 0 else None


def updated_record(
    job: Job, before: dict[str, Any], data_fingerprint: str, hardware: str, cached: list[str]
) -> dict[str, Any]:
    """The first attempt's command, ids and fingerprint stay, and each attempt adds its own circumstances."""
    commit = git("rev-parse", "HEAD")
    attempt = {
        "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "hardware": hardware,
        "cached": cached,
        "python": platform.python_version(),
        "packages": {name: version(name) for name in PACKAGES},
        "git_commit": commit,
        "git_changed": commit and bool(git("status", "--porcelain", "--untracked-files=no")),
    }
    first = {"command": shlex.join(["cropmill", job.command, *job.typed_overrides]), "wandb_id": secrets.token_hex(6)}
    first["data_fingerprint"] = data_fingerprint
    return first | before | {"attempts": [*before.get("attempts", []), attempt]}
