"""run.json and code/: how a run was made, from what code, and on what data."""

import platform
import subprocess
import time
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cropmill.files import atomically
from cropmill.launch.job import Job
from cropmill.runs.code import OwnCode, last_code

PACKAGES = (
    "cropmill", "torch", "torchvision", "pytorch-lightning", "torchmetrics", "timm", "hydra-core", "numpy", "pillow",
    "simplejpeg", "wandb",
)  # fmt: skip
MOST_DIFF = 10 << 20  # bytes


def git(*arguments: str) -> bytes | None:
    try:
        done = subprocess.run(["git", "-c", "core.fsmonitor=false", *arguments], capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout if done.returncode == 0 else None


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in PACKAGES}


def _commit_and_diff(job: Job, code: OwnCode) -> tuple[str | None, bytes]:
    """Of the repository that holds the user's modules, or else their config folder, or else the current folder."""
    places = [*(str(file.parent) for file in code.files.values()), job.config_dir]
    for place in dict.fromkeys([*filter(None, places), "."]):
        if commit := git("-C", place, "rev-parse", "HEAD"):
            return commit.decode().strip(), git(
                "-C", place, "diff", "--no-ext-diff", "--no-textconv", "--no-color", "HEAD"
            ) or b""
    return None, b""


def record_attempt(job: Job, before: dict[str, Any], code: OwnCode, circumstances: dict[str, Any]) -> dict[str, Any]:
    """The new run.json. The first attempt's command stays, and each attempt adds its own circumstances and code."""
    (commit, diff), attempts = _commit_and_diff(job, code), before.get("attempts", [])
    folder = job.folder.code / f"attempt-{len(attempts) + 1}"
    if code.digests != last_code(before):
        code.save(folder)
    if 0 < len(diff) <= MOST_DIFF:
        with atomically(folder / "uncommitted.diff") as file:
            file.write_bytes(diff)
    attempt = {
        "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        **circumstances,
        "python": platform.python_version(),
        "packages": versions(),
        "git_commit": commit,
        "git_changed": commit and bool(diff),
        "code": code.digests,
    }
    return {"command": job.typed_command, "directory": str(Path.cwd())} | before | {"attempts": [*attempts, attempt]}
