"""run.json: how a run was made, and on what data."""

import hashlib
import platform
import secrets
import shlex
import subprocess
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cropmill.data.dataset import Dataset
from cropmill.data.photos import Photos
from cropmill.runs.job import Job

PACKAGES = (
    "cropmill", "torch", "torchvision", "pytorch-lightning", "torchmetrics", "timm", "hydra-core", "numpy", "pillow",
    "simplejpeg", "wandb",
)  # fmt: skip
SAMPLED = 512  # images of each split, whose pixels or whose names and lengths go into the fingerprint


def fingerprint(dataset: Dataset) -> str:
    """Changes when an image is added, removed or relabelled, and not when the dataset is moved."""
    digest = hashlib.sha256(repr(dataset.classes).encode())
    for name, split in dataset.splits.items():
        digest.update(name.encode() + split.rows.tobytes() + split.labels.tobytes())
        sample, images = split.rows[:: max(len(split) // SAMPLED, 1)], split.images
        if isinstance(images, Photos):
            files = [(Path(images.name(row)).name, images.identity(row, 0)) for row in sample.tolist()]
            digest.update(ascii(files).encode())
        else:
            digest.update(images[sample].tobytes())
    return digest.hexdigest()[:32]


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
    """The first attempt's command and ids stay, and each attempt adds its own circumstances."""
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
    first = {"command": shlex.join(["cropmill", job.command, *job.overrides]), "wandb_id": secrets.token_hex(6)}
    return first | before | {"data_fingerprint": data_fingerprint, "attempts": [*before.get("attempts", []), attempt]}
